#include "views/page/stack_data.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/elf/demangle.hpp"
#include "views/diff/comparison.hpp"
#include "views/headings.hpp"
#include "views/page/column.hpp"
#include "views/sorted_stacks.hpp"

namespace sideband::tool {

StackData::StackData(std::span<const MergedProfile* const> sides)
    : sides_{sides},
      frames_{sides.size() == 2 ? FrameTable::Match::same_kind : FrameTable::Match::same_module},
      scale_{measures_time(sides.front()->kind) ? 1.0 : 1024.0} {
  if (sides.size() == 2) frames_.compare(*sides[0], *sides[1]);
  for (const MergedProfile* merged : sides) stacks_.push_back(frames_.add(*merged));
  json_["scale"] = scale_;
  Json& frames = json_["frames"] = Json::array();
  for (const NamedFrame& frame : frames_.all())
    frames.push_back({printable(frame.name), printable(brief_name(frame.name)),
                      printable(frame.module), code_kind_name(frame.kind), frame.inlined});
  add_tree();
  add_weights();
  add_labels();
  add_bpf_lines();
  add_timeline(sides.front()->timeline);
}

/// Adds a frame that names a service or a process, and not a function.
std::uint32_t StackData::add_title(std::string_view name) {
  json_["frames"].push_back({printable(name), printable(name), "", "title", false});
  return static_cast<std::uint32_t>(json_["frames"].size() - 1);
}

std::vector<std::size_t> StackData::path_of(const std::vector<NamedFrame>& stack) const {
  const std::vector<NamedFrame>& all = frames_.all();
  std::vector<std::size_t> path{all.size()};
  for (const NamedFrame& frame : stack) {
    const auto found = std::ranges::find_if(all, [&](const NamedFrame& at) {
      return at.name == frame.name && at.module == frame.module;
    });
    if (found == all.end()) break;
    path.push_back(static_cast<std::size_t>(found - all.begin()));
  }
  return path;
}

/// Sorted stacks give the nodes in order, so the tree itself is never held in memory.
void StackData::add_tree() {
  const std::array roots{add_title(service_names(*sides_.back())), add_title("[host]")};
  SortedStacks stacks;
  for (const std::uint32_t root : roots) {
    stacks.add_frame(root);
    stacks.end_stack();
  }
  std::map<std::string_view, std::uint32_t> processes;
  std::vector<Row> unsorted;
  for (std::uint32_t side = 0; side < sides_.size(); ++side) {
    const Profile& profile = sides_[side]->profile;
    for (const Sample& sample : profile.samples) {
      unsorted.push_back({side, static_cast<std::uint32_t>(&sample - profile.samples.data())});
      const bool of_host = is_of_host(profile, sample);
      stacks.add_frame(of_host ? roots[1] : roots[0]);
      if (of_host) {
        const auto [process, is_new] =
            processes.try_emplace(profile.label(sample, key::kThreadName));
        if (is_new) process->second = add_title(process->first);
        stacks.add_frame(process->second);
      }
      const std::vector<std::uint32_t>& stack = stacks_[side].of(sample);
      for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) stacks.add_frame(*frame);
      stacks.end_stack();
    }
  }

  Column depths;
  Column frames;
  Column steps;
  std::span<const std::uint32_t> previous;
  std::size_t new_nodes = 0;
  for (const std::uint32_t index : stacks.order()) {
    const std::span<const std::uint32_t> stack = stacks.at(index);
    for (auto at = std::ranges::mismatch(stack, previous).in1; at != stack.end();
         ++at, ++new_nodes) {
      depths.add(static_cast<std::uint64_t>(at - stack.begin()));
      frames.add(*at);
    }
    previous = stack;
    if (index < roots.size()) continue;
    rows_.push_back(unsorted[index - roots.size()]);
    steps.add(std::exchange(new_nodes, 0));
  }
  json_["nodes"] = {{"depth", depths.text()}, {"frame", frames.text()}};
  json_["rows"]["step"] = steps.text();
}

void StackData::add_weights() {
  Column weights;
  Column sides;
  Column deviations;
  for (const Row& row : rows_) {
    weights.add(static_cast<std::uint64_t>(sample_of(row).values.back()));
    if (sides_.size() == 1) continue;
    sides.add(row.side);
    deviations.add_rounded(std::sqrt(variance_of(side_of(row), row.sample)) * scale_);
  }
  json_["rows"].update(
      {{"weight", weights.text()}, {"side", sides.text()}, {"deviation", deviations.text()}});
}

void StackData::add_labels() {
  std::map<std::pair<std::string_view, std::string>, std::size_t> labels;
  std::map<std::vector<std::size_t>, std::size_t> sets;
  Json label_rows = Json::array();
  Json set_rows = Json::array();
  Column column;
  for (const Row& row : rows_) {
    const Profile& profile = side_of(row).profile;
    std::vector<std::size_t> set;
    for (const SampleLabel& label : sample_of(row).labels) {
      const auto [entry, is_new] =
          labels.try_emplace({profile.at(label.key), label_text(profile, label)}, labels.size());
      if (is_new)
        label_rows.push_back(
            Json::array({printable(entry->first.first), printable(entry->first.second)}));
      set.push_back(entry->second);
    }
    const auto [entry, is_new] = sets.try_emplace(set, sets.size());
    if (is_new) set_rows.push_back(set);
    column.add(entry->second);
  }
  json_["labels"] = std::move(label_rows);
  json_["labelSets"] = std::move(set_rows);
  json_["rows"]["labelSet"] = column.text();
}

/// A comparison knows programs by name, and a single profile by their place in its list.
void StackData::add_bpf_lines() {
  std::map<Json, std::size_t> known;
  Json lines = Json::array();
  Column numbers;
  Column weights;
  Column deviations;
  for (const Row& row : rows_) {
    const MergedProfile& merged = side_of(row);
    const BpfFrame frame =
        is_cpu(merged.kind.id) ? innermost_bpf_frame(merged, sample_of(row)) : BpfFrame{};
    const Amount amount = frame.program != nullptr ? merged.for_programs[row.sample] : Amount{};
    weights.add(static_cast<std::uint64_t>(amount.weight));
    deviations.add_rounded(static_cast<double>(amount.weight) /
                           std::sqrt(std::max<std::int64_t>(amount.samples, 1)));
    if (frame.program == nullptr) {
      numbers.add(0);
      continue;
    }
    const Line& line = merged.profile.at(frame.location).lines.front();
    const Function& function = merged.profile.at(line.function);
    const std::string program = sides_.size() == 2
                                    ? printable(frame.program->info.name)
                                    : std::to_string(frame.program - merged.programs.all().data());
    const auto [entry, is_new] = known.try_emplace(
        Json{{"program", program},
             {"name", printable(merged.profile.at(function.name))},
             {"place", printable(line_label(merged.profile.at(function.file), line.line))}},
        known.size() + 1);
    if (is_new) lines.push_back(entry->first);
    numbers.add(entry->second);
  }
  json_["bpfLines"] = std::move(lines);
  const auto text = [&](const Column& column) { return known.empty() ? "" : column.text(); };
  json_["rows"].update({{"bpfLine", text(numbers)},
                        {"bpfWeight", text(weights)},
                        {"bpfDeviation", text(deviations)}});
}

void StackData::add_timeline(const Timeline& timeline) {
  json_["timeline"] = nullptr;
  if (timeline.cells().empty() || sides_.front()->profile.duration == Nanos{}) return;
  std::vector<std::uint32_t> row_of(rows_.size());
  for (std::uint32_t row = 0; row < rows_.size(); ++row) row_of[rows_[row].sample] = row;
  const std::int64_t first = timeline.first_step();
  Column rows;
  Column steps;
  Column weights;
  for (const Timeline::Cell& cell : timeline.cells()) {
    rows.add(row_of[cell.sample]);
    steps.add(static_cast<std::uint64_t>(cell.step - first));
    weights.add_rounded(cell.weight * scale_);
  }
  const timespec start = to_timespec(timeline.origin() + first * timeline.step_length());
  json_["timeline"] = {
      {"startSeconds", start.tv_sec},
      {"startNanos", start.tv_nsec},
      {"stepSeconds", std::chrono::duration<double>{timeline.step_length()}.count()},
      {"steps", timeline.last_step() - first + 1},
      {"row", rows.text()},
      {"step", steps.text()},
      {"weight", weights.text()}};
}

}  // namespace sideband::tool
