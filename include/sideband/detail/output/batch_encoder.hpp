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
    auto frame = frames_.batch(
        bytes, level,
        level == Compression::fast ? std::vector<std::size_t>{} : table_starts(bytes));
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

  /// Where each table begins that follows a large one. They compress a tenth better apart.
  static std::vector<std::size_t> table_starts(Bytes batch) {
    constexpr std::size_t kLarge = 1024;
    std::vector<std::size_t> starts;
    std::uint32_t table = 0;
    for (protozero::pbf_reader reader{batch.data(), batch.size()}; reader; reader.skip()) {
      const std::size_t offset = batch.size() - reader.length();
      reader.next();
      if (std::exchange(table, reader.tag()) != reader.tag() &&
          offset >= (starts.empty() ? 0 : starts.back()) + kLarge)
        starts.push_back(offset);
    }
    return starts;
  }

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
