#pragma once

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/config/url.hpp"
#include "sideband/detail/http/cancellable_wait.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/condition.hpp"
#include "sideband/detail/os/thread.hpp"

namespace sideband::detail {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t size = 0;

  /// `bytes` are the 4 or 16 of a numeric address.
  static SocketAddress of(Bytes bytes, Port port) noexcept {
    const auto store = [](const auto& specific) {
      SocketAddress address{{}, sizeof specific};
      std::memcpy(&address.storage, &specific, sizeof specific);
      return address;
    };
    const std::uint16_t number = htons(raw(port));
    if (bytes.size() == 4) return store(sockaddr_in{AF_INET, number, load<in_addr>(bytes), {}});
    return store(sockaddr_in6{AF_INET6, number, 0, load<in6_addr>(bytes), 0});
  }

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage);
  }
};

using Addresses = std::vector<SocketAddress>;

/// Finds the addresses of one server. A name is looked up on a thread of its own, because
/// `getaddrinfo` cannot be interrupted. Its NSS modules keep descriptors open between calls, so
/// create this on a thread that has the application's descriptor table.
class Resolver {
 public:
  explicit Resolver(const Url& server) : state_{std::make_shared<State>()} {
    if (const std::string bytes = address_bytes(server.host); !bytes.empty()) {
      state_->addresses = {SocketAddress::of(bytes, server.port)};
      return;
    }
    auto thread = Thread::start(
        "sideband-dns",
        [state = state_, host = server.host, port = server.port] { serve(*state, host, port); });
    if (thread) thread_ = std::move(*thread);
    state_->failure = thread.error();
  }

  Resolver(const Resolver&) = delete;
  Resolver& operator=(const Resolver&) = delete;

  ~Resolver() {
    std::unique_lock lock{state_->mutex};
    state_->closed = true;
    state_->changed.notify();
    lock.unlock();
    thread_.join_or_abandon(now() + std::chrono::milliseconds{20});
  }

  /// Looks the name up again. If that fails or is slow, it returns the last addresses found.
  Result<Addresses> resolve(const CancellableWait& wait, Instant deadline) {
    using std::chrono::milliseconds;
    State& state = *state_;
    std::unique_lock lock{state.mutex};
    state.pending = static_cast<bool>(thread_);
    state.changed.notify();
    if (!state.addresses.empty()) deadline = std::min(deadline, now() + milliseconds{250});
    // Cancellation uses an eventfd, which cannot wake this condition variable, so check every 20
    // ms.
    while (state.pending && now() < wait.limit(deadline)) {
      state.changed.wait(
          lock, [&] { return !state.pending; }, now() + milliseconds{20});
    }
    if (!state.addresses.empty()) return state.addresses;
    return state.pending ? Error{"looking up the name takes too long", ETIMEDOUT} : state.failure;
  }

 private:
  static constexpr std::size_t kMaxAddresses = 8;

  struct State {
    std::mutex mutex;
    Condition changed;
    bool pending = false;
    bool closed = false;
    Addresses addresses;  ///< From the last lookup that succeeded.
    Error failure;
  };

  static Result<Addresses> look_up(const std::string& host, Port port) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    const int code = ::getaddrinfo(host.c_str(), std::to_string(raw(port)).c_str(), &hints, &first);
    if (code != 0)
      return Error{concat("looking up ", host, ": ", ::gai_strerror(code)), EHOSTUNREACH};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list{first, &::freeaddrinfo};
    Addresses addresses;
    for (const addrinfo* at = first; at != nullptr && addresses.size() < kMaxAddresses;
         at = at->ai_next) {
      SocketAddress& address = addresses.emplace_back();
      address.size = std::min<socklen_t>(at->ai_addrlen, sizeof address.storage);
      std::memcpy(&address.storage, at->ai_addr, address.size);
    }
    return addresses;
  }

  static void serve(State& state, const std::string& host, Port port) {
    std::unique_lock lock{state.mutex};
    for (;;) {
      state.changed.wait(lock, [&] { return state.pending || state.closed; });
      if (state.closed) return;
      lock.unlock();
      auto found = look_up(host, port);
      lock.lock();
      state.failure = found.error();
      if (found) state.addresses = std::move(*found);
      state.pending = false;
      state.changed.notify();
    }
  }

  std::shared_ptr<State> state_;
  Thread thread_;
};

}  // namespace sideband::detail
