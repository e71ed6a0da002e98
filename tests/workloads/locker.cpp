// Works for a second, locks its memory, and works again. It prints whether that succeeded and its
// own data is locked, and then its VmSize and VmRSS in KiB.

#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "burn.hpp"

namespace workload {

WORKLOAD_FUNCTION void while_locked() { burn(0.3); }

}  // namespace workload

namespace {

constexpr std::size_t kSize = 512 << 10;

long status_field(const char* name) {
  std::array<char, 200> line{};
  std::FILE* const status = std::fopen("/proc/self/status", "r");
  if (status == nullptr) return -1;
  while (std::fgets(line.data(), line.size(), status) != nullptr &&
         std::strncmp(line.data(), name, std::strlen(name)) != 0) {
  }
  static_cast<void>(std::fclose(status));
  return std::strtol(line.data() + std::strlen(name), nullptr, 10);
}

void* map() {
  return ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/// The kernel refuses to drop locked pages.
bool is_locked(void* start) {
  unsigned char resident = 0;
  return ::mincore(start, 1, &resident) == 0 && resident == 1 &&
         ::madvise(start, kSize, MADV_DONTNEED) != 0;
}

}  // namespace

int main() {
  workload::repeat_for(1, [] { status_field("VmRSS:"); });
  void* const before = map();
  const bool locked =
      ::mlockall(MCL_CURRENT | MCL_FUTURE) == 0 && is_locked(before) && is_locked(map());
  workload::while_locked();
  std::printf("%s %ld %ld\n", locked ? "locked" : "failed", status_field("VmSize:"),
              status_field("VmRSS:"));
}
