#pragma once

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/output/sink.hpp"
#include "sideband/detail/sinks/serve/routes.hpp"

namespace sideband::detail {

/// Serves batches, metrics and control at `SIDEBAND_LISTEN`, on a thread of its own.
class ServeSink final : public Sink {
 public:
  ServeSink(ListenAddress address, std::string token)
      : address_{std::move(address)}, token_{std::move(token)} {}

  [[nodiscard]] std::string place() const override {
    return concat("a server at ", address_.shown());
  }

  Result<void> open(SinkContext& context) override {
    auto wakeup = Wakeup::create();
    if (!wakeup) return wakeup.error();
    wakeup_ = std::move(*wakeup);
    auto thread = Thread::start("sideband-http",
                                [this, &control = context.control, tree = context.tree] {
                                  run_guarded(control, [&] { return run(control, tree); });
                                },
                                {.heap_kib = 1024});
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return {};
  }

  void write(const EncodedBatch& batch, const Health& /*health*/, Done done) override {
    current_.frames.emplace_back(batch.kind, batch.stored.frame);
    if (done) done({});
  }

  void end_interval(CutTicket cut) override {
    current_.cut = cut;
    const std::lock_guard lock{mutex_};
    waiting_.push_back(std::exchange(current_, {}));
    if (wakeup_) wakeup_->signal();
  }

  void close() override {
    closed_.store(true);
    if (wakeup_) wakeup_->signal();
    thread_ = {};
  }

  [[nodiscard]] std::string_view io_name() const override { return "plain"; }

 private:
  struct Interval {
    std::vector<std::pair<BatchKind, std::string>> frames;
    CutTicket cut{};
  };

  std::vector<Interval> take_waiting() {
    const std::lock_guard lock{mutex_};
    return std::exchange(waiting_, {});
  }

  /// A taken address is tried again and again. It is reported only after a second, since a parent
  /// or the service's last process may be about to let go of it.
  void try_to_listen(Control& control, Instant& wake_at) {
    if (!listener_ && now() >= retry_at_) {
      auto opened = Listener::open(address_);
      const bool is_early = now() < started_ + std::chrono::seconds{1};
      retry_at_ = now() + std::chrono::milliseconds{is_early ? 50 : 1000};
      if (opened) {
        listener_ = std::move(*opened);
        const bool is_news = has_warned_ || (address_.path.empty() && address_.port == Port{});
        control.log().write(is_news ? LogLevel::warn : LogLevel::info,
                            concat("listening on ", listener_->address().shown()));
      } else if ((!is_early || opened.error().code != EADDRINUSE) &&
                 !std::exchange(has_warned_, true)) {
        control.log().write(
            LogLevel::warn,
            concat(opened.error().message, "; profiling goes on, and the agent keeps trying"));
      }
    }
    if (!listener_) wake_at = std::min(wake_at, retry_at_);
  }

  Result<void> run(Control& control, const TreeMemory* tree) {
    CpuMeter meter{control};
    AgentRoutes routes{control, tree, token_};
    Server server{std::bind_front(&AgentRoutes::handle, &routes)};
    while (wakeup_ && !closed_.load()) {
      Instant wake_at = Instant::max();
      try_to_listen(control, wake_at);
      for (const Interval& interval : take_waiting()) {
        for (const auto& [kind, frame] : interval.frames) routes.add(kind, frame);
        routes.end_interval(interval.cut);
        server.answer(wake_at);
      }
      server.answer(wake_at);
      routes.run(wake_at);
      meter.update();
      server.wait(listener_.get(), *wakeup_, wake_at);
    }
    listener_.reset();
    return {};
  }

  ListenAddress address_;
  std::string token_;
  std::optional<Wakeup> wakeup_;
  Interval current_;
  std::mutex mutex_;
  std::vector<Interval> waiting_;
  std::atomic<bool> closed_{false};

  std::unique_ptr<Listener> listener_;
  Instant started_ = now();
  Instant retry_at_;
  bool has_warned_ = false;
  Thread thread_;
};

/// It fails for an address that others could reach without a token.
inline Result<SinkFactory> serve_sink(const Config& config) {
  const auto address = ListenAddress::parse(config.listen);
  if (!address) return SinkFactory{};
  const auto token = read_token(config.listen_token);
  if (!token) return Error{concat("SIDEBAND_LISTEN_TOKEN: ", token.error().message), EINVAL};
  if (!token->empty() && token->size() < 16)
    return Error{"SIDEBAND_LISTEN_TOKEN: the token has fewer than 16 characters", EINVAL};
  if (token->empty() && !address->is_local())
    return Error{concat("SIDEBAND_LISTEN=", address->shown(),
                        " can be reached from other machines, so it needs SIDEBAND_LISTEN_TOKEN"),
                 EINVAL};
  if (const auto place = SocketAddress::of(*address); !place) return place.error();
  return SinkFactory{[address = *address, token = *token] {
    return std::unique_ptr<Sink>{new ServeSink{address, token}};
  }};
}

}  // namespace sideband::detail
