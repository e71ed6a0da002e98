#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sideband/profile/assemble.hpp"
#include "sideband/profile/batch_frame.hpp"
#include "sideband/profile/container.hpp"
#include "sideband/profile/encode.hpp"
#include "sideband/symbols/call_targets.hpp"

namespace sideband::detail {

/// What goes missing with a batch.
struct Loss {
  std::uint64_t samples = 0;
  std::uint64_t earlier = 0;  ///< Lost before, and this batch's health was to say so.

  static Loss of(const Health& health) noexcept {
    return {health.samples + health.host_samples, total(health.samples_lost)};
  }

  Loss& operator+=(const Loss& other) noexcept {
    samples += other.samples;
    earlier += other.earlier;
    return *this;
  }
};

/// A batch that is ready to be written.
struct PackedBatch {
  StoredBatch stored;
  Loss if_dropped;
};

/// Encodes and compresses batches, and each program's parts once. For one thread.
class Packer {
 public:
  explicit Packer(FrameWriter frames) noexcept : frames_{std::move(frames)} {}

  Result<PackedBatch> pack(AssembledBatch batch, Symbolizer& symbolizer) {
    std::erase_if(programs_, [](const auto& entry) { return entry.second.program.expired(); });
    Extension& extension = *batch.profile.extension;
    PackedBatch packed;
    packed.stored.sequence = extension.sequence;
    packed.if_dropped = Loss::of(extension.health);
    for (std::size_t index = 0; index < batch.programs.size(); ++index) {
      const PackedProgram& program = parts_of(*batch.programs[index], symbolizer);
      extension.programs[index].parts = program.keys;
      packed.stored.parts.insert(packed.stored.parts.end(), program.parts.begin(),
                                 program.parts.end());
    }
    const std::string bytes = encode(std::exchange(batch.profile, {}));
    auto frame = frames_.batch(bytes);
    if (!frame) return frame.error();
    packed.stored.frame = std::move(*frame);
    return packed;
  }

 private:
  struct PackedProgram {
    std::weak_ptr<const Program> program;
    PartKeys keys;
    PackedParts parts;
  };

  const PackedProgram& parts_of(const Program& program, Symbolizer& symbolizer) {
    PackedProgram& packed = programs_[&program];
    if (!packed.program.expired()) return packed;
    packed.program = program.weak_from_this();
    const auto add = [&](PartKind kind, const std::string& content) -> Binary {
      if (content.empty()) return {};
      const std::string key = content_key(content);
      auto frame = frames_.side_record(encode(SideRecord{Part{kind, {key}, {content}}}));
      if (!frame) return {};
      packed.parts.push_back(std::make_shared<PackedPart>(PackedPart{key, std::move(*frame)}));
      return {key};
    };
    packed.keys = {
        add(PartKind::machine_code, program.machine_code),
        add(PartKind::instructions, program.instructions),
        add(PartKind::lines, encode(LineTable{program.lines})), add(PartKind::btf, program.btf),
        add(PartKind::call_targets,
            encode(CallTargetTable{find_call_targets(program, symbolizer.kernel_symbols())}))};
    return packed;
  }

  FrameWriter frames_;
  std::unordered_map<const Program*, PackedProgram> programs_;
};

}  // namespace sideband::detail
