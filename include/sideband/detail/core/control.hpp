#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/log.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"
#include "sideband/detail/os/condition.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Flushes are numbered from 1, and finishing one finishes all before it.
enum class FlushTicket : std::uint64_t {};

/// Likewise for requests to end the batch, which wait for no disk or server.
enum class CutTicket : std::uint64_t {};

/// The batches that wait for their upload.
struct UploadBacklog {
  std::uint64_t batches = 0;
  std::uint64_t bytes = 0;
  std::optional<Instant> oldest = {};         ///< When it was ready.
  std::optional<WallTime> delivered_at = {};  ///< The last batch that arrived.
};

struct Requests {
  FlushTicket flush{};  ///< The latest that was asked for.
  CutTicket cut{};
  bool stop = false;
  bool process_is_ending = false;

  bool operator==(const Requests&) const = default;
};

/// All that the application's threads and the agent's share. It holds no descriptor, since the two
/// have different tables. The agent's threads keep it alive, so the application can stop waiting
/// for them.
class Control {
 public:
  Control(Config config, std::optional<FileIdentity> standard_error, bool takes_over = false)
      : config_{std::move(config)}, takes_over_{takes_over}, log_{config_, standard_error} {}

  [[nodiscard]] const Config& config() const noexcept { return config_; }
  /// Whether it continues the work of an agent that has ended, in one of its forked children.
  [[nodiscard]] bool takes_over() const noexcept { return takes_over_; }
  [[nodiscard]] Log& log() noexcept { return log_; }

  // For the application's threads.

  Result<void> await_start(Instant deadline) {
    std::unique_lock lock{mutex_};
    application_.wait(
        lock, [&] { return started_.has_value(); }, deadline);
    return started_.value_or(Error{"the agent's threads did not start in time", ETIMEDOUT});
  }

  FlushTicket begin_flush() {
    std::unique_lock lock{mutex_};
    requests_.flush = static_cast<FlushTicket>(raw(requests_.flush) + 1);
    wake_output(lock);
    return requests_.flush;
  }

  [[nodiscard]] FlushTicket last_flushed() const {
    const std::lock_guard lock{mutex_};
    return flushed_;
  }

  Result<void> await_flush(FlushTicket ticket, Instant deadline) {
    std::unique_lock lock{mutex_};
    application_.wait(
        lock, [&] { return flushed_ >= ticket || ended_; }, deadline);
    if (flushed_ >= ticket) return flush_outcome_;
    if (ended_) return Error{"the agent has stopped", ESRCH};
    return slow_flush();
  }

  static Error slow_flush() {
    return {"the flush is taking too long, and goes on in the background", ETIMEDOUT};
  }

  void request_stop(bool process_is_ending = false) {
    std::unique_lock lock{mutex_};
    requests_.process_is_ending |= process_is_ending;
    restarts_ = false;
    wind_down(lock);
  }

  /// False if the agent is still at work at `deadline`.
  bool await_end(Instant deadline) {
    std::unique_lock lock{mutex_};
    return application_.wait(
        lock, [&] { return ended_; }, deadline);
  }

  [[nodiscard]] Health health() const {
    const std::lock_guard lock{mutex_};
    return health_;
  }

  // For the agent's threads.

  CutTicket begin_cut() {
    std::unique_lock lock{mutex_};
    requests_.cut = static_cast<CutTicket>(raw(requests_.cut) + 1);
    wake_output(lock);
    return requests_.cut;
  }

  void set_settings(const LiveSettings& settings) {
    const std::lock_guard lock{mutex_};
    settings_ = settings;
  }

  [[nodiscard]] LiveSettings settings() const {
    const std::lock_guard lock{mutex_};
    return settings_;
  }

  void set_backlog(const UploadBacklog& backlog) {
    const std::lock_guard lock{mutex_};
    backlog_ = backlog;
  }

  [[nodiscard]] UploadBacklog backlog() const {
    const std::lock_guard lock{mutex_};
    return backlog_;
  }

  /// Tells the threads to finish, whether for a stop or a restart.
  void wind_down() {
    std::unique_lock lock{mutex_};
    wind_down(lock);
  }

  /// The threads are to finish, and then to open everything anew. A stop overrides it.
  void request_restart() {
    std::unique_lock lock{mutex_};
    restarts_ = restarts_ || !requests_.stop;
    wind_down(lock);
  }

  [[nodiscard]] bool restarts() const {
    const std::lock_guard lock{mutex_};
    return restarts_;
  }

  /// Once the threads have finished: whether they are to begin again.
  bool resume() {
    const std::lock_guard lock{mutex_};
    requests_.stop = !std::exchange(restarts_, false);
    return !requests_.stop;
  }

  /// Only the first call counts. Returns whether this was it.
  bool report_start(Result<void> outcome) {
    const std::lock_guard lock{mutex_};
    if (started_) return false;
    started_ = std::move(outcome);
    application_.notify();
    return true;
  }

  /// Gives up, and says why: to the caller of `start`, or later in the log and in health.
  void fail(const Error& error) {
    request_stop();
    const bool starting = report_start(error);
    if (starting && !takes_over_) return;
    const std::string message =
        concat(starting ? "not profiling a forked child whose parent has ended: " : "stopped: ",
               error.message);
    log_.write(LogLevel::warn, message);
    const std::lock_guard lock{mutex_};
    add_note(health_, message);
  }

  void report_end() {
    const std::lock_guard lock{mutex_};
    ended_ = true;
    application_.notify();
  }

  [[nodiscard]] Requests requests() const {
    const std::lock_guard lock{mutex_};
    return requests_;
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
    application_.notify();
  }

  /// Wakes the output thread, for a batch or a request.
  void wake_output() {
    std::unique_lock lock{mutex_};
    wake_output(lock);
  }

  void await_output_wakeup(std::optional<Instant> deadline) {
    std::unique_lock lock{mutex_};
    const auto woken = [&] { return std::exchange(output_woken_, false); };
    output_.wait(lock, woken, deadline.value_or(Instant::max()));
  }

  void add_agent_cpu(Nanos spent) noexcept { agent_cpu_ += spent.count(); }
  [[nodiscard]] Nanos agent_cpu() const noexcept { return Nanos{agent_cpu_.load()}; }
  Nanos take_agent_cpu() noexcept { return Nanos{agent_cpu_.exchange(0)}; }

 private:
  void wind_down(const std::unique_lock<std::mutex>& held) {
    if (!std::exchange(requests_.stop, true)) stop_asked_at_ = now();
    wake_output(held);
  }

  void wake_output(const std::unique_lock<std::mutex>& /*held*/) {
    output_woken_ = true;
    output_.notify();
  }

  const Config config_;
  const bool takes_over_;
  Log log_;
  std::atomic<std::int64_t> agent_cpu_{0};

  mutable std::mutex mutex_;
  Condition application_;
  Condition output_;
  std::optional<Result<void>> started_;
  Requests requests_;
  Instant stop_asked_at_;
  FlushTicket flushed_{};
  Result<void> flush_outcome_;
  Health health_;
  LiveSettings settings_;
  UploadBacklog backlog_;
  bool output_woken_ = false;
  bool restarts_ = false;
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
