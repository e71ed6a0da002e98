#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/config/values.hpp"
#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/log.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// Counts delivered, failed and dropped uploads, and logs them at a limited rate. For any thread.
class UploadStats {
 public:
  /// `publish` gets each change at once. `server` and `dir` are for messages.
  UploadStats(Log& log, std::string server, const std::string& dir,
              std::function<void(const UploadHealth&)> publish)
      : log_{&log},
        server_{std::move(server)},
        storage_{dir.empty() ? "in memory, up to 4 MiB" : concat("in ", dir)},
        remedy_{dir.empty()
                    ? "; SIDEBAND_DIR would keep such batches"
                    : concat("; it stays in ", dir, ", and `sideband upload` can send it again")},
        publish_{std::move(publish)} {}

  void delivered() { count({.delivered = 1}); }

  void failed(const Error& cause) {
    count({.failed_tries = 1});
    const std::lock_guard lock{mutex_};
    // An outage gets a line at its start, and then one every ten minutes.
    if ((outage_logged_ && now() < remind_at_) || !outage_lines_.allow()) return;
    outage_logged_ = true;
    remind_at_ = now() + kLogInterval;
    log_->write(LogLevel::warn, concat("cannot upload to ", server_, " (", cause.message,
                                       "); batches wait ", storage_));
  }

  /// A request was accepted, so any outage is over.
  void accepted() {
    const std::lock_guard lock{mutex_};
    if (std::exchange(outage_logged_, false))
      log_->write(LogLevel::warn, concat("uploading to ", server_, " again"));
  }

  void dropped(std::string_view reason, std::uint64_t batches, std::string_view why) {
    if (batches == 0) return;
    count({.dropped = {{std::string{reason}, batches}}});
    const std::lock_guard lock{mutex_};
    if (!drop_lines_.allow()) return;
    log_->write(LogLevel::warn,
                concat(counted(batches, "batch", "batches"), " did not reach ", server_,
                       reason == "parts_refused" ? " with its programs' code" : "", " (", why, ")",
                       is_one_of(reason, "refused gave_up") ? remedy_ : ""));
  }

  /// Logs each new fault of the file of headers.
  void read_headers(const Result<void>& outcome) {
    const std::lock_guard lock{mutex_};
    const std::string& fault = outcome.error().message;
    if (std::exchange(headers_fault_, fault) == fault || outcome || !header_lines_.allow()) return;
    log_->write(LogLevel::warn,
                concat("SIDEBAND_HEADERS: ", fault, "; the earlier headers stay in use"));
  }

  /// Batches that are still unsent at exit.
  void left_at_exit(std::uint64_t batches, bool spooled) {
    if (batches == 0) return;
    log_->write(LogLevel::warn, concat(counted(batches, "batch was", "batches were"),
                                       " not uploaded to ", server_, " before exit",
                                       spooled ? "; the service's next process will do that"
                                               : "; a writable SIDEBAND_DIR would keep them"));
  }

  /// What has happened since the last call, for the next batch to report.
  UploadHealth take() {
    const std::lock_guard lock{mutex_};
    return std::exchange(unreported_, {});
  }

  /// Makes the next `take` include these drops, because the batch that counted them was lost.
  void report_again(const std::vector<ReasonCount>& dropped) {
    const std::lock_guard lock{mutex_};
    accumulate(unreported_, UploadHealth{.dropped = dropped});
  }

 private:
  static constexpr Nanos kLogInterval = std::chrono::minutes{10};

  /// Allows a burst of three lines, and after that one in each `kLogInterval`.
  class LogRateLimit {
   public:
    bool allow() noexcept {
      const Instant refilled = std::max(refilled_at_, now()) + kLogInterval;
      if (refilled > now() + 3 * kLogInterval) return false;
      refilled_at_ = refilled;
      return true;
    }

   private:
    Instant refilled_at_;
  };

  void count(const UploadHealth& change) {
    publish_(change);
    const std::lock_guard lock{mutex_};
    accumulate(unreported_, change);
  }

  Log* log_;
  std::string server_;
  std::string storage_;  ///< Where batches wait during an outage.
  std::string remedy_;
  std::function<void(const UploadHealth&)> publish_;

  std::mutex mutex_;
  UploadHealth unreported_;
  LogRateLimit outage_lines_;
  LogRateLimit drop_lines_;
  LogRateLimit header_lines_;
  std::string headers_fault_;
  bool outage_logged_ = false;
  Instant remind_at_;
};

}  // namespace sideband::detail
