#include "collector/listener.hpp"

#include <openssl/err.h>
#include <sys/socket.h>

#include <chrono>
#include <thread>
#include <utility>

namespace sideband::tool {
namespace {

constexpr int kWorkerThreads = 256;
constexpr int kMaxConnections = 900;  // Under the usual limit on descriptors.
constexpr std::size_t kMaxRequestHeadLength = 8192;

/// The request that this thread is answering.
struct Exchange {
  Connection* connection = nullptr;
  bool body_expected = false;

  [[nodiscard]] bool whole() const { return body_expected && connection->consumed(); }
};
thread_local Exchange exchange_in_hand;

Error tls_failure(const std::string& what) {
  const unsigned long code = ::ERR_get_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return system_error(what, ERR_GET_REASON(code));
  const char* const reason = ::ERR_reason_error_string(code);
  return {concat(what, ": ", reason != nullptr ? reason : "not usable")};
}

}  // namespace

/// The library's pool, with a count of connections and a limit on it.
class Listener::Workers final : public httplib::ThreadPool {
 public:
  explicit Workers(Listener& listener) : ThreadPool{kWorkerThreads}, listener_{&listener} {}

  void enqueue(std::function<void()> serve) override {
    // Further clients wait in the kernel's queue.
    while (listener_->connections_ >= kMaxConnections && !listener_->stopping_) {
      std::this_thread::sleep_for(std::chrono::milliseconds{5});
    }
    ++listener_->connections_;
    ThreadPool::enqueue(std::move(serve));
  }

 private:
  Listener* listener_;
};

Listener::Listener() {
  new_task_queue = [this] { return new Workers{*this}; };
  set_tcp_nodelay(true);
  set_keep_alive_timeout(30);
  set_keep_alive_max_count(1'000'000);
  // The library's default would let two collectors share a port.
  set_socket_options([](socket_t socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  set_post_routing_handler([](const httplib::Request& /*request*/, httplib::Response& response) {
    if (exchange_in_hand.whole() || response.has_header("Connection")) return;
    response.headers.erase("Keep-Alive");
    response.set_header("Connection", "close");
  });
}

Result<void> Listener::use_tls(const TlsFiles& files) {
  tls_.reset(::SSL_CTX_new(::TLS_server_method()));
  SSL_CTX* const context = tls_.get();
  if (context == nullptr) return tls_failure("TLS");
  ::SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, nullptr);
  ::SSL_CTX_set_num_tickets(context, 0);
  if (::SSL_CTX_use_certificate_chain_file(context, files.cert.c_str()) != 1) {
    return tls_failure(concat("reading a certificate in PEM form from ", files.cert));
  }
  if (::SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      ::SSL_CTX_check_private_key(context) != 1) {
    return tls_failure(concat("reading the certificate's key from ", files.key));
  }
  if (files.ca.empty()) return {};
  ::SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  if (::SSL_CTX_load_verify_locations(context, files.ca.c_str(), nullptr) == 1) return {};
  return tls_failure(concat("reading CAs in PEM form from ", files.ca));
}

Result<Port> Listener::bind(const std::string& host, Port port) {
  errno = 0;
  int bound = raw(port);
  if (port == Port{}) {
    bound = bind_to_any_port(host);
  } else if (!bind_to_port(host, bound)) {
    bound = -1;
  }
  const int code = errno;
  if (bound < 0) {
    const bool known = code == EADDRINUSE || code == EADDRNOTAVAIL || code == EACCES;
    return system_error(concat("cannot listen on ", host, " port ", std::to_string(raw(port))),
                        known ? code : EADDRNOTAVAIL);
  }
  ::listen(svr_sock_, SOMAXCONN);  // The library's queue has five places.
  return static_cast<Port>(bound);
}

void Listener::shut_down() {
  stopping_ = true;
  stop();
}

void Listener::expect_body(std::size_t bytes) {
  exchange_in_hand.body_expected = true;
  // A large body gets more time, at 64 KiB a second.
  exchange_in_hand.connection->allow(
      bytes, std::chrono::seconds{10 + static_cast<std::int64_t>(bytes >> 16U)});
}

bool Listener::process_and_close_socket(socket_t socket) {
  Connection connection{socket, tls_.get(), [this] { return stopping_.load(); }};
  // An idle connection holds a thread, so it gives way to those that wait for one.
  const auto crowded = [this] { return connections_ > kWorkerThreads; };
  const Instant accepted = now();
  bool served = false;
  const auto gives_way = [&] {
    return crowded() && (served || now() > accepted + std::chrono::seconds{1});
  };
  for (bool closed = false; !closed && connection.await_request(gives_way); served = true) {
    exchange_in_hand = {&connection};
    connection.allow(kMaxRequestHeadLength, std::chrono::seconds{10});
    const bool last = crowded();
    const bool answered = process_request(
        connection, last, closed, [](httplib::Request& request) { request.ranges.clear(); });
    if (answered && !exchange_in_hand.whole()) connection.linger();
    closed = closed || last || !answered || !exchange_in_hand.whole();
  }
  exchange_in_hand = {};
  --connections_;
  return true;
}

}  // namespace sideband::tool
