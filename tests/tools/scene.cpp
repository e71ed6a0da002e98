#include "tools/scene.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::test {
namespace {

LocationId add_scene_location(ProfileBuilder& builder, const Scene& scene,
                              const std::vector<Line>& lines, CodeKind kind) {
  const std::map<CodeKind, std::string> files{
      {CodeKind::user, "/srv/" + scene.service},
      {CodeKind::kernel, "[kernel.kallsyms]"},
      {CodeKind::bpf, concat("[bpf:filter id ", std::to_string(scene.program_id), "]")}};
  const MappingId mapping =
      builder.mapping({.limit = 100, .file = builder.string(files.at(kind))}, kind);
  if (kind == CodeKind::bpf) {
    builder.extension().programs.resize(1);
    ProgramRecord& program = builder.extension().programs.front();
    program.mapping = mapping;
    program.info.id = ProgramId{scene.program_id};
    program.info.name = "filter";
    program.info.type_name = scene.program_type;
    program.loader = {42, kHostile, "/sbin/loader"};
  }
  return builder.location(mapping, 1, lines, "");
}

std::vector<LocationId> add_scene_stack(ProfileBuilder& builder, const Scene& scene,
                                        const std::vector<std::string>& frames) {
  std::vector<LocationId> stack;
  std::vector<Line> lines;
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    std::string_view rest = *frame;
    const bool inlined = rest.starts_with('+');
    CodeKind kind = rest.starts_with("bpf:") ? CodeKind::bpf : CodeKind::user;
    if (rest.starts_with("k:")) kind = CodeKind::kernel;
    if (inlined || kind == CodeKind::kernel) rest.remove_prefix(inlined ? 1 : 2);
    const std::string_view name = take_until(rest, '@');
    const auto line = static_cast<std::int64_t>(parse_unsigned(rest).value_or(0));
    lines.push_back({builder.function(name, "", line == 0 ? "" : "/src/shop.c"), line});
    if (!inlined)
      stack.push_back(add_scene_location(builder, scene, std::exchange(lines, {}), kind));
  }
  return stack;
}

void describe_scene(ProfileBuilder& builder, const Scene& scene) {
  Profile& profile = builder.profile();
  builder.set_kind(scene.kind);
  if (scene.kind.periodic) profile.period = scene.period_millis * 1'000'000;
  profile.period_type = profile.sample_types.back();
  profile.time = std::chrono::seconds{1'700'000'000 + scene.start_second};
  profile.duration = std::chrono::seconds{10};

  Extension& extension = builder.extension();

  extension.probes = scene.probes;
  extension.memory = scene.memory;
  extension.health.rate_asked = scene.rate_asked;
  extension.boot_id = "boot";
  extension.instance = std::to_string(scene.pid);
  extension.sequence = scene.sequence;
  extension.host.hostname = "box";
  extension.process = {scene.service, scene.pid, "/srv/" + scene.service, "0", {}};
  extension.health.sampler = "perf";
  extension.health.bpf = scene.bpf;
  extension.health.arrangement = scene.arrangement;
  extension.health.kernel_sampled = true;
}

}  // namespace

Profile Scene::profile() const {
  ProfileBuilder builder;
  describe_scene(builder, *this);
  std::vector<std::tuple<std::int64_t, std::uint32_t, std::int64_t>> hits;
  for (const Entry& entry : entries) {
    std::map<std::string, std::string> texts = entry.labels;
    texts.insert({{"scope", "self"}, {"thread_name", "worker"}});
    std::vector<SampleLabel> labels{{builder.string("thread_id"), {}, pid + 100}};
    for (const auto& [name, text] : texts)
      labels.push_back({builder.string(name), builder.string(text)});
    const std::uint32_t index =
        builder.sample(add_scene_stack(builder, *this, entry.frames), labels);
    std::vector<std::int64_t>& values = builder.profile().samples[index].values;
    values.front() += entry.counted ? entry.count * entry.waits_each : 0;
    if (kind.value)
      values.back() +=
          entry.count * (tool::measures_bytes(kind) ? entry.bytes : entry.millis * 1'000'000);
    builder.extension().health.samples += static_cast<std::uint64_t>(entry.count);
    const double gap = (entry.until - entry.from) / static_cast<double>(entry.count);
    for (std::int64_t hit = 1; hit <= entry.count; ++hit) {
      // A range that ends at a sample's time does not hold it, but holds all of a wait.
      const std::int64_t early = kind.stores_durations ? 0 : 1;
      const double second = entry.from + gap * static_cast<double>(hit);
      hits.emplace_back(std::llround(1e6 * second) - early, index, entry.millis * 1000);
    }
  }
  std::sort(hits.begin(), hits.end());
  SampleTimes& times = builder.extension().times;
  std::int64_t previous = 0;
  for (const auto& [micros, index, wait] : hits) {
    times.samples.push_back(index);
    times.gaps_micros.push_back(
        static_cast<std::uint64_t>(micros - std::exchange(previous, micros)));
    if (kind.stores_durations) times.waits_micros.push_back(static_cast<std::uint64_t>(wait));
  }
  return std::move(builder.profile());
}

std::string SceneTest::record(const std::vector<Scene>& scenes, const std::string& name) {
  std::string bytes;
  for (const Scene& scene : scenes) bytes += frame_of(scene.profile());
  write_whole(scratch_ / name, bytes);
  return scratch_ / name;
}

std::string SceneTest::output_of(const Arguments& arguments) {
  const Outcome outcome = run_tool(arguments);
  EXPECT_EQ(outcome.status, 0) << PrintToString(arguments) << outcome.err;
  return outcome.out;
}

nlohmann::json SceneTest::json_of(Arguments arguments) {
  arguments.emplace_back("--json");
  return nlohmann::json::parse(output_of(arguments));
}

}  // namespace sideband::test
