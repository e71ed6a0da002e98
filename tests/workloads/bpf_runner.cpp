// bpf_runner OBJECT...: runs XDP programs through BPF_PROG_TEST_RUN, attached to nothing.
// It reads commands from standard input, and answers each with a line.
//
//   load                 loads the first object; answers with its first program's id
//   run SECONDS          runs that
//   unload
//   pause SECONDS
//   alternate N SECONDS  N times: loads each object in turn, runs it under its name, unloads it
//   nameless SECONDS     loads and runs a program without name or BTF; answers with its id
//   flood N              loads and unloads N tiny programs
//   switch N             attaches the loaded scheduler program, filtered to this process, for N
//                        sleeps; answers with the nanoseconds that the program measured
//   trace SECONDS        attaches the loaded fentry program, and calls its function; for a guest

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <sideband/labels.hpp>
#include <string>
#include <vector>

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
  bpf_program* const entry = ::bpf_object__find_program_by_name(object, "tail_entry");
  return entry != nullptr ? entry : ::bpf_object__next_program(object, nullptr);
}

int fd_of(const bpf_object* object) { return ::bpf_program__fd(program_of(object)); }

unsigned id_of(int fd) {
  bpf_prog_info info{};
  unsigned size = sizeof info;
  ::bpf_obj_get_info_by_fd(fd, &info, &size);
  return info.id;
}

/// A call with several runs waits for RCU, so `batched` calls grow to about 20 ms each.
WORKLOAD_FUNCTION void run_program(int fd, double seconds, bool batched) {
  const sideband::Label route{"route", "/filtered"};
  int repeat = batched ? 100 : 1;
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
    if (::bpf_prog_test_run_opts(fd, &options) != 0) std::abort();
    if (batched) repeat = static_cast<int>(20'000'000 / (options.duration + 1)) + 1;
  });
}

int load_nameless(std::size_t multiplications) {
  std::vector<bpf_insn> code{{BPF_LDX | BPF_MEM | BPF_W, 2, 1, 12, 0}};
  code.resize(1 + multiplications, {BPF_ALU64 | BPF_MUL | BPF_X, 2, 2, 0, 0});
  code.push_back({BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, XDP_PASS});
  code.push_back({BPF_JMP | BPF_EXIT, 0, 0, 0, 0});
  return ::bpf_prog_load(BPF_PROG_TYPE_XDP, nullptr, "Dual MIT/GPL", code.data(), code.size(),
                         nullptr);
}

void alternate(const std::vector<const char*>& paths, int rounds, double seconds) {
  for (int round = 0; round < rounds; ++round) {
    for (const char* const path : paths) {
      bpf_object* const brief = load(path);
      ::prctl(PR_SET_NAME, ::bpf_program__name(program_of(brief)));
      run_program(fd_of(brief), seconds, false);
      ::bpf_object__close(brief);
    }
  }
}

std::uint64_t sleep_under_program(const bpf_object* object, int sleeps) {
  const int globals = ::bpf_map__fd(::bpf_object__next_map(object, nullptr));
  const int key = 0;
  std::array<std::uint64_t, 2> values{static_cast<std::uint64_t>(::getpid()), 0};
  ::bpf_map_update_elem(globals, &key, values.data(), BPF_ANY);
  bpf_link* const link = ::bpf_program__attach(program_of(object));
  if (link == nullptr) std::abort();
  for (int turn = 0; turn < sleeps; ++turn) ::usleep(100);
  ::bpf_link__destroy(link);
  ::bpf_map_lookup_elem(globals, &key, values.data());
  return values[1];
}

WORKLOAD_FUNCTION void call_traced(const bpf_object* object, double seconds) {
  if (::bpf_program__attach(program_of(object)) == nullptr) std::abort();
  repeat_for(seconds, [] { ::getpgid(0); });
}

}  // namespace workload

int main(int count, char** arguments) {
  ::libbpf_set_print(nullptr);
  const auto number = [] {
    double value = 0;
    std::cin >> value;
    return value;
  };
  bpf_object* object = nullptr;
  for (std::string command; std::cin >> command;) {
    std::uint64_t answer = 0;
    if (command == "load") {
      object = workload::load(arguments[1]);
      answer = workload::id_of(workload::fd_of(object));
    } else if (command == "run") {
      workload::run_program(workload::fd_of(object), number(), true);
    } else if (command == "unload") {
      ::bpf_object__close(object);
      object = nullptr;
    } else if (command == "pause") {
      ::usleep(static_cast<useconds_t>(number() * 1e6));
    } else if (command == "alternate") {
      const auto rounds = static_cast<int>(number());
      workload::alternate({arguments + 1, arguments + count}, rounds, number());
    } else if (command == "nameless") {
      const int fd = workload::load_nameless(2000);
      workload::run_program(fd, number(), true);
      answer = workload::id_of(fd);
    } else if (command == "flood") {
      for (auto left = static_cast<int>(number()); left > 0; --left)
        ::close(workload::load_nameless(0));
    } else if (command == "trace") {
      workload::call_traced(object, number());
    } else if (command == "switch") {
      answer = workload::sleep_under_program(object, static_cast<int>(number()));
    }
    std::cout << answer << std::endl;
  }
}
