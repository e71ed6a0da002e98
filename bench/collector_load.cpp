// collector_load URL RECORDING AGENTS BATCHES_PER_SECOND BATCHES
//
// Simulated agents, each with an identity and a connection of its own, send the recording's largest
// batch again and again under new numbers. A rate of 0 means as fast as the collector answers.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/sinks/upload/network_environment.hpp"
#include "sideband/detail/sinks/upload/upload_scheduler.hpp"

namespace {

using namespace sideband;          // NOLINT(google-build-using-namespace)
using namespace sideband::detail;  // NOLINT(google-build-using-namespace)

/// Compressing a whole batch would cost the simulated agents more than it costs the collector to
/// take it, so all are made beforehand.
std::vector<StoredBatch> batches_for(const StoredBatch& model, std::uint64_t agent,
                                     std::uint64_t count) {
  auto decoded = decode_batch_frame(model.frame);
  if (!decoded) return {};
  Profile profile = std::move(*decoded);
  Extension extension = std::exchange(profile.extension, std::nullopt).value();
  extension.instance = hex_bytes(random_bytes());
  extension.host.hostname = "host-" + std::to_string(agent);
  const std::string samples = encode(profile);
  FrameWriter frames = std::move(*FrameWriter::create());
  std::vector<StoredBatch> batches;
  for (extension.sequence = 0; extension.sequence < count; ++extension.sequence) {
    batches.push_back(
        {*frames.batch(samples + encode(BatchHead{extension})), model.parts, extension.sequence});
  }
  return batches;
}

/// Returns how many tries failed.
std::uint64_t send_all(const Destination& destination, std::vector<StoredBatch> batches,
                       Instant due, Nanos period) {
  const CancellableWait waiter{std::move(*Wakeup::create())};
  Log log{Config{}};
  IoBackend io{IoMode::automatic, DescriptorTable::own, log, "plain sockets"};
  NetworkEnvironment network{destination.route(), io, waiter};
  UploadScheduler scheduler{destination, network};
  std::uint64_t failures = 0;
  for (StoredBatch& batch : batches) {
    std::this_thread::sleep_until(std::exchange(due, due + period));
    for (scheduler.add(std::move(batch), Origin::own); !scheduler.idle();) {
      std::this_thread::sleep_until(scheduler.due());
      if (scheduler.step().result->kind != UploadResult::Kind::accepted && ++failures > 5)
        return failures;
    }
  }
  return failures;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 6) return 2;
  const auto destination = Destination::from({.url = arguments[1]});
  auto file = StoredBatches::open(arguments[2]);
  if (!destination || !file) return 1;
  StoredBatch model;
  while (file->advance()) {
    if (StoredBatch batch = file->take(); batch.frame.size() > model.frame.size())
      model = std::move(batch);
  }
  const std::uint64_t agents = parse_unsigned(arguments[3]).value_or(1);
  const std::uint64_t rate = parse_unsigned(arguments[4]).value_or(0);
  const std::uint64_t each = parse_unsigned(arguments[5]).value_or(1) / agents;
  const Nanos period{rate == 0 ? 0 : static_cast<std::int64_t>(agents * 1'000'000'000 / rate)};

  std::vector<std::vector<StoredBatch>> work;
  work.reserve(agents);
  for (std::uint64_t agent = 0; agent < agents; ++agent)
    work.push_back(batches_for(model, agent, each));
  std::atomic<std::uint64_t> failures{0};
  const Instant start = now();
  std::vector<std::jthread> threads;
  threads.reserve(agents);
  for (std::vector<StoredBatch>& batches : work) {
    threads.emplace_back([&] {
      failures +=
          send_all(*destination, std::move(batches), start + random_between({}, period), period);
    });
  }
  threads.clear();
  const double seconds = std::chrono::duration<double>{now() - start}.count();
  std::printf(
      "%zu batches of %zu bytes from %zu agents in %.2f s: %.0f a second, %zu failed tries\n",
      agents * each, model.frame.size(), agents, seconds,
      static_cast<double>(agents * each) / seconds, failures.load());
  return failures == 0 ? 0 : 1;
}
