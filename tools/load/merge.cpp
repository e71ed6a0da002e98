#include "load/merge.hpp"

#include <map>
#include <optional>
#include <utility>

#include "load/batch_preparer.hpp"
#include "load/last_snapshots.hpp"
#include "model/samples.hpp"

namespace sideband::tool {

namespace {

/// Calls `MergeOptions::observe`. Where the merge cuts or skips batches, it prepares its own
/// copies.
class Observer {
 public:
  Observer(const std::vector<RecordingPath>& files, const Selection& selection,
           const MergeOptions& options, const TimeRange& range)
      : options_{&options}, range_{range} {
    if (options.observe && (is_snapshot(options.kind) || selection.from || selection.to))
      own_.emplace(files,
                   Selection{{}, {}, selection.filters, selection.symbols, selection.longer_than});
  }

  void before_merging(const Profile& batch) {
    if (!own_) return;
    Profile copy = batch;
    if (own_->prepare(copy, options_->kind.aggregation) != FilterResult::dropped)
      options_->observe(copy, range_);
  }

  void after_merging(const Profile& batch) const {
    if (options_->observe && !own_) options_->observe(batch, range_);
  }

 private:
  const MergeOptions* options_;
  TimeRange range_;
  std::optional<BatchPreparer> own_;
};

}  // namespace

Result<MergedProfile> merge_selected(const std::vector<RecordingPath>& files,
                                     const Selection& selection, const MergeOptions& options) {
  const ProfileKind& kind = options.kind;
  BatchPreparer preparer{files, selection};
  Merger merger{options};
  LastSnapshots snapshots;
  Observer observer{files, selection, options, preparer.filter().range()};
  std::set<BatchKind> other_kinds;
  const auto add = [&](Profile& batch) {
    if (preparer.prepare(batch, kind.aggregation) == FilterResult::dropped) return;
    merger.add(batch);
    observer.after_merging(batch);
  };
  const auto postpone = [&](const Profile& batch) {
    return batch.extension->kind == kind.id && Merger::must_be_added_last(batch);
  };
  const auto visit = [&](Profile& batch) {
    if (const BatchKind id = batch.extension->kind; id != kind.id) {
      if (find_kind(id) != nullptr) other_kinds.insert(id);
    } else if (is_snapshot(kind) && preparer.filter().includes_snapshot(batch)) {
      observer.before_merging(batch);
      snapshots.offer(batch);
    } else {
      if (!is_snapshot(kind)) observer.before_merging(batch);
      // The filter drops a snapshot from another time, but notes it for its messages.
      add(batch);
    }
  };
  const ReadTotals totals = read_batches(files, {postpone, visit});
  snapshots.for_each(add);

  const Result<void> matched = preparer.check();
  MergedProfile merged = std::move(merger).finish();
  if (!matched && (!options.allow_no_samples || merged.batches == 0)) {
    return Error{concat(matched.error().message, other_kinds.empty() ? "" : "; there is also ",
                        list_types(other_kinds))};
  }
  merged.unmatched = matched.error().message;
  merged.read = totals;
  merged.other_kinds = std::move(other_kinds);
  if (!selection.empty()) merged.selection = preparer.filter().summary();
  return merged;
}

MergedProfile merge_recordings(const std::vector<RecordingPath>& files, const ProfileKind& kind) {
  auto merged = merge_selected(files, {}, {kind});
  return merged ? std::move(*merged) : MergedProfile{};
}

MergedProfile merge_batches(const std::vector<Profile>& batches, const ProfileKind& kind) {
  Merger merger{{.kind = kind, .listing = ProgramListing::all_programs}};
  for (const bool late : {false, true}) {
    for (const Profile& batch : batches) {
      if (Merger::must_be_added_last(batch) == late) merger.add(batch);
    }
  }
  return std::move(merger).finish();
}

}  // namespace sideband::tool
