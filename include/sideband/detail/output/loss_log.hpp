#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

#include "sideband/detail/core/health.hpp"
#include "sideband/detail/core/log.hpp"

namespace sideband::detail {

/// Logs what is missing from the profile, for those who have no recording whose report would say.
class LossLog {
 public:
  /// It writes a line at most every ten minutes, once 1% of the samples or 10% of the CPU time
  /// since the last one is missing.
  void note(const Health& batch, Log& log) {
    constexpr std::uint64_t kLeastLost = 10;
    accumulate(recent_, batch);
    std::string missing;
    if (total(recent_.samples_lost) >= std::max(kLeastLost, recent_.samples / 100)) {
      for (const auto& [reason, count] : recent_.samples_lost)
        missing += concat("; ", counted(count, "sample", "samples"), " [", reason, "]");
    }
    for (const UnsampledCpu& gap : recent_.unsampled) {
      if (gap.cpu < std::max<Nanos>(visible_cpu(recent_) / 10, std::chrono::seconds{1})) continue;
      missing += concat("; ", std::to_string(gap.cpu / std::chrono::seconds{1}), " s of ",
                        gap.process, "'s CPU time [", gap.reason, "]");
    }
    if (!missing.empty() && now() >= next_line_) {
      log.write(LogLevel::warn, concat("the profile lacks", missing.substr(1)));
      next_line_ = now() + kInterval;
    } else if (!missing.empty() || now() < since_ + kInterval) {
      return;
    }
    recent_ = {};
    since_ = now();
  }

 private:
  static constexpr Nanos kInterval = std::chrono::minutes{10};

  Health recent_;
  Instant since_ = now();
  Instant next_line_;
};

}  // namespace sideband::detail
