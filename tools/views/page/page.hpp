#pragma once

#include "util/output_file.hpp"
#include "views/diff/comparison.hpp"
#include "views/page/page_content.hpp"
#include "views/page/source_data.hpp"

// Flame graphs and their tables, as HTML that needs no other file.

namespace sideband::tool {

/// Without `source`, the page has neither source text nor machine code.
void write_profile_page(const PageContent& content, Scope scope, const SourceOptions* source,
                        const Write& write);

void write_diff_page(const Comparison& comparison, const Write& write);

}  // namespace sideband::tool
