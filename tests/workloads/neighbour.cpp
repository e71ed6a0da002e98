// neighbour OBJECT: a service that uses libbpf, liburing and libpcap itself, and makes calls that a
// signal would interrupt or restart for ever. It fails if any of them is disturbed.

#include <bpf/libbpf.h>
#include <liburing.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstddef>
#include <string>

#include "burn.hpp"

/// In a file of its own, since libpcap's header clashes with libbpf's.
bool filters_a_packet();

namespace workload {

int on_message(libbpf_print_level /*level*/, const char* /*format*/, va_list /*arguments*/) {
  return 0;
}

WORKLOAD_FUNCTION bool uses_ring() {
  io_uring ring{};
  if (::io_uring_queue_init(4, &ring, 0) != 0) return false;
  bool good = true;
  repeat_for(0.1, [&] {
    io_uring_sqe* const request = ::io_uring_get_sqe(&ring);
    ::io_uring_prep_nop(request);
    request->user_data = 7;
    io_uring_cqe* answer = nullptr;
    good = good && ::io_uring_submit(&ring) == 1 && ::io_uring_wait_cqe(&ring, &answer) == 0 &&
           answer->user_data == 7;
    ::io_uring_cqe_seen(&ring, answer);
  });
  ::io_uring_queue_exit(&ring);
  return good;
}

WORKLOAD_FUNCTION bool loads_slowly(const char* path) {
  bpf_object* const object = ::bpf_object__open(path);
  const bool loaded = object != nullptr && ::bpf_object__load(object) == 0;
  ::bpf_object__close(object);
  return loaded;
}

WORKLOAD_FUNCTION bool forks_when_large() {
  const std::string ballast(std::size_t{200} << 20U, 'x');
  const pid_t child = ::fork();
  if (child == 0) ::_exit(ballast.back() == 'x' ? 0 : 1);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace workload

int main(int /*count*/, char** arguments) {
  ::libbpf_set_print(&workload::on_message);
  bool good =
      workload::uses_ring() && workload::loads_slowly(arguments[1]) && workload::forks_when_large();
  for (int round = 0; round < 100 && good; ++round) {
    workload::burn(0.001);
    good = filters_a_packet() && ::poll(nullptr, 0, 1) == 0;
  }
  return good && ::libbpf_set_print(nullptr) == &workload::on_message ? 0 : 1;
}
