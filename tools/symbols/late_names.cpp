#include "symbols/late_names.hpp"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "reading/recording_reader.hpp"

namespace sideband::tool {

const std::string* LateNames::find(const Profile& batch, const Location& location) {
  for (const RecordingPath& file : std::exchange(unread_, {})) {
    auto reader = RecordingReader::open(file.path);
    if (!reader) continue;
    while (const auto frame = reader->next_frame()) {
      auto head = decode<BatchHead>(frame->content);
      if (!head || !head->extension) continue;
      Extension& extension = *head->extension;
      for (LateName& late : extension.late_names)
        entries_[{extension.instance, late.pid, late.address}].push_back(
            {late.since, extension.sequence, std::move(late.name)});
    }
  }

  const auto known = entries_.find(
      {batch.extension->instance, batch.at(location.mapping).file_offset, location.address});
  if (known == entries_.end()) return nullptr;
  // The other kinds of batch follow their interval's main one.
  const std::uint64_t sequence =
      batch.extension->sequence -
      std::min<std::uint64_t>(batch.extension->sequence,
                              batch.extension->kind == kMainKind ? 0 : kProfileKinds.size() - 1);
  // A name that the agent gave is replaced only if other code was there for the whole batch.
  const bool has_name = batch.at(location.lines.back().function).system_name != StringId{};
  const Entry* best = nullptr;
  for (const Entry& entry : known->second) {
    const bool applies = has_name ? entry.since != Nanos{} && entry.since <= batch.time
                                  : entry.since < batch.time + batch.duration / 2;
    if (applies && sequence <= entry.last_batch && (best == nullptr || entry.since > best->since))
      best = &entry;
  }
  return best != nullptr ? &best->name : nullptr;
}

}  // namespace sideband::tool
