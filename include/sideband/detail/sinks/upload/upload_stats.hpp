#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/log.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// Counts what becomes of uploads, and logs a little of it. For any thread.
class UploadStats {
 public:
  /// `publish` gets each change at once. `place` names the server, and `refuge` where batches wait.
  UploadStats(Log& log, std::string place, std::string refuge,
              std::function<void(const UploadHealth&)> publish)
      : log_{&log},
        place_{std::move(place)},
        refuge_{std::move(refuge)},
        publish_{std::move(publish)} {}

  void delivered() { count({.delivered = 1}); }

  void failed(const Error& cause) {
    count({.failed_tries = 1});
    const std::lock_guard lock{mutex_};
    // An outage gets a line at its start, and then one every ten minutes.
    if ((outage_logged_ && now() < remind_at_) || !outage_lines_.take()) return;
    outage_logged_ = true;
    remind_at_ = now() + kQuietTime;
    log_->write(LogLevel::warn, concat("cannot upload to ", place_, " (", cause.message,
                                       "); batches wait ", refuge_));
  }

  void answered() {
    const std::lock_guard lock{mutex_};
    if (std::exchange(outage_logged_, false))
      log_->write(LogLevel::warn, concat("uploading to ", place_, " again"));
  }

  void dropped(std::string_view reason, std::uint64_t batches, std::string_view why) {
    if (batches == 0) return;
    count({.dropped = {{std::string{reason}, batches}}});
    const std::lock_guard lock{mutex_};
    if (!drop_lines_.take()) return;
    log_->write(
        LogLevel::warn,
        concat(counted(batches, "batch", "batches"), " did not reach ", place_,
               reason == "parts_refused" ? " with its programs' code" : "", " (", why, ")"));
  }

  /// Batches that are still unsent at exit.
  void left(std::uint64_t batches, bool spooled) {
    if (batches == 0) return;
    log_->write(LogLevel::warn, concat(counted(batches, "batch was", "batches were"),
                                       " not uploaded to ", place_, " before exit",
                                       spooled ? "; the service's next process will do that"
                                               : "; a writable SIDEBAND_DIR would keep them"));
  }

  /// What has happened since the last call, for the next batch to report.
  UploadHealth take() {
    const std::lock_guard lock{mutex_};
    return std::exchange(unreported_, {});
  }

  /// Takes back drops whose batch was lost.
  void report_again(const std::vector<ReasonCount>& dropped) {
    const std::lock_guard lock{mutex_};
    accumulate(unreported_, UploadHealth{.dropped = dropped});
  }

 private:
  static constexpr Nanos kQuietTime = std::chrono::minutes{10};

  /// Three lines at once, and after that one in each quiet time.
  class LineBudget {
   public:
    bool take() noexcept {
      const Instant repaid = std::max(repaid_at_, now()) + kQuietTime;
      if (repaid > now() + 3 * kQuietTime) return false;
      repaid_at_ = repaid;
      return true;
    }

   private:
    Instant repaid_at_;
  };

  void count(const UploadHealth& change) {
    publish_(change);
    const std::lock_guard lock{mutex_};
    accumulate(unreported_, change);
  }

  Log* log_;
  std::string place_;
  std::string refuge_;
  std::function<void(const UploadHealth&)> publish_;

  std::mutex mutex_;
  UploadHealth unreported_;
  LineBudget outage_lines_;
  LineBudget drop_lines_;
  bool outage_logged_ = false;
  Instant remind_at_;
};

}  // namespace sideband::detail
