#include "load/merge.hpp"

#include <map>
#include <utility>

#include "load/batch_preparer.hpp"
#include "model/samples.hpp"

namespace sideband::tool {

namespace {

/// Keeps the batch of each process that ends last.
class LastSnapshots {
 public:
  /// It may exchange `batch` for one that is no longer needed.
  void offer(Profile& batch) {
    const auto [entry, is_new] = batches_.try_emplace(ProcessName::of(batch));
    if (is_new || end_of(batch) >= end_of(entry->second)) std::swap(entry->second, batch);
  }

  [[nodiscard]] std::map<ProcessName, Profile>& all() noexcept { return batches_; }

 private:
  std::map<ProcessName, Profile> batches_;
};

}  // namespace

Result<MergedProfile> merge_selected(const std::vector<RecordingPath>& files,
                                     const Selection& selection, const MergeOptions& options) {
  const ProfileKind& kind = options.kind;
  BatchPreparer preparer{files, selection};
  Merger merger{options};
  LastSnapshots snapshots;
  std::set<BatchKind> other_kinds;
  const auto add = [&](Profile& batch) {
    if (preparer.prepare(batch, kind.aggregation) != FilterResult::dropped) merger.add(batch);
  };
  const auto postpone = [&](const Profile& batch) {
    return batch.extension->kind == kind.id && Merger::must_be_added_last(batch);
  };
  const auto visit = [&](Profile& batch) {
    if (const BatchKind id = batch.extension->kind; id != kind.id) {
      if (find_kind(id) != nullptr) other_kinds.insert(id);
    } else if (is_snapshot(kind) && preparer.filter().includes_snapshot(batch)) {
      snapshots.offer(batch);
    } else {
      // The filter drops a snapshot from another time, but notes it for its messages.
      add(batch);
    }
  };
  const ReadTotals totals = read_batches(files, {postpone, visit});
  for (auto& [process, batch] : snapshots.all()) add(batch);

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

MergedProfile merge_batches(const std::vector<Profile>& batches) {
  Merger merger{{.listing = ProgramListing::all_programs}};
  for (const bool late : {false, true}) {
    for (const Profile& batch : batches) {
      if (Merger::must_be_added_last(batch) == late) merger.add(batch);
    }
  }
  return std::move(merger).finish();
}

}  // namespace sideband::tool
