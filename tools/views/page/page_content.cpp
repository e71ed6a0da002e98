#include "views/page/page_content.hpp"

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "load/merge.hpp"

namespace sideband::tool {

namespace {

constexpr std::size_t kMaxListed = 20;

/// A service may start a thread or a process for each request.
constexpr std::size_t kMaxIds = 100;

std::set<BatchKind> kinds_in(const std::vector<RecordingPath>& files) {
  std::set<BatchKind> kinds;
  read_batches(files, {[](const Profile& /*batch*/) { return false; },
                       [&](const Profile& batch) { kinds.insert(batch.extension->kind); }});
  return kinds;
}

Result<PageContent::Kind> merge_kind(const std::vector<RecordingPath>& files,
                                     const Selection& selection, const ProfileKind& kind,
                                     const std::vector<LongestWaits::Wait>& requests) {
  std::set<std::string> spans;
  for (const LongestWaits::Wait& request : requests) {
    if (const auto span = request.labels.find(std::string{key::kSpanId});
        span != request.labels.end())
      spans.insert(span->second);
  }
  std::map<std::string, std::set<std::string>, std::less<>> ids;
  const auto keeps_value = [&](std::string_view name, const std::string& value) {
    if (name == key::kSpanId) return spans.contains(value);
    std::set<std::string>& known = ids[std::string{name}];
    if (known.size() < kMaxIds || name == kServiceLabel) known.insert(value);
    return known.contains(value);
  };
  MergeOptions options{.kind = kind,
                       .extra_labels = {std::string{kServiceLabel}, std::string{kPidLabel},
                                        std::string{key::kThreadId}, std::string{key::kSpanId}},
                       .keeps_value = keeps_value,
                       .timeline = !is_snapshot(kind)};
  LongestWaits waits{kMaxListed};
  if (is_of_waits(kind.id) || kind.id == BatchKind::request)
    options.observe = [&](const Profile& batch, const TimeRange& range) {
      waits.add(batch, range);
    };
  auto merged = merge_selected(files, selection, options);
  if (!merged) return merged.error();
  waits.finish();
  return PageContent::Kind{std::move(*merged), waits.all()};
}

}  // namespace

Result<PageContent> merge_for_page(const std::vector<RecordingPath>& files,
                                   const Selection& selection,
                                   const std::optional<ProfileKind>& only) {
  const std::set<BatchKind> present = only ? std::set<BatchKind>{} : kinds_in(files);
  PageContent content;
  if (present.contains(BatchKind::request)) {
    if (auto requests = merge_kind(files, selection, *find_kind(BatchKind::request), {}))
      content.slowest_requests = std::move(requests->longest_waits);
  }
  for (const ProfileKind& kind : kProfileKinds) {
    if (!present.contains(kind.id) || kind.id == BatchKind::request) continue;
    auto merged = merge_kind(files, selection, kind, content.slowest_requests);
    if (merged && !merged->merged.profile.samples.empty())
      content.kinds.push_back(std::move(*merged));
  }
  if (!content.kinds.empty()) return content;
  auto merged = merge_kind(files, selection, only.value_or(kCpuKind), {});
  if (!merged) return merged.error();
  content.kinds.push_back(std::move(*merged));
  return content;
}

}  // namespace sideband::tool
