#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "sideband/detail/core/control.hpp"
#include "sideband/detail/format/decode.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

// How the other processes of a tree reach its agent.

namespace sideband::detail {

inline Result<void> ask_for_flush(const TreeMemory& tree, Nanos timeout) {
  TreeHeader& header = tree.header();
  if (!tree.ask(header.flush, timeout)) return Control::slow_flush();
  const std::array message = header.flush_message;
  const int code = header.flush_code.load();
  if (code == 0) return {};
  return Error{printable(until_nul(bytes_of(message))), code};
}

/// Empty if no agent answers.
inline Health ask_for_health(const TreeMemory& tree) {
  TreeHeader& header = tree.header();
  for (int attempt = 0; attempt < 8 && tree.ask(header.health, std::chrono::seconds{1});
       ++attempt) {
    const std::uint32_t version = header.health_version.load();
    const std::string bytes{
        header.health_bytes.data(),
        std::min<std::size_t>(header.health_size.load(), header.health_bytes.size())};
    auto health = decode<Health>(bytes);
    if (health && version % 2 == 0 && header.health_version.load() == version)
      return std::move(*health);
  }
  return {};
}

/// The thread that waits for the tree's doorbell. It wakes the capture thread, which waits for
/// descriptors, and answers the two requests above. The destructor ends it.
class DoorbellThread {
 public:
  DoorbellThread(Control& control, const TreeMemory& tree, const Wakeup& capture) noexcept
      : control_{&control}, tree_{&tree}, capture_{&capture} {}
  DoorbellThread(const DoorbellThread&) = delete;
  DoorbellThread& operator=(const DoorbellThread&) = delete;
  ~DoorbellThread() {
    finished_.store(true);
    tree_->ring();
  }

  Result<void> start() {
    auto thread =
        Thread::start("sideband-tree", [this] { run_guarded(*control_, [&] { return run(); }); },
                      {.heap_kib = 256});
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return {};
  }

 private:
  // However often children ask, the agent wakes and ends batches no more often than this.
  static constexpr Nanos kRingInterval = std::chrono::milliseconds{1};
  static constexpr Nanos kFlushInterval = std::chrono::milliseconds{100};

  struct Flush {
    std::uint32_t asked;
    FlushTicket ticket;
  };

  Result<void> run() {
    TreeHeader& header = tree_->header();
    CpuMeter meter{*control_};
    for (std::uint32_t rings = header.doorbell.load(); !finished_.load();) {
      serve_health();
      const bool flushing = serve_flush();
      meter.update();
      futex_wait(header.doorbell, rings,
                 flushing ? Nanos{std::chrono::milliseconds{2}} : std::chrono::minutes{1});
      if (std::exchange(rings, header.doorbell.load()) == header.doorbell.load()) continue;
      capture_->signal();
      if (const Instant before = std::exchange(rung_at_, now());
          rung_at_ < before + 2 * kRingInterval)
        std::this_thread::sleep_for(kRingInterval);
    }
    return {};
  }

  void serve_health() {
    TreeHeader& header = tree_->header();
    const std::uint32_t asked = header.health.asked.load();
    if (asked == header.health.served.load()) return;
    const std::string bytes = encode(control_->health());
    header.health_version.store(++health_version_);
    header.health_size.store(static_cast<std::uint32_t>(
        bytes.copy(header.health_bytes.data(), header.health_bytes.size())));
    header.health_version.store(++health_version_);
    header.health.serve_up_to(asked);
  }

  /// Returns whether one is still wanted.
  bool serve_flush() {
    TreeHeader& header = tree_->header();
    if (flush_ && control_->last_flushed() >= flush_->ticket) {
      const Result<void> outcome = control_->await_flush(flush_->ticket, now());
      const Error& error = outcome.error();
      header.flush_message = {};
      error.message.copy(header.flush_message.data(), header.flush_message.size());
      header.flush_code.store(outcome || error.code != 0 ? error.code : EIO);
      header.flush.serve_up_to(std::exchange(flush_, std::nullopt)->asked);
    }
    const std::uint32_t asked = header.flush.asked.load();
    if (asked == header.flush.served.load()) return flush_.has_value();
    if (!flush_ && now() >= flushed_at_ + kFlushInterval) {
      flush_ = {asked, control_->begin_flush()};
      flushed_at_ = now();
    }
    return true;
  }

  Control* control_;
  const TreeMemory* tree_;
  const Wakeup* capture_;
  std::optional<Flush> flush_;
  Instant flushed_at_;
  Instant rung_at_;
  std::uint32_t health_version_ = 0;
  std::atomic<bool> finished_{false};
  Thread thread_;
};

}  // namespace sideband::detail
