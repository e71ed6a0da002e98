// loader STEP...: does what services do to their own code, one step after another.
//
//   load PATH | unload | run SECONDS    the library, under `run_first` until the first unload
//   load_from_memory PATH               loads a copy that has no path
//   rename FROM TO | overwrite FROM TO | truncate PATH | touch PATH
//   churn PATH_A PATH_B                 four threads load, run and unload both
//   remap | own SECONDS                 moves this program's text to anonymous memory; runs in it
//   start                               loads the agent named by AGENT_LIBRARY only now

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string_view>
#include <thread>
#include <vector>

#include "burn.hpp"

namespace workload {

void run(void* library, double seconds) {
  reinterpret_cast<void (*)(double)>(::dlsym(library, "plugin_run"))(seconds);
}

WORKLOAD_FUNCTION void run_first(void* library, double seconds) {
  run(library, seconds);
  keep_frame();
}

WORKLOAD_FUNCTION void run_second(void* library, double seconds) {
  run(library, seconds);
  keep_frame();
}

WORKLOAD_FUNCTION void own_work(double seconds) { burn(seconds); }

void* load(const char* path) {
  void* const library = ::dlopen(path, RTLD_NOW);
  if (library == nullptr) std::abort();
  return library;
}

void churn(const char* first, const char* second) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[=] {
      bool turn = false;
      repeat_for(0.4, [&] {
        turn = !turn;
        void* const library = load(turn ? first : second);
        (turn ? run_first : run_second)(library, 0.0003);
        ::dlclose(library);
      });
    }};
  }
}

/// As libraries that put text on huge pages do it.
void remap_text() {
  const auto inside = reinterpret_cast<std::uintptr_t>(&own_work);
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const std::uintptr_t start = std::strtoul(line.c_str(), &dash, 16);
    const std::size_t size = std::strtoul(dash + 1, nullptr, 16) - start;
    if (inside - start >= size) continue;
    void* const text = reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
    void* const copy =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::memcpy(copy, text, size);
    ::mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (::mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) != text) std::abort();
    // mremap announces nothing, but a change of protection does.
    ::mprotect(text, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    ::mprotect(text, size, PROT_READ | PROT_EXEC);
    return;
  }
}

/// The steps that change files. False if one fails or is unknown.
bool change_files(std::string_view step, char**& next) {
  const char* const first = *next++;
  if (step == "rename") return std::rename(first, *next++) == 0;
  if (step == "overwrite") return (std::ofstream{*next++} << std::ifstream{first}.rdbuf()).good();
  if (step == "truncate") return ::truncate(first, 0) == 0;
  ::usleep(700'000);  // Until the agent has seen the library.
  return step == "touch" && ::utime(first, nullptr) == 0;
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  void* library = nullptr;
  bool first = true;
  for (char** next = arguments + 1; *next != nullptr;) {
    const std::string_view step = *next++;
    if (step == "load") {
      library = workload::load(*next++);
      std::printf("%p\n", ::dlsym(library, "plugin_run"));
    } else if (step == "load_from_memory") {
      const std::string copy = "/proc/self/fd/" + std::to_string(::memfd_create("plugin", 0));
      std::ofstream{copy} << std::ifstream{*next++}.rdbuf();
      library = workload::load(copy.c_str());
    } else if (step == "unload" && library != nullptr) {
      ::dlclose(library);
      first = false;
    } else if (step == "run") {
      (first ? workload::run_first : workload::run_second)(library, std::strtod(*next++, nullptr));
    } else if (step == "churn") {
      workload::churn(next[0], next[1]);
      next += 2;
    } else if (step == "remap") {
      workload::remap_text();
    } else if (step == "own") {
      workload::own_work(std::strtod(*next++, nullptr));
    } else if (step == "start") {
      workload::load(std::getenv("AGENT_LIBRARY"));
    } else if (!workload::change_files(step, next)) {
      return 1;
    }
  }
}
