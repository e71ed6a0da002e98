#include "views/page/stack_data.hpp"

#include <chrono>
#include <cmath>
#include <map>

#include "sideband/detail/elf/demangle.hpp"
#include "views/diff/comparison.hpp"
#include "views/headings.hpp"

namespace sideband::tool {
namespace {

class StackData {
 public:
  explicit StackData(std::span<const MergedProfile* const> sides) {
    std::vector<FrameStacks> stacks;
    for (const MergedProfile* merged : sides) stacks.push_back(frames_.add(*merged));
    for (const NamedFrame& frame : frames_.all()) {
      frame_rows_.push_back({printable(frame.name), printable(brief_name(frame.name)),
                             printable(frame.module), code_kind_name(frame.kind), frame.inlined});
    }
    node(kNoParent, add_title(service_names(*sides.back())));
    node(kNoParent, add_title("[host]"));
    for (std::size_t side = 0; side < sides.size(); ++side) {
      const Profile& profile = sides[side]->profile;
      for (std::size_t index = 0; index < profile.samples.size(); ++index) {
        const Sample& sample = profile.samples[index];
        add_sample(profile, sample, stacks[side].of(sample));
        if (sides.size() > 1) variances_.push_back(variance_of(*sides[side], index));
      }
    }
  }

  [[nodiscard]] Json json() const {
    return {{"frames", frame_rows_},
            {"nodes", {{"parent", parents_}, {"frame", node_frames_}}},
            {"labels", label_rows_},
            {"labelSets", label_sets_},
            {"samples",
             {{"node", sample_nodes_},
              {"labelSet", sample_sets_},
              {"weight", weights_},
              {"variance", variances_}}}};
  }

 private:
  static constexpr std::int32_t kNoParent = -1;

  /// Adds a frame that names a service or a process, and not a function.
  std::uint32_t add_title(std::string_view name) {
    frame_rows_.push_back({printable(name), printable(name), "", "title", false});
    return static_cast<std::uint32_t>(frame_rows_.size() - 1);
  }

  std::int32_t node(std::int32_t parent, std::uint32_t frame) {
    const auto found = nodes_.intern(
        mix(mix(0, static_cast<std::uint32_t>(parent)), frame),
        [&](std::uint32_t at) { return parents_[at] == parent && node_frames_[at] == frame; });
    if (found.is_new) {
      parents_.push_back(parent);
      node_frames_.push_back(frame);
    }
    return static_cast<std::int32_t>(found.index);
  }

  void add_sample(const Profile& profile, const Sample& sample,
                  const std::vector<std::uint32_t>& stack) {
    std::int32_t at = 0;
    if (is_of_host(profile, sample)) {
      const auto [process, is_new] =
          processes_.try_emplace(profile.label(sample, key::kThreadName));
      if (is_new) process->second = add_title(process->first);
      at = node(1, process->second);
    }
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) at = node(at, *frame);
    sample_nodes_.push_back(at);
    sample_sets_.push_back(label_set(profile, sample));
    weights_.push_back(sample.values.back());
  }

  std::size_t label_set(const Profile& profile, const Sample& sample) {
    std::vector<std::size_t> set;
    for (const SampleLabel& label : sample.labels) {
      const std::string& name = profile.at(label.key);
      const auto [entry, is_new] =
          labels_.try_emplace({name, label_text(profile, label)}, labels_.size());
      if (is_new) {
        label_rows_.push_back(Json::array(
            {name == kServiceLabel ? "service" : printable(name), printable(entry->first.second)}));
      }
      set.push_back(entry->second);
    }
    const auto [entry, is_new] = set_indexes_.try_emplace(set, label_sets_.size());
    if (is_new) label_sets_.push_back(std::move(set));
    return entry->second;
  }

  FrameTable frames_{FrameTable::Match::same_kind};
  Json frame_rows_ = Json::array();
  std::map<std::string_view, std::uint32_t> processes_;  ///< Their frames.

  IndexTable nodes_;
  std::vector<std::int32_t> parents_;
  std::vector<std::uint32_t> node_frames_;

  std::map<std::pair<std::string_view, std::string>, std::size_t> labels_;
  Json label_rows_ = Json::array();
  std::map<std::vector<std::size_t>, std::size_t> set_indexes_;
  std::vector<std::vector<std::size_t>> label_sets_;

  std::vector<std::int32_t> sample_nodes_;
  std::vector<std::size_t> sample_sets_;
  std::vector<std::int64_t> weights_;
  std::vector<double> variances_;
};

}  // namespace

Json stack_data(std::span<const MergedProfile* const> sides) { return StackData{sides}.json(); }

Json timeline_data(const Timeline& timeline) {
  using Seconds = std::chrono::duration<double>;
  if (timeline.cells().empty()) return {};
  const std::int64_t first = timeline.first_step();
  std::vector<std::uint32_t> samples;
  std::vector<std::int64_t> steps;
  Json weights = Json::array();
  for (const Timeline::Cell& cell : timeline.cells()) {
    samples.push_back(cell.sample);
    steps.push_back(cell.step - first);
    // Rounding makes the page smaller, but would lose small weights, such as a fraction of a hit.
    weights.push_back(cell.weight < 1000 ? Json(cell.weight) : Json(std::llround(cell.weight)));
  }
  const Seconds length = timeline.step_length();
  return {{"start", (Seconds{timeline.origin()} + static_cast<double>(first) * length).count()},
          {"stepSeconds", length.count()},
          {"steps", timeline.last_step() - first + 1},
          {"sample", samples},
          {"step", steps},
          {"weight", std::move(weights)}};
}

}  // namespace sideband::tool
