#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/jit/code_file.hpp"

namespace sideband::detail {

/// `jit-PID.dump`, which has each function's code, and the time at which it was generated or moved.
class JitDump final : public CodeFile {
 public:
  static constexpr std::uint32_t kMagic = 0x4A695444;

  using CodeFile::CodeFile;

  [[nodiscard]] std::string name(const CodeEntry& entry) const override {
    return std::string{until_nul(read(entry.record + sizeof(Head) + sizeof(Load), kMaxNameLength))};
  }

 private:
  struct FileHead {
    std::uint32_t magic, version, size, machine, padding, process;
    std::uint64_t time, flags;
  };
  struct Head {
    std::uint32_t type, size;
    std::int64_t nanos;
  };
  /// The name and the code follow.
  struct Load {
    std::uint32_t process, thread;
    std::uint64_t mapped_at, address, size, number;
  };
  struct Move {
    std::uint32_t process, thread;
    std::uint64_t mapped_at, old_address, address, size, number;
  };

  std::uint64_t parse(std::uint64_t offset, Bytes piece, const OnEntry& add) override {
    if (offset == 0) {
      const auto head = ByteReader{piece}.read<FileHead>();
      has_our_clock_ = (head.flags & 1U) == 0;
      return head.magic == kMagic && head.size >= sizeof head && head.size <= size() ? head.size
                                                                                     : 0;
    }
    std::uint64_t used = 0;
    while (used + sizeof(Head) <= piece.size()) {
      ByteReader reader{piece.substr(used)};
      const auto head = reader.read<Head>();
      const std::uint64_t end = offset + used + head.size;
      if (head.size < sizeof head || end > size() ||
          reader.rest().size() < std::min(head.size - sizeof head, sizeof(Move)))
        break;
      if (const auto entry = read_record(
              head, ByteReader{reader.rest().substr(0, head.size - sizeof head)}, offset + used))
        add(timed(*entry, head, end));
      used += head.size;
    }
    return used;
  }

  std::optional<CodeEntry> read_record(const Head& head, ByteReader body, std::uint64_t offset) {
    if (head.type == 0) {
      const auto load = body.read<Load>();
      if (!body.ok() || load.size >= head.size - sizeof head - sizeof load) return std::nullopt;
      const std::uint64_t code =
          offset + sizeof head + sizeof load + until_nul(body.rest()).size() + 1;
      return CodeEntry{load.address, load.size, offset,
                       body.rest().find('\0') != Bytes::npos ? code : 0};
    }
    const auto move = body.read<Move>();
    const CodeEntry* const old =
        head.type == 1 && body.ok() ? index().find(move.old_address, Instant::max()) : nullptr;
    if (old == nullptr) return std::nullopt;
    return CodeEntry{move.address, std::min(move.size, old->size), old->record, old->code};
  }

  [[nodiscard]] CodeEntry timed(CodeEntry entry, const Head& head,
                                std::uint64_t end) const noexcept {
    const Instant time = Instant{Nanos{std::clamp<std::int64_t>(head.nanos, 0, INT64_MAX / 2)}} -
                         ClockOffsets::monotonic.load();
    if (!has_our_clock_ || head.nanos <= 0 || time > now()) return untimed(entry, end);
    entry.earliest = entry.latest = time;
    return entry;
  }

  bool has_our_clock_ = true;
};

}  // namespace sideband::detail
