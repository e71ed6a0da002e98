#pragma once

#include <functional>
#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// `COLUMNS`, or the terminal's width, or a width that suits a pipe.
std::size_t output_width();

Result<void> write_standard_output(Bytes bytes);

/// Takes the next piece of an output.
using Write = std::function<void(Bytes)>;

/// `-` means standard output. A regular file is replaced whole or not at all, and is not readable
/// by everyone, since profiles hold kernel addresses.
Result<void> write_output(const std::string& path,
                          const std::function<void(const Write&)>& produce);

/// For a process that must end inside `write_output`. It does not allocate.
void remove_unfinished_output() noexcept;

}  // namespace sideband::tool
