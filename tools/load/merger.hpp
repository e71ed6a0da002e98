#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "load/merged_profile.hpp"

namespace sideband::tool {

/// Which programs a merge keeps. A host may load millions that never cost anything.
enum class ProgramListing : std::uint8_t { notable_programs, all_programs };

struct MergeOptions {
  ProfileKind kind = kCpuKind;
  ProgramListing listing = ProgramListing::notable_programs;
  /// Labels with unbounded values are dropped unless they are named here. They are the ids of
  /// threads, spans and traces, `kServiceLabel` and `kPidLabel`.
  std::set<std::string, std::less<>> extra_labels = {};
  /// If set, it chooses among the values of those. The samples of the others lack the label.
  std::function<bool(std::string_view name, const std::string& value)> keeps_value = {};
  bool timeline = false;
  bool allow_no_samples = false;  ///< Succeed even if the filters match no sample.
  /// Gets the selected samples of each batch of the kind, and the selected time. It gets only the
  /// snapshots of that time, but all other batches uncut.
  std::function<void(const Profile&, const TimeRange&)> observe = {};
};

/// Adds batches of one kind to a `MergedProfile`.
class Merger {
 public:
  explicit Merger(MergeOptions options);
  Merger(const Merger&) = delete;
  Merger& operator=(const Merger&) = delete;
  ~Merger();

  /// Whether a batch must be added after all those for which this is false. A service's own BPF
  /// samples count only where no other agent sampled the host, which is known only by then.
  static bool must_be_added_last(const Profile& batch);

  void add(const Profile& batch);
  MergedProfile finish() &&;

 private:
  class Tables;

  std::unique_ptr<Tables> tables_;
};

}  // namespace sideband::tool
