#pragma once

#include <arpa/inet.h>
#include <bpf/libbpf.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

// What the demo's two programs share: a UDP socket on loopback, with a BPF filter on it.

namespace demo {

inline sockaddr_in loopback(std::uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

/// Bound to a free port. Receiving gives up after three seconds, so neither program outlives the
/// other for long.
inline int open_socket() {
  const int fd = ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address = loopback(0);
  const timeval patience{3, 0};
  if (::bind(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) != 0) {
    throw std::system_error{errno, std::generic_category(), "socket"};
  }
  return fd;
}

/// False without the privilege to load BPF programs. The filter is unloaded with the socket.
inline bool attach_filter(int socket, const char* object_path, const char* name) {
  ::libbpf_set_print(nullptr);
  bpf_object* const object = ::bpf_object__open(object_path);
  const bpf_program* const program =
      object != nullptr ? ::bpf_object__find_program_by_name(object, name) : nullptr;
  const int fd =
      program != nullptr && ::bpf_object__load(object) == 0 ? ::bpf_program__fd(program) : -1;
  const bool attached = ::setsockopt(socket, SOL_SOCKET, SO_ATTACH_BPF, &fd, sizeof fd) == 0;
  ::bpf_object__close(object);
  return attached;
}

}  // namespace demo
