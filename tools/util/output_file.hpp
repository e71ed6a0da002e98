#pragma once

#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// `COLUMNS`, or the terminal's width, or a width that suits a pipe.
std::size_t output_width();

Result<void> write_standard_output(Bytes bytes);

/// `-` means standard output. A regular file is replaced whole or not at all, and is not readable
/// by everyone, since profiles hold kernel addresses.
Result<void> write_output(const std::string& path, Bytes bytes);

}  // namespace sideband::tool
