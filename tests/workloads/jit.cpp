// jit map|dump [late|fork|untidy]: generates `first` and runs it for 450 ms, and then `second` at
// the same address for 150 ms. It lists them as JIT compilers do.
//
//   late    lists `first` only after it has run, and generates no other
//   fork    runs `first` in a child too, while the parent runs code that is not listed
//   untidy  writes nonsense and half a line too

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "burn.hpp"

namespace workload {
namespace {

// A loop in a frame with a frame pointer.
#if defined(__aarch64__)
constexpr std::string_view kCode{
    "\xFD\x7B\xBF\xA9\xFD\x03\x00\x91\x00\x04\x00\xF1\xE1\xFF\xFF\x54\xFD\x7B\xC1\xA8\xC0\x03\x5F"
    "\xD6",
    24};
#else
constexpr std::string_view kCode = "\x55\x48\x89\xE5\x48\xFF\xCF\x75\xFB\x5D\xC3";
#endif

template <class... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string{reinterpret_cast<const char*>(&numbers), sizeof numbers} + ...);
}

class Listing {
 public:
  explicit Listing(bool is_dump) : is_dump_{is_dump} {
    const std::string pid = std::to_string(::getpid());
    const std::string path = is_dump ? "jit-" + pid + ".dump" : "/tmp/perf-" + pid + ".map";
    file_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0644);
    if (!is_dump) return;
    write(packed(0x4A695444U, 1U, 40U, 0U, 0U, ::getpid(), 0UL, 0UL));
    if (::mmap(nullptr, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file_, 0) == MAP_FAILED)
      std::abort();
  }

  void write(const std::string& bytes) const {
    if (::write(file_, bytes.data(), bytes.size()) < 0) std::abort();
  }

  void add(void* code, const std::string& name) const {
    if (!is_dump_) {
      ::dprintf(file_, "%p %zx %s\n", code, kCode.size(), name.c_str());
      return;
    }
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC, &time);
    const std::string body = packed(::getpid(), ::getpid(), code, code, kCode.size(), 0UL) + name +
                             '\0' + std::string{kCode};
    write(packed(0U, static_cast<unsigned>(16 + body.size()),
                 time.tv_sec * 1'000'000'000 + time.tv_nsec) +
          body);
  }

 private:
  bool is_dump_;
  int file_;
};

void* generate() {
  void* const page =
      ::mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::memcpy(page, kCode.data(), kCode.size());
  __builtin___clear_cache(static_cast<char*>(page), static_cast<char*>(page) + kCode.size());
  return page;
}

}  // namespace

template <int kMillis>
WORKLOAD_FUNCTION void run(void* code) {
  repeat_for(kMillis / 1000.0, [&] { reinterpret_cast<void (*)(long)>(code)(1'000'000); });
}

}  // namespace workload

int main(int count, char** arguments) {
  const std::string_view how = count > 2 ? arguments[2] : "";
  const workload::Listing listing{std::string_view{arguments[1]} == "dump"};
  void* const code = workload::generate();
  if (how == "untidy")
    listing.write("nonsense\n\n1 7fffffffffffffff0\r\n" + std::string(100'000, 'x') + "\n");
  if (how != "late") listing.add(code, "first");
  workload::run<450>(code);
  if (how == "fork") {
    if (::fork() == 0) {
      workload::run<150>(code);
      return 0;
    }
    workload::run<100>(workload::generate());
    return ::wait(nullptr) > 0 ? 0 : 1;
  }
  listing.add(code, how == "late" ? "first" : "second");
  if (how == "untidy") listing.write("1000 1");
  if (how != "late") workload::run<150>(code);
}
