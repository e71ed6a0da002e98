#include "support/recording.hpp"

#include <algorithm>
#include <stdexcept>

#include "reading/recording_reader.hpp"
#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/profile_builder.hpp"
#include "views/warnings.hpp"

namespace sideband::test {

Recording::Recording(const std::string& path) {
  const auto files = tool::find_recordings({path});
  if (!files) throw std::runtime_error{files.error().message};
  auto merged = tool::merge_selected(*files, {}, {.extra_labels = {std::string{tool::kPidLabel}}});
  if (!merged) throw std::runtime_error{merged.error().message};
  merged_ = std::move(*merged);
  const Profile& profile = merged_.profile;
  for (const Sample& sample : profile.samples) {
    std::string text = ";";
    for (auto id = sample.locations.rbegin(); id != sample.locations.rend(); ++id) {
      text += profile.name(*id) + ";";
    }
    stacks_.push_back({text, std::string{profile.label(sample, "thread_name")},
                       profile.label(sample, "scope") == "host", sample.values.front(),
                       static_cast<double>(sample.values.back()) / 1e6,
                       std::string{profile.label(sample, tool::kPidLabel)}});
  }
  std::sort(stacks_.begin(), stacks_.end(),
            [](const Stack& left, const Stack& right) { return left.samples > right.samples; });
}

std::int64_t Recording::count(const std::function<bool(const Stack&)>& wanted) const {
  std::int64_t sum = 0;
  for (const Stack& stack : stacks_) sum += wanted(stack) ? stack.samples : 0;
  return sum;
}

std::int64_t Recording::count(const std::string& part) const {
  return count([&](const Stack& stack) { return stack.has(part); });
}

double Recording::millis(const std::string& part) const {
  double sum = 0;
  for (const auto& [pid, millis] : millis_by_pid(part)) sum += millis;
  return sum;
}

std::map<std::string, double> Recording::millis_by_pid(const std::string& part) const {
  std::map<std::string, double> sums;
  for (const Stack& stack : stacks_) {
    if (stack.has(part) && !stack.host) sums[stack.pid] += stack.millis;
  }
  return sums;
}

double Recording::share(const std::string& part, const std::string& whole) const {
  return 100.0 * static_cast<double>(count(part)) / static_cast<double>(count(whole));
}

std::string Recording::describe() const {
  std::string text = "\n";
  std::size_t whole = 0;
  std::size_t cut = 0;
  for (const Stack& stack : stacks_) {
    if (++(stack.truncated() ? cut : whole) > 8) continue;
    text += concat(std::to_string(stack.samples), " ", stack.text.substr(0, 600), "\n");
  }
  for (const std::string& warning : tool::health_warnings(merged_)) text += warning + "\n";
  return text;
}

std::uint64_t count_of(const std::vector<ReasonCount>& counts, const std::string& reason) {
  const auto found = std::find_if(counts.begin(), counts.end(),
                                  [&](const ReasonCount& entry) { return entry.reason == reason; });
  return found == counts.end() ? 0 : found->count;
}

Stored read_stored(const std::string& path) {
  Stored stored;
  const auto files = tool::find_recordings({path});
  if (!files) return stored;
  for (const tool::RecordingPath& file : *files) {
    auto reader = RecordingReader::open(file.path);
    if (!reader) continue;
    reader->on_part([&](Part part) { stored.parts.push_back(std::move(part)); });
    while (auto batch = reader->next()) stored.batches.push_back(std::move(*batch));
    stored.damaged_bytes += reader->findings().damaged_bytes;
  }
  return stored;
}

Profile FakeBatch::profile() const {
  constexpr Nanos kPeriod = std::chrono::milliseconds{10};
  ProfileBuilder builder;
  Profile& profile = builder.profile();
  builder.set_kind(tool::kCpuKind);
  profile.period = kPeriod.count();
  profile.time = std::chrono::seconds{1'700'000'000 + start_second};
  profile.duration = std::chrono::seconds{10};

  Extension& extension = builder.extension();
  extension.boot_id = boot_id;
  extension.instance = instance;
  extension.sequence = sequence;
  extension.process = {"fake", 1, "/srv/fake", "0", {}};
  extension.health.sampler = "perf";
  extension.health.bpf = bpf;
  extension.health.kernel_sampled = true;
  const MappingId user = builder.mapping(
      {.limit = 100, .file = builder.string("/srv/fake"), .has_functions = true}, CodeKind::user);

  std::vector<std::pair<std::int64_t, std::uint32_t>> hits;
  for (const Entry& entry : entries) {
    std::vector<LocationId> stack;
    for (auto name = entry.frames.rbegin(); name != entry.frames.rend(); ++name) {
      MappingId mapping = user;
      if (name->starts_with("bpf:")) {
        mapping = builder.mapping(
            {.limit = 100, .file = builder.string("[bpf:filter id 7]"), .has_functions = true},
            CodeKind::bpf);
        extension.programs.resize(1);
        extension.programs[0].mapping = mapping;
        extension.programs[0].info.id = ProgramId{7};
        extension.programs[0].info.name = "filter";
      }
      const Line line{builder.function(*name, "", "")};
      stack.push_back(builder.location(mapping, 1, {&line, 1}, ""));
    }
    const std::uint32_t index = builder.sample(
        stack, {{builder.string("scope"), builder.string(entry.host ? "host" : "self")},
                {builder.string("thread_name"), builder.string("thread")}});
    profile.samples[index].values = {entry.samples, entry.samples * kPeriod.count()};
    for (std::int64_t hit = 0; hit < entry.samples; ++hit) {
      hits.emplace_back((2 * hit + 1) * 5'000'000 / entry.samples, index);
    }
    if (entry.host) continue;
    extension.health.samples += static_cast<std::uint64_t>(entry.samples);
    extension.health.sampled_cpu += entry.samples * kPeriod;
  }
  extension.health.process_user_cpu = extension.health.sampled_cpu;
  std::sort(hits.begin(), hits.end());
  std::int64_t previous = 0;
  for (const auto& [micros, index] : hits) {
    extension.times.samples.push_back(index);
    extension.times.gaps_micros.push_back(static_cast<std::uint64_t>(micros - previous));
    previous = micros;
  }
  return profile;
}

std::string FakeBatch::frame() const { return frame_of(profile()); }

std::string frame_of(const Profile& profile) {
  return *FrameWriter::create()->batch(encode(profile));
}

}  // namespace sideband::test
