// many_stacks: writes a recording of 500,000 distinct stacks of 12 frames to standard output. They
// have 10,000 functions, 20 routes and 8 threads, over 500 seconds.

#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/profile_builder.hpp"

namespace sideband::detail {
namespace {

constexpr std::uint32_t kBatches = 50;
constexpr std::uint32_t kStacksEach = 10'000;

/// Each number leads another way through the first six levels.
std::vector<LocationId> add_stack(ProfileBuilder& builder, std::uint32_t number) {
  const MappingId mapping =
      builder.mapping({.limit = 1U << 20U, .file = builder.string("/srv/shop")}, CodeKind::user);
  std::minstd_rand random{number + 1};
  random.discard(2);
  std::vector<LocationId> stack(12);
  for (std::size_t level = 0; level < stack.size(); ++level, number /= 10) {
    const std::uint64_t function = level < 6 ? 10 * level + number % 10 : random() % 10'000;
    const std::string name = concat("shop::Level<int>::step_", std::to_string(function), "(int)");
    stack[stack.size() - 1 - level] = builder.location(
        mapping, function, std::vector<Line>{{builder.function(name, "", ""), 0}}, "");
  }
  return stack;
}

Profile make_batch(std::uint32_t sequence) {
  ProfileBuilder builder;
  builder.set_kind(*find_kind(BatchKind::cpu));
  Profile& profile = builder.profile();
  profile.period = 1'000'000;
  profile.duration = std::chrono::seconds{10};
  profile.time = std::chrono::seconds{1'700'000'000 + 10 * sequence};
  Extension& extension = builder.extension();
  extension.instance = extension.process.service = "shop";
  extension.sequence = sequence;
  extension.health.samples = kStacksEach;
  for (std::uint32_t index = 0; index < kStacksEach; ++index) {
    const std::vector<SampleLabel> labels{
        {builder.string("scope"), builder.string("self")},
        {builder.string("thread_name"), builder.string(std::to_string(index % 8))},
        {builder.string("route"), builder.string(concat("/", std::to_string(index / 8 % 20)))}};
    const std::uint32_t sample =
        builder.sample(add_stack(builder, sequence * kStacksEach + index), labels);
    profile.samples[sample].values = {1, profile.period};
    extension.times.samples.push_back(sample);
    extension.times.gaps_micros.push_back(999);
  }
  return std::move(profile);
}

}  // namespace
}  // namespace sideband::detail

int main() {
  namespace detail = sideband::detail;
  auto frames = detail::FrameWriter::create();
  for (std::uint32_t sequence = 0; frames && sequence < detail::kBatches; ++sequence) {
    const auto frame = frames->batch(detail::encode(detail::make_batch(sequence)));
    if (!frame || std::fwrite(frame->data(), frame->size(), 1, stdout) != 1) return 1;
  }
}
