#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <span>

#include "sideband/detail/labels/label_writer.hpp"
#include "sideband/detail/sources/cpu/cpu_accounts.hpp"
#include "sideband/detail/sources/cpu/timer_sampler.hpp"

namespace sideband::detail {

/// What the agent reads of the memory that it shares with children. The input is a list of writes,
/// each of an area, an offset, a size and that many bytes. They follow valid records of each kind.
/// Returns the batch's health.
inline Health read_scribbled_tree(Bytes writes) {
  constexpr TaskId kChild{~0U >> 4U};  // No process has this pid, so nothing else is read.
  const Config config{.hz = 1, .stack_size = 1024, .log = LogLevel::off};
  const auto tree = TreeMemory::create(config);
  const auto labels = LabelPool::create(Sharing::none);
  if (!tree || !labels) std::abort();
  LabelPool& label_pool = *labels;
  Control control{config, std::nullopt};
  CaptureContext context{control,
                         DescriptorTable::shared_with_application,
                         {own_process(), true, tree->get(), &label_pool, true, true}};
  context.clock.period = std::chrono::milliseconds{10};
  context.target.processes.load({}, now(), std::make_shared<ModuleRegistry>(16));
  CpuAccounts accounts{context};

  TreeHeader& header = (*tree)->header();
  (*tree)->add_member(kChild)->joined_at.set(now());
  ++header.joins;
  const LabelGate gate{1, true};
  LabelWriter writer{label_pool, gate};
  writer.push("route", "/a");
  const SamplePool& pool = (*tree)->pools().front();
  for (const auto kind : {PoolRecord::Kind::mappings, PoolRecord::Kind::sample}) {
    pool.write(kChild, [&](PoolRecord& record, std::span<char> data) {
      record.kind = kind;
      record.thread = own_thread();
      record.periods = 1;
      record.period_nanos = context.clock.period.count();
      record.size = Bytes{"1000-2000 r-xp 0 0:0 0 [vdso]\n"}.copy(data.data(), data.size());
    });
  }

  const auto bytes = [](auto& object) {
    return std::span{reinterpret_cast<char*>(&object), sizeof object};
  };
  const std::array<std::span<char>, 7> areas{
      bytes(header),
      bytes(header.members),
      pool.memory(std::nullopt),
      pool.memory(0),
      pool.memory(1),
      bytes(label_pool.head()),
      std::span{label_pool.memory().item(0), 16 * sizeof(LabelChunk)}};
  for (ByteReader reader{writes}; !reader.rest().empty();) {
    const std::span<char> area = areas[reader.read<std::uint8_t>() % areas.size()];
    const std::size_t offset = reader.read<std::uint16_t>() % area.size();
    reader.take(reader.read<std::uint8_t>()).copy(area.data() + offset, area.size() - offset);
  }

  TimerSampler timers{context, TimerMode::all};
  for (int round = 0; round < 2; ++round) {
    const Instant until = now();
    context.target.labels.catch_up();
    context.target.processes.read_members();
    timers.drain(until, [](const PoolRecord& /*record*/, const Process& /*process*/) {
      return TimerSampler::Use::always;
    });
    accounts.update(until, /*adds_exits=*/true);
    context.target.labels.forget_before(until);
  }
  return context.main_batch().health();
}

}  // namespace sideband::detail
