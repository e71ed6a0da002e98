#pragma once

#include <array>

#include "sideband/detail/sinks/file/file_sink.hpp"
#include "sideband/detail/sinks/serve/serve_sink.hpp"
#include "sideband/detail/sinks/upload/upload_sink.hpp"
#include "sideband/detail/sources/bpf/bpf_source.hpp"
#include "sideband/detail/sources/cpu/cpu_source.hpp"
#include "sideband/detail/sources/heap/heap_source.hpp"
#include "sideband/detail/sources/locks/lock_source.hpp"
#include "sideband/detail/sources/off_cpu/off_cpu_source.hpp"
#include "sideband/detail/sources/probe/probe_source.hpp"

// The lists of sources and sinks. Each row gets the settings at the agent's start, on the
// application's thread, and returns a factory.

namespace sideband::detail {

/// In the order in which they are opened and called. CPU time is first, since the others depend on
/// which sampler it got. BPF is last, since it forgets the programs that no sample needs any more.
inline constexpr std::array kSources{&cpu_source,  &off_cpu_source, &probe_source,
                                     &lock_source, &heap_source,    &bpf_source};

/// In the order in which they get each batch. Files are first, so that a server never has a batch
/// that the service would not know of after a restart.
inline constexpr std::array kSinks{&file_sink, &upload_sink, &serve_sink};

}  // namespace sideband::detail
