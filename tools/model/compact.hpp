#pragma once

#include "sideband/detail/format/model.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// The batch without the strings, functions and locations that no sample refers to.
Profile without_unused(Profile batch);

}  // namespace sideband::tool
