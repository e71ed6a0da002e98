#pragma once

#include <stdio_ext.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <cstdio>

#include <cstdint>
#include <cstring>

#include "sideband/detail/jit/jit_dump.hpp"

namespace sideband::detail {

extern "C" {
// glibc's list of open streams.
extern std::FILE* sideband_first_stream __asm__("_IO_list_all");
void sideband_lock_streams() __asm__("_IO_list_lock");
void sideband_unlock_streams() __asm__("_IO_list_unlock");
}

/// Node buffers megabytes of its jitdump, and `exit` writes them only after the agent's last batch.
/// This writes them now, and touches no other stream. For an application's thread, at exit.
inline void flush_jit_dumps() noexcept {
  sideband_lock_streams();
  for (std::FILE* stream = sideband_first_stream; stream != nullptr; stream = stream->_chain) {
    if (stream->_fileno <= STDERR_FILENO || ::ftrylockfile(stream) != 0) continue;
    std::uint32_t magic = 0;
    if (::__fpending(stream) >= sizeof magic &&
        ::syscall(SYS_pread64, stream->_fileno, &magic, sizeof magic, 0L) == 0)
      std::memcpy(&magic, stream->_IO_write_base, sizeof magic);
    if (magic == JitDump::kMagic) ::fflush_unlocked(stream);
    ::funlockfile(stream);
  }
  sideband_unlock_streams();
}

}  // namespace sideband::detail
