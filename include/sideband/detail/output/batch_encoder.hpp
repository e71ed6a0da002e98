#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/output/batch_assembler.hpp"
#include "sideband/detail/symbols/call_targets.hpp"

namespace sideband::detail {

/// What goes missing with a batch.
struct SampleLoss {
  std::uint64_t samples = 0;
  std::uint64_t earlier = 0;  ///< Lost before the batch, and reported only in its health.

  static SampleLoss of(const Health& health) noexcept {
    return {health.samples + health.host_samples, total(health.samples_lost)};
  }

  SampleLoss& operator+=(const SampleLoss& other) noexcept {
    samples += other.samples;
    earlier += other.earlier;
    return *this;
  }
};

/// A batch that is ready to be written.
struct EncodedBatch {
  StoredBatch stored;
  SampleLoss if_dropped;
  BatchKind kind = kMainKind;
};

/// Encodes and compresses batches, and each program's parts once. For one thread.
class BatchEncoder {
 public:
  explicit BatchEncoder(FrameWriter frames) noexcept : frames_{std::move(frames)} {}

  Result<EncodedBatch> encode_batch(AssembledBatch batch, Symbolizer& symbolizer,
                                    Compression level = Compression::normal) {
    std::erase_if(programs_, [](const auto& entry) { return entry.second.program.expired(); });
    Extension& extension = *batch.profile.extension;
    EncodedBatch encoded;
    encoded.stored.sequence = extension.sequence;
    encoded.kind = extension.kind;
    encoded.if_dropped = SampleLoss::of(extension.health);
    for (std::size_t index = 0; index < batch.programs.size(); ++index) {
      const EncodedProgram& program = parts_of(*batch.programs[index], symbolizer);
      extension.programs[index].parts = program.keys;
      encoded.stored.parts.insert(encoded.stored.parts.end(), program.parts.begin(),
                                  program.parts.end());
    }
    const std::string bytes = encode(std::exchange(batch.profile, {}));
    auto frame = frames_.batch(bytes, level);
    if (!frame) return frame.error();
    encoded.stored.frame = std::move(*frame);
    return encoded;
  }

 private:
  struct EncodedProgram {
    std::weak_ptr<const Program> program;
    PartKeys keys;
    EncodedParts parts;
  };

  const EncodedProgram& parts_of(const Program& program, Symbolizer& symbolizer) {
    EncodedProgram& encoded = programs_[&program];
    if (!encoded.program.expired()) return encoded;
    encoded.program = program.weak_from_this();
    const auto add = [&](PartKind kind, const std::string& content) -> Binary {
      if (content.empty()) return {};
      const std::string key = content_key(content);
      auto frame = frames_.side_record(encode(SideRecord{Part{kind, {key}, {content}}}));
      if (!frame) return {};
      encoded.parts.push_back(std::make_shared<EncodedPart>(EncodedPart{key, std::move(*frame)}));
      return {key};
    };
    encoded.keys = {
        add(PartKind::machine_code, program.machine_code),
        add(PartKind::instructions, program.instructions),
        add(PartKind::lines, encode(LineTable{program.lines})), add(PartKind::btf, program.btf),
        add(PartKind::call_targets,
            encode(CallTargetTable{find_call_targets(program, symbolizer.kernel_symbols())}))};
    return encoded;
  }

  FrameWriter frames_;
  std::unordered_map<const Program*, EncodedProgram> programs_;
};

}  // namespace sideband::detail
