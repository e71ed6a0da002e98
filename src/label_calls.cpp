// The label calls of the two shared libraries, which reach their thread's data without a call.
//
// That takes the initial-exec model of thread-local storage, and so a few bytes of the room that
// glibc keeps for libraries which are loaded later. The static library must not use it: a plugin
// that links it would need that room for all of its own thread-local data. So only this file is
// compiled that way. It is linked first, which makes the linker choose its copies.

#include "sideband/detail/labels/label_service.hpp"

namespace {
[[gnu::used]] constexpr auto kEmitLabelCalls = &sideband::detail::LabelService::start;
}  // namespace
