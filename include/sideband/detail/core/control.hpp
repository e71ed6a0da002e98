#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/log.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Flushes are numbered from 1, and finishing one finishes all before it.
enum class FlushTicket : std::uint64_t {};

struct Requests {
  FlushTicket flush{};  ///< The latest that was asked for.
  bool stop = false;

  bool operator==(const Requests&) const = default;
};

/// All that the host's threads and the agent's share. It holds no descriptor, since the two have
/// different tables. The agent's threads keep it alive, so the host can stop waiting for them.
class Control {
 public:
  Control(Config config, std::optional<FileIdentity> standard_error, std::optional<TaskId> parent)
      : config_{std::move(config)}, parent_{parent}, log_{config_, standard_error} {}

  [[nodiscard]] const Config& config() const noexcept { return config_; }
  /// The process whose agent this one followed out of a `fork`.
  [[nodiscard]] std::optional<TaskId> parent() const noexcept { return parent_; }
  [[nodiscard]] Log& log() noexcept { return log_; }

  // For the host's threads.

  Result<void> await_start(Instant deadline) {
    std::unique_lock lock{mutex_};
    host_.wait_until(lock, deadline, [&] { return started_.has_value(); });
    return started_.value_or(Error{"the agent's threads did not start in time", ETIMEDOUT});
  }

  Result<void> flush(Instant deadline) {
    std::unique_lock lock{mutex_};
    const auto ticket = requests_.flush = static_cast<FlushTicket>(raw(requests_.flush) + 1);
    ring(lock);
    host_.wait_until(lock, deadline, [&] { return flushed_ >= ticket || ended_; });
    if (flushed_ >= ticket) return flush_outcome_;
    if (ended_) return Error{"the agent has stopped", ESRCH};
    return Error{"the flush is taking too long, and goes on in the background", ETIMEDOUT};
  }

  void request_stop() {
    std::unique_lock lock{mutex_};
    if (!std::exchange(requests_.stop, true)) stop_asked_at_ = now();
    host_.notify_all();
    ring(lock);
  }

  /// False if the agent is still at work at `deadline`.
  bool await_end(Instant deadline) {
    std::unique_lock lock{mutex_};
    return host_.wait_until(lock, deadline, [&] { return ended_; });
  }

  [[nodiscard]] Health health() const {
    const std::lock_guard lock{mutex_};
    return health_;
  }

  // For the agent's threads.

  /// Only the first call counts. Returns whether this was it.
  bool announce_start(Result<void> outcome) {
    const std::lock_guard lock{mutex_};
    if (started_) return false;
    started_ = std::move(outcome);
    host_.notify_all();
    return true;
  }

  /// Gives up, and says why: to the caller of `start`, or later in the log and in health.
  void fail(const Error& error) {
    request_stop();
    const bool starting = announce_start(error);
    if (starting && !parent_) return;
    const std::string message =
        concat(starting ? "not profiling a forked child: " : "stopped: ", error.message);
    log_.write(LogLevel::warn, message);
    const std::lock_guard lock{mutex_};
    add_note(health_, message);
  }

  void announce_end() {
    const std::lock_guard lock{mutex_};
    ended_ = true;
    host_.notify_all();
  }

  [[nodiscard]] Requests requests() const {
    const std::lock_guard lock{mutex_};
    return requests_;
  }

  /// Returns whether the agent is to stop.
  bool await_stop(Instant deadline) {
    std::unique_lock lock{mutex_};
    return host_.wait_until(lock, deadline, [&] { return requests_.stop; });
  }

  /// `grace` after the request to stop; empty before it.
  [[nodiscard]] std::optional<Instant> stop_deadline(Nanos grace) const {
    const std::lock_guard lock{mutex_};
    if (!requests_.stop) return std::nullopt;
    return stop_asked_at_ + grace;
  }

  void add_health(const Health& batch) {
    const std::lock_guard lock{mutex_};
    accumulate(health_, batch);
  }

  void add_uploads(const UploadHealth& change) {
    const std::lock_guard lock{mutex_};
    accumulate(health_.uploads, change);
  }

  void finish_flush(FlushTicket ticket, Result<void> outcome) {
    const std::lock_guard lock{mutex_};
    if (ticket <= flushed_) return;
    flushed_ = ticket;
    flush_outcome_ = std::move(outcome);
    host_.notify_all();
  }

  /// Wakes the output thread, for a batch or a request.
  void ring() {
    std::unique_lock lock{mutex_};
    ring(lock);
  }

  void await_ring(std::optional<Instant> deadline) {
    std::unique_lock lock{mutex_};
    const auto rung = [&] { return std::exchange(rung_, false); };
    if (deadline) {
      output_.wait_until(lock, *deadline, rung);
    } else {
      output_.wait(lock, rung);
    }
  }

  /// Programs have come or gone. Only the first call after `clear_news` wakes the output thread.
  void announce_news() {
    if (!news_.exchange(true)) ring();
  }
  [[nodiscard]] bool has_news() const noexcept { return news_.load(); }
  void clear_news() noexcept { news_.store(false); }

  void add_agent_cpu(Nanos spent) noexcept { agent_cpu_ += spent.count(); }
  Nanos take_agent_cpu() noexcept { return Nanos{agent_cpu_.exchange(0)}; }

 private:
  void ring(const std::unique_lock<std::mutex>& /*held*/) {
    rung_ = true;
    output_.notify_one();
  }

  const Config config_;
  const std::optional<TaskId> parent_;
  Log log_;
  std::atomic<std::int64_t> agent_cpu_{0};
  std::atomic<bool> news_{false};

  mutable std::mutex mutex_;
  std::condition_variable host_;
  std::condition_variable output_;
  std::optional<Result<void>> started_;
  Requests requests_;
  Instant stop_asked_at_;
  FlushTicket flushed_{};
  Result<void> flush_outcome_;
  Health health_;
  bool rung_ = false;
  bool ended_ = false;
};

/// Runs a thread's work. If that fails, the agent stops and says why.
template <class Work>
void run_guarded(Control& control, Work work) {
  try {
    if (const Result<void> outcome = work(); !outcome) control.fail(outcome.error());
  } catch (const std::exception& failure) {
    control.fail({concat("internal failure: ", failure.what())});
  }
}

/// Adds the CPU time of the thread that owns it to the agent's.
class CpuMeter {
 public:
  explicit CpuMeter(Control& control) noexcept : control_{&control} {}

  void update() noexcept {
    const Nanos spent = read_clock(CLOCK_THREAD_CPUTIME_ID);
    control_->add_agent_cpu(spent - std::exchange(counted_, spent));
  }

 private:
  Control* control_;
  Nanos counted_{};
};

}  // namespace sideband::detail
