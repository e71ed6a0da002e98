#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/capture/call_reader.hpp"
#include "sideband/detail/capture/source.hpp"
#include "sideband/detail/sources/locks/contention_sampler.hpp"
#include "sideband/detail/symbols/variable_names.hpp"

namespace sideband::detail {

/// Records the waits for locks, at the stacks of the waiters and of the holders.
class LockSource final : public Source {
 public:
  static Result<std::unique_ptr<Source>> open(CaptureContext& context) {
    if (const std::string cause = CallReader::why_not(context.target); !cause.empty()) {
      context.note(concat("locks are not recorded: ", cause));
      return std::unique_ptr<Source>{};
    }
    return std::unique_ptr<Source>{new LockSource{context}};
  }

  [[nodiscard]] Nanos max_sleep() const override { return CallReader::kMaxSleep; }

  void after_records(Instant until) override {
    const std::uint64_t lost = total(waits_->health().samples_lost);
    calls_.drain(until, *waits_, [&](const Call& call) { add(call); });
    // A lost record may have been of either kind.
    holders_->count_lost("ring_full", total(waits_->health().samples_lost) - lost);
  }

  void end_batch(Instant /*end*/) override {
    for (BatchBuilder* const batch : {waits_, holders_}) calls_.note_sandboxes(batch->health());
  }

 private:
  explicit LockSource(CaptureContext& context)
      : target_{&context.target},
        waits_{&context.add_batch(BatchKind::lock_wait)},
        holders_{&context.add_batch(BatchKind::lock_holder)},
        calls_{context.target, PoolRecord::Kind::lock_wait},
        variables_{context.config.debug_dirs} {
    waits_->batch().period = holders_->batch().period = 1;
  }

  void add(const Call& call) {
    const CallDetails& details = call.record.call;
    const Instant time = call.stack.time;
    AddressSpace& space = *call.process.space;
    if (details.acquired_in != 0)
      call.stack.user.insert(call.stack.user.begin(), space.find(details.acquired_in - 1, time));
    if (details.cell == ContentionSampler::kNoEntry)
      add_count(holders_->health().gaps, "lock_holders_missed", 1);

    const auto labels_of = [&](TaskId thread, Instant at) {
      const ThreadLabels& labels = target_->labels.at(thread, std::min(at, time));
      return details.is_estimate != 0 ? labels.without_ids() : labels;
    };
    LabelTable::Set own;
    if (std::string name = variables_.at(space.find_before(details.subject, time)); !name.empty())
      own.emplace_back(key::kLock, std::move(name));
    if (details.is_estimate != 0) own.emplace_back(key::kEstimated, "yes");
    if (details.holder != TaskId{}) {
      labels_of(details.holder, Instant{Nanos{details.held_at_nanos}})
          .for_each([&](Bytes name, Bytes value) {
            own.emplace_back(concat(key::kHolderPrefix, name), value);
          });
    }
    const std::vector<LabelView> views{own.begin(), own.end()};
    (call.record.kind == PoolRecord::Kind::lock_wait ? waits_ : holders_)
        ->add({target_->stacks.frames(call.stack, target_->settled), call.stack.cut, call.owner,
               labels_of(call.record.thread, time), time, details.value, views, details.count});
  }

  Target* target_;
  BatchBuilder* waits_;
  BatchBuilder* holders_;
  CallReader calls_;
  VariableNames variables_;
};

inline SourceFactory lock_source(const Config& /*config*/) {
  return {0, &LockSource::open, [](const LiveSettings& settings) { return settings.locks; }};
}

}  // namespace sideband::detail
