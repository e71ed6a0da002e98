#pragma once

#include <ares.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/config/url.hpp"
#include "sideband/detail/http/cancellable_wait.hpp"
#include "sideband/detail/http/socket_address.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/fork_lock.hpp"

namespace sideband::detail {

using Addresses = std::vector<SocketAddress>;

/// One look-up of a name, by c-ares. glibc's `getaddrinfo` cannot be interrupted, keeps descriptors
/// open, and takes locks that a fork of the application's could catch.
class NameLookup {
 public:
  using Lock = ForkLock<NameLookup>;

  static Result<Addresses> run(const Url& server, const CancellableWait& wait, Instant deadline) {
    NameLookup lookup{server.port};
    const int code = lookup.ask(server.host, wait, deadline);
    if (code == ARES_SUCCESS) return std::move(lookup.addresses_);
    if (code == ARES_ETIMEOUT) return Error{"looking up the name takes too long", ETIMEDOUT};
    return Error{concat("looking up ", server.host, ": ", ::ares_strerror(code)), EHOSTUNREACH};
  }

 private:
  static constexpr std::size_t kMaxAddresses = 8;
  static constexpr Nanos kRetryCheck = std::chrono::milliseconds{100};

  explicit NameLookup(Port port) : port_{port} {
    // No exception may pass through the library.
    addresses_.reserve(kMaxAddresses);
    sockets_.fill({-1, 0, 0});
  }

  int ask(const std::string& host, const CancellableWait& wait, Instant deadline) {
    ares_options options{};
    options.sock_state_cb = &on_socket;
    options.sock_state_cb_data = this;
    options.timeout = 1000;
    Lock::install();
    Lock lock;
    if (!lock) return ARES_ETIMEOUT;
    ares_channel opened = nullptr;
    const int code =
        ::ares_init_options(&opened, &options, ARES_OPT_SOCK_STATE_CB | ARES_OPT_TIMEOUTMS);
    if (code != ARES_SUCCESS) return code;
    const std::unique_ptr<ares_channeldata, void (*)(ares_channel)> channel{opened,
                                                                            &::ares_destroy};

    ares_addrinfo_hints hints{};
    hints.ai_socktype = SOCK_STREAM;
    ::ares_getaddrinfo(opened, host.c_str(), nullptr, &hints, &on_answer, this);
    while (!outcome_ && now() < wait.limit(deadline)) {
      std::array ready = sockets_;
      if (!lock.released_for([&] { wait.wait(ready, std::min(deadline, now() + kRetryCheck)); }))
        break;
      for (const pollfd& socket : ready) {
        if (socket.revents == 0) continue;
        ::ares_process_fd(opened, (socket.revents & ~POLLOUT) != 0 ? socket.fd : ARES_SOCKET_BAD,
                          (socket.revents & POLLOUT) != 0 ? socket.fd : ARES_SOCKET_BAD);
      }
      ::ares_process_fd(opened, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
    return outcome_.value_or(ARES_ETIMEOUT);
  }

  static void on_socket(void* self, ares_socket_t fd, int reads, int writes) noexcept {
    auto& sockets = static_cast<NameLookup*>(self)->sockets_;
    const auto events = static_cast<short>((reads != 0 ? POLLIN : 0) | (writes != 0 ? POLLOUT : 0));
    for (const int wanted : {fd, -1}) {
      for (pollfd& socket : sockets) {
        if (socket.fd != wanted) continue;
        socket = {events != 0 ? fd : -1, events, 0};
        return;
      }
    }
  }

  static void on_answer(void* self, int code, int /*timeouts*/, ares_addrinfo* answer) noexcept {
    NameLookup& lookup = *static_cast<NameLookup*>(self);
    for (const ares_addrinfo_node* at = answer != nullptr ? answer->nodes : nullptr;
         at != nullptr && lookup.addresses_.size() < kMaxAddresses; at = at->ai_next) {
      const Bytes address{reinterpret_cast<const char*>(at->ai_addr), at->ai_addrlen};
      lookup.addresses_.push_back(SocketAddress::of(
          at->ai_family == AF_INET ? address.substr(offsetof(sockaddr_in, sin_addr), 4)
                                   : address.substr(offsetof(sockaddr_in6, sin6_addr), 16),
          lookup.port_));
    }
    if (answer != nullptr) ::ares_freeaddrinfo(answer);
    lookup.outcome_ = code == ARES_SUCCESS && lookup.addresses_.empty() ? ARES_ENODATA : code;
  }

  Port port_;
  std::array<pollfd, 8> sockets_{};
  std::optional<int> outcome_;
  Addresses addresses_;
};

/// Finds the addresses of one server. For one thread.
class Resolver {
 public:
  /// Looks the name up again. If that fails or is slow, it returns the last addresses found.
  Result<Addresses> resolve(const Url& server, const CancellableWait& wait, Instant deadline) {
    if (const std::string bytes = address_bytes(server.host); !bytes.empty())
      return Addresses{SocketAddress::of(bytes, server.port)};
    // A name server that is always slow still gets its time now and then.
    const bool is_patient = known_.empty() || now() > patient_at_ + std::chrono::minutes{1};
    if (is_patient) patient_at_ = now();
    auto found = NameLookup::run(
        server, wait,
        is_patient ? deadline : std::min(deadline, now() + std::chrono::milliseconds{250}));
    if (found) known_ = *found;
    return known_.empty() ? found : known_;
  }

 private:
  Addresses known_;
  Instant patient_at_;
};

}  // namespace sideband::detail
