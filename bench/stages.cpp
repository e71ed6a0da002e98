// The stages of a sample, each alone and with warm caches. An item is one sample throughout, so the
// rates can be compared. The samples are real ones of this process, 256 stacks of over 30 frames.

#include <benchmark/benchmark.h>

#include <string>
#include <vector>

#include "call_tree.hpp"
#include "sideband/detail/format/decode.hpp"
#include "sideband/detail/output/batch_encoder.hpp"
#include "sideband/detail/sources/cpu/cpu_events.hpp"
#include "sideband/detail/unwind/unwinder.hpp"

namespace {

using namespace sideband::detail;  // NOLINT(google-build-using-namespace)

constexpr std::size_t kSamples = 1000;  // A batch of a busy core at the default rate.
constexpr Nanos kPeriod = std::chrono::microseconds{250};

/// The sample records, copied out of the rings. Empty if perf events are denied.
std::vector<std::string> take_samples() {
  auto sampler = open_cpu_events({{kPeriod},
                                  arch::kPerfRegisterMask,
                                  32768,
                                  512,
                                  try_event(/*with_kernel=*/true).has_value()});
  std::vector<std::string> bodies;
  if (sampler && !sampler->attach({own_process()})) return bodies;
  for (std::uint64_t path = 0; sampler && bodies.size() < kSamples; ++path) {
    bench::descend<25>(path, [] {
      for (int round = 0; round < 1'000'000; ++round) asm volatile("");
    });
    sampler->rings().drain(now(), [&](const Record& record, std::size_t /*ring*/) {
      if (record.type == PERF_RECORD_SAMPLE && bodies.size() < kSamples)
        bodies.emplace_back(record.body);
    });
  }
  return bodies;
}

/// The input of every stage.
struct Inputs {
  std::vector<std::string> bodies = take_samples();
  AddressSpace space{std::make_shared<ModuleRegistry>(256), ProcessView::own(), own_memory_areas(),
                     now()};
  Unwinder unwinder;
  Symbolizer symbolizer{KernelSymbols{}, {}};
  std::vector<ThreadState> states;
  std::vector<std::vector<Frame>> stacks;
  CapturedBatch batch{find_kind(BatchKind::cpu), kPeriod.count()};
  TimeSpan span{now(), now() + (kSamples * kPeriod)};

  Inputs() {
    for (const std::string& body : bodies) {
      const auto sample = parse_sample(body, arch::kRegisterCount);
      states.push_back({Registers::from_sample(sample->registers), sample->stack, false, now()});
      std::vector<CodeAddress> code;
      unwinder.unwind(states.back(), space, code);
      std::vector<Frame>& frames = stacks.emplace_back();
      for (const CodeAddress& at : code) frames.push_back(Frame::native(at.module, at.address));
    }
    batch.samples = intern();
  }

  [[nodiscard]] SampleLog intern() const {
    SampleLog made;
    const SampleOwner owner{Scope::self, TaskId{1}, "bench"};
    Instant time = span.start;
    for (const std::vector<Frame>& frames : stacks)
      made.add(frames, owner, time += kPeriod, kPeriod.count());
    return made;
  }

  AssembledBatch assemble() { return BatchAssembler::assemble(batch, span, {}, symbolizer); }
};

/// `prepare(inputs)` returns the work of one batch.
template <class Prepare>
void measure(benchmark::State& state, Prepare prepare) {
  static Inputs inputs;
  if (inputs.bodies.empty()) return state.SkipWithError("perf_event_open is denied");
  auto work = prepare(inputs);
  work();
  while (state.KeepRunning()) work();
  state.counters["per_sample"] = benchmark::Counter(
      kSamples, benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert);
}

void decode_record(benchmark::State& state) {
  measure(state, [](Inputs& inputs) {
    return [&] {
      for (const std::string& body : inputs.bodies) {
        const auto sample = parse_sample(body, arch::kRegisterCount);
        benchmark::DoNotOptimize(Registers::from_sample(sample->registers));
      }
    };
  });
}

void unwind(benchmark::State& state) {
  measure(state, [](Inputs& inputs) {
    return [&, frames = std::vector<CodeAddress>{}]() mutable {
      for (const ThreadState& thread : inputs.states) {
        frames.clear();
        benchmark::DoNotOptimize(inputs.unwinder.unwind(thread, inputs.space, frames));
      }
    };
  });
}

void intern(benchmark::State& state) {
  measure(state, [](Inputs& inputs) { return [&] { benchmark::DoNotOptimize(inputs.intern()); }; });
}

void symbolize(benchmark::State& state) {
  measure(state,
          [](Inputs& inputs) { return [&] { benchmark::DoNotOptimize(inputs.assemble()); }; });
}

void encode_and_compress(benchmark::State& state) {
  measure(state, [](Inputs& inputs) {
    return [profile = inputs.assemble().profile, frames = *FrameWriter::create()]() mutable {
      benchmark::DoNotOptimize(frames.batch(encode(profile)));
    };
  });
}

void decode_batch(benchmark::State& state) {
  measure(state, [](Inputs& inputs) {
    return [bytes = encode(inputs.assemble().profile)] {
      benchmark::DoNotOptimize(decode<Profile>(bytes));
    };
  });
}

BENCHMARK(decode_record);
BENCHMARK(unwind);
BENCHMARK(intern);
BENCHMARK(symbolize);
BENCHMARK(encode_and_compress);
BENCHMARK(decode_batch);

}  // namespace
