#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/sinks/serve/profile_totals.hpp"
#include "sideband/detail/sinks/upload/protocols/pyroscope.hpp"

namespace sideband::detail {

/// A profile under `/debug/pprof/`.
struct PprofRoute {
  std::string_view name;
  BatchKind kind;
  std::string_view description;
  /// Without `seconds`, it has the totals since the start. The others then take 30 seconds.
  bool has_totals = false;
  std::string_view shown_first = {};  ///< Its default sample type.

  [[nodiscard]] bool has_heap() const noexcept { return kind == BatchKind::alloc; }
};

inline constexpr std::array<PprofRoute, 7> kPprofRoutes{{
    {"profile", BatchKind::cpu,
     "CPU time; with scope=host, that of other processes in BPF programs"},
    {"heap", BatchKind::alloc, "Live memory, with SIDEBAND_HEAP", true},
    {"allocs", BatchKind::alloc, "Allocated memory, with SIDEBAND_HEAP", true, "alloc_space"},
    {"mutex", BatchKind::lock_holder, "Who has kept others waiting for locks, with SIDEBAND_LOCKS",
     true},
    {"block", BatchKind::lock_wait, "Who has waited for locks, with SIDEBAND_LOCKS", true},
    {"off_cpu", BatchKind::off_cpu, "Where threads wait, with SIDEBAND_OFF_CPU"},
    {"probe", BatchKind::probe, "Hits of SIDEBAND_PROBES"},
}};

/// Keeps what the routes serve: the totals since the start, the last snapshot of the heap, and the
/// windows that clients are waiting for. For one thread.
class PulledProfiles {
 public:
  /// It gets the batches that arrive from `open` to `close`.
  struct Window {
    const PprofRoute* route;
    bool host_scope;
    ProfileTotals totals;
  };

  explicit PulledProfiles(bool with_probe_arguments) noexcept
      : with_probe_arguments_{with_probe_arguments} {}

  [[nodiscard]] bool wants(BatchKind kind) const {
    return has_totals(kind) || kind == BatchKind::heap ||
           std::any_of(windows_.begin(), windows_.end(), [&](const auto& entry) {
             const auto window = entry.lock();
             return window && window->route->kind == kind;
           });
  }

  /// `batch` has passed `BatchChecker`.
  void add(const Profile& batch) {
    const ProfileKind& kind = *find_kind(batch.extension->kind);
    executable_ = batch.extension->process.executable;
    const BatchConverter converter{batch, kind, with_probe_arguments_};
    const Profile own = for_scraper(converter, /*host_scope=*/false);
    if (kind.id == BatchKind::heap) next_heap_ = own;
    if (has_totals(kind.id))
      totals_.try_emplace(kind.id, ProfileTotals{&kind}).first->second.add(own);
    for (const auto& entry : windows_) {
      const auto window = entry.lock();
      if (!window || window->route->kind != kind.id) continue;
      window->host_scope ? window->totals.add(for_scraper(converter, /*host_scope=*/true))
                         : window->totals.add(own);
    }
  }

  /// Follows an interval's batches, which have ended at `end`.
  void end_interval(WallTime end) {
    heap_ = std::exchange(next_heap_, {});
    end_ = end;
    std::erase_if(windows_, [](const auto& entry) { return entry.expired(); });
  }

  /// It begins at the end of the last interval.
  std::shared_ptr<Window> open(const PprofRoute& route, bool host_scope) {
    auto window = std::make_shared<Window>(Window{&route, host_scope, empty_for(route)});
    window->totals.profile().time = end_.time_since_epoch();
    if (route.has_heap()) window->totals.add(heap_, 2, -1);
    windows_.push_back(window);
    return window;
  }

  std::string close(Window& window) const {
    Profile& profile = window.totals.profile();
    profile.duration = std::max(end_.time_since_epoch() - profile.time, Nanos{1});
    if (find_kind(window.route->kind)->periodic) window.totals.count_periods();
    return finish(std::move(window.totals), *window.route);
  }

  std::string totals(const PprofRoute& route) {
    ProfileTotals result = empty_for(route);
    result.profile().time = wall_now().time_since_epoch();
    if (const auto known = totals_.find(route.kind); known != totals_.end())
      result.add(known->second.profile());
    return finish(std::move(result), route);
  }

  /// Scrapers ask for this by default, and log any error.
  static std::string no_goroutines() {
    static constexpr ProfileKind kGoroutines{
        .id = {}, .name = {}, .title = {}, .count = {"goroutine", "count"}, .pyroscope_name = {}};
    ProfileTotals result{&kGoroutines};
    result.profile().time = wall_now().time_since_epoch();
    return std::move(result).encoded({}, {});
  }

 private:
  static bool has_totals(BatchKind kind) noexcept {
    return std::any_of(kPprofRoutes.begin(), kPprofRoutes.end(), [&](const PprofRoute& route) {
      return route.has_totals && route.kind == kind;
    });
  }

  static ProfileTotals empty_for(const PprofRoute& route) {
    return ProfileTotals{find_kind(route.kind),
                         route.has_heap() ? find_kind(BatchKind::heap) : nullptr};
  }

  /// The service's labels go onto each sample. A scraper remembers each sample of a total for good,
  /// so those have no ids of spans.
  static Profile for_scraper(const BatchConverter& batch, bool host_scope) {
    Profile profile = batch.profile(batch.all(host_scope), 0, BatchConverter::Values::all);
    const auto add_string = [&](const std::string& text) {
      profile.strings.push_back(utf8_prefix(text, kMaxExportedLabelLength));
      return static_cast<StringId>(profile.strings.size() - 1);
    };
    std::vector<SampleLabel> common;
    for (const ServiceLabel& label : batch.source().process.labels)
      common.push_back({add_string(label.key), add_string(label.value)});
    for (Sample& sample : profile.samples) {
      std::erase_if(sample.labels, [&](const SampleLabel& label) {
        return !batch.kind().periodic && is_trace_key(profile.at(label.key));
      });
      sample.labels.insert(sample.labels.end(), common.begin(), common.end());
    }
    name_labels_for_pyroscope(profile, {});
    return profile;
  }

  [[nodiscard]] std::string finish(ProfileTotals result, const PprofRoute& route) const {
    if (route.has_heap()) result.add(heap_, 2);
    if (result.profile().samples.empty())
      result.add_comment(concat("No samples. ", route.description));
    return std::move(result).encoded(executable_, route.shown_first);
  }

  bool with_probe_arguments_;
  std::map<BatchKind, ProfileTotals> totals_;
  Profile heap_;
  Profile next_heap_;
  std::vector<std::weak_ptr<Window>> windows_;
  WallTime end_ = wall_now();
  std::string executable_;
};

}  // namespace sideband::detail
