#include "views/diff/comparison.hpp"
#include "sideband/detail/symbols/frame.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

namespace sideband::tool {
namespace {

/// The variance of a weight whose samples are independent and weigh the same.
double sampling_variance(const Amount& amount) noexcept {
  const auto weight = static_cast<double>(amount.weight);
  return weight * weight / static_cast<double>(std::max<std::int64_t>(amount.samples, 1));
}

struct Estimate {
  Amount amount;
  double variance = 0;
  std::size_t last_sample = SIZE_MAX;  ///< So that recursion counts once.

  void add(std::size_t sample, const Amount& more) { add(sample, more, sampling_variance(more)); }

  void add(std::size_t sample, const Amount& more, double its_variance) {
    if (std::exchange(last_sample, sample) == sample) return;
    amount += more;
    variance += its_variance;
  }

  [[nodiscard]] double weight() const { return static_cast<double>(amount.weight); }
};

using Estimates = std::array<Estimate, 2>;

class ProfileComparer {
 public:
  explicit ProfileComparer(Comparison comparison) : result_{std::move(comparison)} {}

  Comparison run() && {
    frames_.compare(*result_.sides[0], *result_.sides[1]);
    add_side(0);
    add_side(1);
    result_.totals = {in_scope_[0].amount, in_scope_[1].amount};
    collect_rows();
    return std::move(result_);
  }

 private:
  using Place = std::tuple<std::string, std::string, std::int64_t>;

  void add_side(std::size_t side) {
    const MergedProfile& merged = *result_.sides[side];
    FrameStacks stacks = frames_.add(merged);
    self_.resize(frames_.all().size());
    total_.resize(frames_.all().size());
    std::map<LocationId, StringId> texts;
    for (const SourceText& source : merged.profile.extension->source_texts)
      texts[source.location] = source.text;
    for (std::size_t index = 0; index < merged.profile.samples.size(); ++index) {
      const Sample& sample = merged.profile.samples[index];
      const BpfFrame bpf = innermost_bpf_frame(merged, sample);
      const Amount amount = amount_of(sample);
      everything_[side].add(index, bpf.program != nullptr ? merged.for_programs[index] : amount);
      if (bpf.program != nullptr && is_cpu(merged.kind.id))
        add_bpf(side, index, bpf, merged.profile.at(texts[bpf.location]));
      if (scope_of(merged.profile, sample) != result_.scope) continue;
      const double variance = variance_of(merged, index);
      in_scope_[side].add(index, amount, variance);
      const std::vector<std::uint32_t>& stack = stacks.of(sample);
      if (!stack.empty())
        self_[frames_.self_of(stack, merged.kind)][side].add(index, amount, variance);
      for (const std::uint32_t frame : stack) total_[frame][side].add(index, amount, variance);
    }
  }

  void add_bpf(std::size_t side, std::size_t index, const BpfFrame& frame, std::string_view text) {
    const Profile& profile = result_.sides[side]->profile;
    const Amount& amount = result_.sides[side]->for_programs[index];
    if (amount.empty()) return;
    const Line& line = profile.at(frame.location).lines.front();
    const Function& function = profile.at(line.function);
    // Builds in different folders record different paths.
    const Place place{profile.at(function.name), base_name(profile.at(function.file)), line.line};
    programs_[frame.program->info.name][side].add(index, amount);
    lines_[place][side].add(index, amount);
    if (!text.empty()) texts_[place] = trim(text);
  }

  /// The normalized value, and its variance.
  [[nodiscard]] std::pair<double, double> normalized(const Estimate& part, const Estimate& whole,
                                                     std::size_t side) const {
    if (result_.normalize == Normalize::none) return {part.weight(), part.variance};
    const bool share = result_.normalize == Normalize::share;
    const std::chrono::duration<double> seconds = result_.sides[side]->profile.duration;
    const double base = share ? whole.weight() : seconds.count();
    if (base <= 0) return {0, 0};
    const double value = part.weight() / base;
    if (!share) return {value, part.variance / (base * base)};
    // The total includes the part, so they vary together: a share of 100% has no error.
    const double rest = std::max(whole.variance - part.variance, 0.0);
    return {value,
            (part.variance * (1 - value) * (1 - value) + rest * value * value) / (base * base)};
  }

  [[nodiscard]] Change change(const Estimates& parts, const Estimates& wholes) const {
    const auto [before, before_variance] = normalized(parts[0], wholes[0], 0);
    const auto [after, after_variance] = normalized(parts[1], wholes[1], 1);
    return {{parts[0].amount, parts[1].amount},
            before,
            after,
            std::sqrt(before_variance + after_variance)};
  }

  void collect_rows() {
    for (std::size_t frame = 0; frame < total_.size(); ++frame) {
      if (total_[frame][0].amount.empty() && total_[frame][1].amount.empty()) continue;
      if (frames_.all()[frame].name == kTruncatedName) continue;
      result_.functions.push_back({frames_.all()[frame], change(self_[frame], in_scope_),
                                   change(total_[frame], in_scope_)});
    }
    for (const auto& [name, sums] : programs_)
      result_.programs.push_back({name, change(sums, everything_)});
    for (const auto& [place, sums] : lines_) {
      const auto& [function, file, line] = place;
      result_.lines.push_back({function, file, line, texts_[place], change(sums, everything_)});
    }
    const auto size = [](const Change& at) {
      return std::pair{!at.within_noise(), std::abs(at.difference())};
    };
    const auto total_size = [&](const auto& row) { return size(row.total); };
    sort_rows(result_.functions, [](const FunctionChange& row) { return row.function.own_code; });
    sort_rows(result_.functions, total_size);
    result_.by_total = result_.functions;
    sort_rows(result_.functions, [&](const FunctionChange& row) { return size(row.self); });
    sort_rows(result_.programs, total_size);
    sort_rows(result_.lines, total_size);
  }

  Comparison result_;
  FrameTable frames_{FrameTable::Match::same_kind};
  Estimates in_scope_;
  Estimates everything_;
  std::vector<Estimates> self_;  ///< By frame, as is `total_`.
  std::vector<Estimates> total_;
  std::map<std::string, Estimates> programs_;
  std::map<Place, Estimates> lines_;
  std::map<Place, std::string> texts_;
};

}  // namespace

double variance_of(const MergedProfile& merged, std::size_t sample) noexcept {
  if (!merged.variances.empty()) return merged.variances[sample];
  // One allocation is sampled in each period of bytes.
  if (measures_bytes(merged.kind) && merged.profile.period > 0)
    return static_cast<double>(merged.profile.samples[sample].values.back()) *
           static_cast<double>(merged.profile.period);
  return sampling_variance(amount_of(merged.profile.samples[sample]));
}

bool Change::within_noise() const noexcept {
  return difference() == 0 || std::abs(difference()) < 3 * error;
}

Comparison compare(const MergedProfile& before, const MergedProfile& after, Normalize normalize,
                   Scope scope) {
  return ProfileComparer{{{&before, &after}, normalize, scope, {}, {}, {}, {}, {}}}.run();
}

}  // namespace sideband::tool
