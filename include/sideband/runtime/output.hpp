#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "sideband/delivery/file_sink.hpp"
#include "sideband/profile/assemble.hpp"
#include "sideband/profile/packer.hpp"
#include "sideband/runtime/batch_queue.hpp"
#include "sideband/runtime/control.hpp"
#include "sideband/runtime/identity.hpp"

namespace sideband::detail {

/// The output thread's loop: it names, packs and writes batches. Create it on that thread.
class Output {
 public:
  Output(Control& control, DescriptorTable table, KernelSymbols kernel, FrameWriter frames)
      : control_{&control},
        meter_{control},
        identity_{read_identity(control.config())},
        symbolizer_{std::move(kernel), control.config().debug_dirs},
        packer_{std::move(frames)},
        sink_{folder_for(control.config(), identity_),
              FileWriter{control.config().io, table, control.log()}, control.log()} {}

  /// Returns once the queue is closed and empty. It also passes the host's requests on to the
  /// capture thread, whose wake-up is a descriptor that the host's threads do not have.
  void run(BatchQueue& queue, const Wakeup& capture) {
    sink_.prepare();
    Requests passed_on;
    for (;;) {
      const Requests requests = control_->requests();
      if (std::exchange(passed_on, requests) != requests) capture.signal();
      const bool closed = queue.closed();
      if (const auto batch = queue.pop()) {
        control_->finish_flush(batch->flush, deliver(*batch));
      } else if (closed) {
        return;
      } else {
        control_->await_ring();
      }
    }
  }

 private:
  static RecordingFolder folder_for(const Config& config, const Identity& identity) {
    return {config.dir, config.service,
            concat(std::to_string(identity.process.pid), "-", identity.instance.substr(0, 8)),
            config.max_disk};
  }

  Result<void> deliver(CapturedBatch& captured) {
    symbolizer_.tidy();
    AssembledBatch batch = BatchAssembler::assemble(captured.samples, captured.span,
                                                    identity_.process.labels, symbolizer_);
    Health& health = captured.health;
    health.io = sink_.io_name();
    const Loss lost = std::exchange(unpacked_, {}) += sink_.take_lost();
    add_count(health.samples_lost, "write_failed", lost.samples);
    meter_.update();
    health.agent_cpu = control_->take_agent_cpu();
    control_->add_health(health);
    add_count(health.samples_lost, "write_failed", lost.earlier);  // The sum has these already.

    Extension& extension = *batch.profile.extension;
    extension.boot_id = identity_.boot_id;
    extension.instance = identity_.instance;
    extension.sequence = sequence_++;
    extension.health = health;
    extension.host = identity_.host;
    extension.process = identity_.process;
    auto packed = packer_.pack(std::move(batch));
    if (!packed) {
      unpacked_ = Loss::of(health);
      control_->log().write(LogLevel::warn, concat("dropped a batch: ", packed.error().message));
      return packed.error();
    }
    control_->log().write(LogLevel::debug,
                          concat("batch of ", std::to_string(packed->if_dropped.samples),
                                 " samples in ", std::to_string(packed->frame.size()), " bytes"));
    return sink_.write(std::move(*packed));
  }

  Control* control_;
  CpuMeter meter_;
  Identity identity_;
  Symbolizer symbolizer_;
  Packer packer_;
  FileSink sink_;
  std::uint64_t sequence_ = 0;
  Loss unpacked_;
};

}  // namespace sideband::detail
