#include "views/page/stack_data.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <map>

#include "sideband/detail/elf/demangle.hpp"
#include "views/diff/comparison.hpp"
#include "views/headings.hpp"
#include "views/sorted_stacks.hpp"

namespace sideband::tool {
namespace {

/// Writes `"name":[...]` and then `end`, with `convert(row)` for each row.
template <class Rows, class Convert = std::identity>
void write_array(const Write& write, Bytes name, const Rows& rows, Bytes end,
                 Convert convert = {}) {
  write(concat("\"", name, "\":["));
  for (const auto& row : rows) {
    if (&row != rows.data()) write(",");
    write(Json(convert(row)).dump());
  }
  write(concat("]", end));
}

class StackData {
 public:
  explicit StackData(std::span<const MergedProfile* const> sides) {
    if (sides.size() == 2) frames_.compare(*sides[0], *sides[1]);
    std::vector<FrameStacks> stacks;
    for (const MergedProfile* merged : sides) stacks.push_back(frames_.add(*merged));
    for (const NamedFrame& frame : frames_.all()) {
      frame_rows_.push_back({printable(frame.name), printable(brief_name(frame.name)),
                             printable(frame.module), code_kind_name(frame.kind), frame.inlined});
    }
    roots_ = {add_title(service_names(*sides.back())), add_title("[host]")};
    for (std::size_t side = 0; side < sides.size(); ++side) {
      const Profile& profile = sides[side]->profile;
      for (std::size_t index = 0; index < profile.samples.size(); ++index) {
        const Sample& sample = profile.samples[index];
        add_sample(profile, sample, stacks[side].of(sample));
        if (sides.size() > 1) variances_.push_back(variance_of(*sides[side], index));
      }
    }
  }

  /// The tree may have millions of nodes, so it is never held in memory.
  void write_to(const Write& write) const {
    write_members({{"frames", frame_rows_}, {"labels", label_rows_}, {"labelSets", label_sets_}},
                  write);
    const std::vector<std::uint32_t> order = stacks_.order();
    write(R"(,"nodes":{"parent":[-1,-1)");
    const std::vector<std::uint32_t> leaves =
        walk_tree(order, [&](std::uint32_t parent, std::uint32_t /*frame*/) {
          write("," + std::to_string(parent));
        });
    write(concat(R"(],"frame":[)", std::to_string(roots_[0]), ",", std::to_string(roots_[1])));
    walk_tree(order, [&](std::uint32_t /*parent*/, std::uint32_t frame) {
      write("," + std::to_string(frame));
    });
    write(R"(]},"samples":{)");
    write_array(write, "node", leaves, ",");
    write_array(write, "labelSet", sample_sets_, ",");
    write_array(write, "weight", weights_, ",");
    write_array(write, "variance", variances_, "},");
  }

 private:
  /// Adds a frame that names a service or a process, and not a function.
  std::uint32_t add_title(std::string_view name) {
    frame_rows_.push_back({printable(name), printable(name), "", "title", false});
    return static_cast<std::uint32_t>(frame_rows_.size() - 1);
  }

  /// Calls `visit(parent, frame)` for each node below the roots, parents first. Returns each
  /// sample's node.
  template <class Visit>
  std::vector<std::uint32_t> walk_tree(const std::vector<std::uint32_t>& order, Visit visit) const {
    std::vector<std::uint32_t> leaves(order.size());
    std::vector<std::uint32_t> path;
    std::span<const std::uint32_t> previous;
    std::uint32_t next_node = 2;
    for (const std::uint32_t sample : order) {
      const std::span<const std::uint32_t> stack = stacks_.at(sample);
      path.resize(
          static_cast<std::size_t>(std::ranges::mismatch(stack, previous).in1 - stack.begin()));
      if (path.empty()) path.push_back(stack.front());
      while (path.size() < stack.size()) {
        visit(path.back(), stack[path.size()]);
        path.push_back(next_node++);
      }
      leaves[sample] = path.back();
      previous = stack;
    }
    return leaves;
  }

  void add_sample(const Profile& profile, const Sample& sample,
                  const std::vector<std::uint32_t>& stack) {
    const bool of_host = is_of_host(profile, sample);
    stacks_.add_frame(of_host ? 1 : 0);
    if (of_host) {
      const auto [process, is_new] =
          processes_.try_emplace(profile.label(sample, key::kThreadName));
      if (is_new) process->second = add_title(process->first);
      stacks_.add_frame(process->second);
    }
    for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) stacks_.add_frame(*frame);
    stacks_.end_stack();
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

  std::array<std::uint32_t, 2> roots_{};  ///< The frames of nodes 0 and 1.
  SortedStacks stacks_;                   ///< Each sample's root node, and then its frames.

  std::map<std::pair<std::string_view, std::string>, std::size_t> labels_;
  Json label_rows_ = Json::array();
  std::map<std::vector<std::size_t>, std::size_t> set_indexes_;
  std::vector<std::vector<std::size_t>> label_sets_;

  std::vector<std::size_t> sample_sets_;
  std::vector<std::int64_t> weights_;
  std::vector<double> variances_;
};

}  // namespace

void write_members(const Json& object, const Write& write) {
  const std::string text = object.dump(-1, ' ', true, Json::error_handler_t::replace);
  Bytes rest = Bytes{text}.substr(1, text.size() - 2);
  for (std::size_t at = 0; (at = rest.find('<')) != Bytes::npos; rest.remove_prefix(at + 1)) {
    write(rest.substr(0, at));
    write("\\u003c");
  }
  write(rest);
}

void write_stack_data(std::span<const MergedProfile* const> sides, const Write& write) {
  StackData{sides}.write_to(write);
}

void write_timeline(const Timeline& timeline, const Write& write) {
  using Seconds = std::chrono::duration<double>;
  using Cell = Timeline::Cell;
  if (timeline.cells().empty()) return;
  const std::int64_t first = timeline.first_step();
  const Seconds length = timeline.step_length();
  write(R"("timeline":{)");
  write_array(write, "sample", timeline.cells(), ",", [](const Cell& at) { return at.sample; });
  write_array(write, "step", timeline.cells(), ",",
              [&](const Cell& at) { return at.step - first; });
  // Rounding makes the page smaller, but would lose small weights, such as a fraction of a hit.
  write_array(write, "weight", timeline.cells(), ",", [](const Cell& at) {
    return at.weight < 1000 ? Json(at.weight) : Json(std::llround(at.weight));
  });
  write_members(
      {{"start", (Seconds{timeline.origin()} + static_cast<double>(first) * length).count()},
       {"stepSeconds", length.count()},
       {"steps", timeline.last_step() - first + 1}},
      write);
  write("},");
}

}  // namespace sideband::tool
