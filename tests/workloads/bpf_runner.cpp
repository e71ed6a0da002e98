// bpf_runner OBJECT...: runs XDP programs through BPF_PROG_TEST_RUN, attached to nothing.
// It reads commands from standard input, and answers each with a line.
//
//   load          loads the first object's first program; answers with its id
//   run SECONDS   runs it
//   unload
//   alternate N   N times: loads each object in turn, runs it for 10 ms under its name, unloads it

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/prctl.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <string>

#include "burn.hpp"

namespace workload {

bpf_object* load(const char* path) {
  bpf_object* const object = ::bpf_object__open(path);
  if (object == nullptr) std::abort();
  for (bpf_map* map = nullptr; (map = ::bpf_object__next_map(object, map)) != nullptr;) {
    ::bpf_map__set_pin_path(map, nullptr);
  }
  if (::bpf_object__load(object) != 0) std::abort();
  return object;
}

bpf_program* program_of(const bpf_object* object) {
  return ::bpf_object__next_program(object, nullptr);
}

unsigned id_of(const bpf_object* object) {
  bpf_prog_info info{};
  unsigned size = sizeof info;
  ::bpf_obj_get_info_by_fd(::bpf_program__fd(program_of(object)), &info, &size);
  return info.id;
}

WORKLOAD_FUNCTION void run_program(const bpf_object* object, double seconds, int repeat) {
  // Ethernet, IPv4 and UDP headers.
  std::array<unsigned char, 64> packet{};
  packet[12] = 0x08;
  packet[14] = 0x45;
  packet[23] = 17;
  packet[39] = 8;
  repeat_for(seconds, [&] {
    bpf_test_run_opts options{};
    options.sz = sizeof options;
    options.data_in = packet.data();
    options.data_size_in = packet.size();
    options.repeat = repeat;
    if (::bpf_prog_test_run_opts(::bpf_program__fd(program_of(object)), &options) != 0)
      std::abort();
  });
}

}  // namespace workload

int main(int count, char** arguments) {
  ::libbpf_set_print(nullptr);
  bpf_object* object = nullptr;
  for (std::string command; std::cin >> command;) {
    double amount = 0;
    if (command == "load") {
      object = workload::load(arguments[1]);
    } else if (command == "run" && std::cin >> amount) {
      workload::run_program(object, amount, 5000);
    } else if (command == "unload") {
      ::bpf_object__close(object);
      object = nullptr;
    } else if (command == "alternate" && std::cin >> amount) {
      for (int turn = 0; turn < static_cast<int>(amount) * (count - 1); ++turn) {
        bpf_object* const brief = workload::load(arguments[1 + turn % (count - 1)]);
        ::prctl(PR_SET_NAME, ::bpf_program__name(workload::program_of(brief)));
        workload::run_program(brief, 0.01, 1);
        ::bpf_object__close(brief);
      }
    }
    std::cout << (object != nullptr ? workload::id_of(object) : 0) << std::endl;
  }
}
