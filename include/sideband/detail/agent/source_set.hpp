#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/agent/call_hooks.hpp"
#include "sideband/detail/agent/plan.hpp"

namespace sideband::detail {

/// The open sources, which follow the settings that the tree asks for. For the capture thread.
class SourceSet {
 public:
  /// The plan outlives it.
  SourceSet(CaptureContext& context, const Plan& plan) : context_{&context}, plan_{&plan} {
    if (shared_ != nullptr) context.settings = wanted_ = shared_->wanted();
    for (const SourceFactory& factory : plan.sources) rows_.push_back({&factory});
  }

  [[nodiscard]] const Sources& all() const noexcept { return sources_; }

  /// Those that stay as long as this object.
  [[nodiscard]] std::vector<Source*> lasting() const {
    std::vector<Source*> found;
    for (const Row& row : rows_) {
      if (row.source != nullptr && row.factory->is_wanted == nullptr) found.push_back(row.source);
    }
    return found;
  }

  /// How many descriptors to set aside for each CPU.
  [[nodiscard]] std::size_t descriptors_per_cpu() const {
    std::size_t sum = 0;
    for (const Row& row : rows_) sum += is_wanted(row) ? row.factory->descriptors_per_cpu : 0;
    return sum;
  }

  Result<void> open() {
    if (shared_ != nullptr) follow_with_hooks();
    for (Row& row : rows_) {
      if (auto opened = is_wanted(row) ? open(row) : Result<void>{}; !opened) return opened;
    }
    publish();
    return {};
  }

  /// When a change for a limited time ends.
  [[nodiscard]] Instant due() const noexcept {
    return shared_ != nullptr ? shared_->next_end().value_or(Instant::max()) : Instant::max();
  }

  /// Whether other settings are wanted. The batch must then end, and `apply_change` follow.
  bool prepare_change() {
    if (shared_ == nullptr) return false;
    wanted_ = shared_->wanted();
    if (wanted_ == context_->settings) return false;
    context_->last_note.clear();
    context_->settings.hz = wanted_.hz;
    return true;
  }

  void apply_change() {
    const LiveSettings before = std::exchange(context_->settings, wanted_);
    context_->settings.hz = before.hz;
    if (!plan_->seccomp.is_unchanged()) {
      context_->settings = before;
      context_->note("the settings stay as they were: a seccomp filter has been added");
      return publish();
    }
    follow_with_hooks();
    for (Row& row : rows_) {
      if (row.factory->is_wanted == nullptr || is_wanted(row) == (row.source != nullptr)) continue;
      if (row.source != nullptr) {
        close(row);
      } else if (const auto opened = open(row); !opened) {
        context_->note(opened.error().message);
      } else if (row.source != nullptr) {
        row.source->start();
      }
    }
    publish();
    context_->control.log().write(LogLevel::info, "the settings have changed");
  }

 private:
  struct Row {
    const SourceFactory* factory;
    Source* source = nullptr;
    std::vector<const BatchBuilder*> batches = {};  ///< Those that it added when it was opened.
    std::size_t events = 0;                         ///< Likewise.
  };

  [[nodiscard]] bool is_wanted(const Row& row) const {
    return row.factory->is_wanted == nullptr || row.factory->is_wanted(context_->settings);
  }

  void follow_with_hooks() {
    for (const std::string& note : change_call_hooks(context_->settings)) context_->note(note);
    context_->settings.heap = AllocationSampler::mean();
    context_->settings.locks = ContentionSampler::is_started();
  }

  Result<void> open(Row& row) {
    std::vector<const BatchBuilder*> earlier;
    for (const BatchBuilder& batch : context_->batches()) earlier.push_back(&batch);
    const std::size_t events = context_->descriptors.events();
    auto source = row.factory->open(*context_);
    if (!source || !*source) return source ? Result<void>{} : source.error();
    const auto before =
        std::count_if(rows_.data(), &row, [](const Row& one) { return one.source != nullptr; });
    row.source = sources_.insert(sources_.begin() + before, std::move(*source))->get();
    row.events = context_->descriptors.events() - events;
    for (const BatchBuilder& batch : context_->batches()) {
      if (std::count(earlier.begin(), earlier.end(), &batch) == 0) row.batches.push_back(&batch);
    }
    return {};
  }

  void close(Row& row) {
    std::erase_if(sources_, [&](const auto& source) { return source.get() == row.source; });
    for (const BatchBuilder* const batch : row.batches) context_->remove_batch(batch);
    context_->descriptors.remove_events(row.events);
    row = {row.factory};
  }

  /// Tells the tree what holds. Its processes' standby threads then set their hooks and timers.
  void publish() {
    LiveSettings& settings = context_->settings;
    const auto& batches = context_->batches();
    settings.off_cpu = std::any_of(batches.begin(), batches.end(), [](const BatchBuilder& batch) {
      return batch.kind().id == BatchKind::off_cpu;
    });
    context_->control.set_settings(settings);
    if (shared_ == nullptr) return;
    shared_->set_failure(context_->last_note);
    shared_->set_applied(settings, wanted_);
    futex_wake(context_->target.options.tree->header().seat);
  }

  static SharedSettings* settings_of(const TreeMemory* tree) noexcept {
    return tree != nullptr && tree->may_change() ? &tree->header().settings : nullptr;
  }

  CaptureContext* context_;
  const Plan* plan_;
  SharedSettings* shared_ = settings_of(context_->target.options.tree);
  LiveSettings wanted_;
  std::vector<Row> rows_;
  Sources sources_;
};

}  // namespace sideband::detail
