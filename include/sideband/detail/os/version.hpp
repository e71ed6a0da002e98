#pragma once

#include <string_view>

/// Everything is in a namespace named after the release. Libraries that were built against
/// different releases can then share a process without calling each other's code on their own
/// structs. A header that includes this one reopens the inner namespace as plain
/// `sideband::detail`.
// NOLINTNEXTLINE(modernize-concat-nested-namespaces): they are; version 14 misreads `inline`.
namespace sideband::inline v0_3_0::detail {

/// The build reads the project's version from this line.
inline constexpr std::string_view kVersion = "0.3.0";

}  // namespace sideband::inline v0_3_0::detail
