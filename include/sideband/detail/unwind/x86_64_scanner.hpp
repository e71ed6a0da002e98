#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>

#include "sideband/detail/unwind/x86_64_decoder.hpp"

namespace sideband::detail::x86_64 {

/// What the rest of a function's code says about its frame.
struct Scan {
  struct Frame {
    bool by_frame_pointer = false;  ///< Otherwise `cfa_offset` is from the stack pointer.
    std::int64_t cfa_offset = 0;
    std::int64_t saved_frame_pointer = 0;  ///< From the CFA; 0 if it is unchanged.
  };

  std::optional<Frame> frame;  ///< Empty if no way to a return was found.
  /// Without that: the CFA's offset from the stack pointer, if an indirect jump is a tail call. Or
  /// 0.
  std::int64_t tail_call_offset = 0;
  bool traps_soon = false;  ///< As the first frame of a fiber does after its call.
};

/// Finds a frame's return address without tables: it follows the code up to a `ret`, and adds up
/// what happens to the stack pointer on the way.
class Scanner {
 public:
  /// Returns up to that many bytes at an address.
  using Read = std::function<std::string(std::uint64_t, std::size_t)>;

  /// `after_call` says that `address` is a return address.
  static Scan scan(std::uint64_t address, bool after_call, const Read& read) {
    Scanner scanner{read};
    Path first{.address = address};
    if (after_call) first.called_at = first.first_called_at = first.sp;
    scanner.pending_.push_back(first);
    while (!scanner.pending_.empty() && !scanner.result_.frame) {
      Path path = scanner.pending_.back();
      scanner.pending_.pop_back();
      while (scanner.steps_++ < kMaxSteps && scanner.step(path)) {
      }
      // It has left a usual frame, and then moved its return address or jumped elsewhere.
      if (!scanner.result_.frame) scanner.result_.frame = path.usual_frame;
    }
    return scanner.result_;
  }

 private:
  static constexpr std::size_t kMaxSteps = 4000;
  static constexpr std::size_t kStepsPerRead = 50;
  static constexpr unsigned kSp = 4;
  static constexpr unsigned kFp = 5;

  enum class Base : std::uint8_t { sp, fp, unknown };

  /// In terms of the registers at the start.
  struct Value {
    Base base;
    std::int64_t offset;

    [[nodiscard]] Value plus(std::int64_t more) const noexcept { return {base, offset + more}; }
    bool operator==(const Value&) const = default;
  };
  static constexpr Value kUnknown{Base::unknown, 0};

  struct Path {
    std::uint64_t address = 0;
    Value sp = {Base::sp, 0};
    Value fp = {Base::fp, 0};
    std::optional<Value> pushed_fp = {};    ///< Where it has saved the first frame pointer itself.
    std::optional<Value> restored_fp = {};  ///< Where it has found the caller's.
    std::optional<Value> last_push = {};    ///< Unless that has been popped.
    std::optional<Value> called_at = {};
    std::optional<Value> first_called_at = {};
    std::optional<Scan::Frame> usual_frame = {};
  };

  explicit Scanner(const Read& read) noexcept : read_{&read} {}

  std::optional<Instruction> fetch(std::uint64_t address) {
    constexpr std::size_t kPiece = 1024;
    const std::uint64_t into = address - code_start_;
    if (into >= code_.size() || (code_.size() == kPiece && into + 16 > kPiece)) {
      code_ = (*read_)(code_start_ = address, kPiece);
      steps_ += kStepsPerRead;
    }
    return Decoder::decode(Bytes{code_}.substr(address - code_start_));
  }

  /// Returns whether the path goes on.
  bool step(Path& path) {
    const auto next = fetch(path.address);
    if (!next) return false;
    path.address += next->length;
    const unsigned opcode = next->opcode;
    const unsigned variant = opcode == 0xFF ? next->reg % 8 : 0;
    const std::uint64_t target = path.address + static_cast<std::uint64_t>(next->immediate);
    if (opcode == 0xC3 || opcode == 0xC2) {
      result_.frame = frame_at_return(path);
      return false;
    }
    if (opcode == 0xCC || opcode == 0xF4 || opcode == 0x10B) {  // int3, hlt and ud2
      result_.traps_soon = result_.traps_soon || steps_ <= kStepsPerRead + 8;
      return false;
    }
    if (variant == 4) {
      const auto frame = frame_at_return(path);
      if (frame && !frame->by_frame_pointer && frame->saved_frame_pointer == 0 &&
          result_.tail_call_offset == 0)
        result_.tail_call_offset = frame->cfa_offset;
      return false;
    }
    if (opcode == 0xE9 || opcode == 0xEB) return visited_.insert(path.address = target).second;
    if ((opcode & ~15U) == 0x70 || (opcode & ~15U) == 0x180) {
      if (visited_.insert(target).second) pending_.emplace_back(path).address = target;
    } else if (opcode == 0xE8 || variant == 2) {
      path.called_at = path.sp;
      if (!path.first_called_at) path.first_called_at = path.sp;
      path.last_push.reset();
      // The callee may never return, and then other code follows. So this way is tried last.
      if (!pending_.empty()) {
        pending_.push_front(std::exchange(path, {}));
        return false;
      }
    } else if (!push_or_pop(path, *next)) {
      compute(path, *next);
    }
    return true;
  }

  static std::optional<Scan::Frame> frame_at_return(const Path& path) noexcept {
    constexpr std::int64_t kMaxFrame = std::int64_t{1} << 24U;
    // A function that returns just as it has made a call has more likely run on into the next one.
    if (path.sp.base == Base::unknown || path.last_push == path.sp || path.called_at == path.sp ||
        path.first_called_at == path.sp || path.sp.offset < 0 || path.sp.offset > kMaxFrame)
      return std::nullopt;
    Scan::Frame frame{path.sp.base == Base::fp, path.sp.offset + 8};
    // What is below the stack pointer at the start, the function has yet to save.
    if (const auto slot = path.restored_fp;
        slot && slot->base == path.sp.base && (frame.by_frame_pointer || slot->offset >= 0))
      frame.saved_frame_pointer = slot->offset - frame.cfa_offset;
    return frame;
  }

  static bool push_or_pop(Path& path, const Instruction& next) noexcept {
    const unsigned opcode = next.opcode;
    const bool is_fp = (opcode & 7U) == kFp && (next.rex & 1U) == 0 && (opcode & ~15U) == 0x50;
    if ((opcode & ~7U) == 0x50 || opcode == 0x68 || opcode == 0x6A || opcode == 0x9C ||
        (opcode == 0xFF && next.reg % 8 == 6)) {
      path.last_push = path.sp = path.sp.plus(-8);
      if (is_fp && !path.pushed_fp) path.pushed_fp = path.sp;
      return true;
    }
    const bool leaves = opcode == 0xC9;
    if ((opcode & ~7U) != 0x58 && opcode != 0x8F && opcode != 0x9D && !leaves) return false;
    if (leaves) path.sp = path.fp;
    if (is_fp || leaves) {
      const bool is_frame_record = path.sp == path.fp;
      if (path.pushed_fp == path.sp) {
        path.pushed_fp.reset();
        path.fp = {Base::fp, 0};
      } else {
        path.restored_fp = path.sp;
        path.fp = kUnknown;
      }
      Path returning = path;
      returning.sp = path.sp.plus(8);
      if (is_frame_record) path.usual_frame = frame_at_return(returning);
    }
    path.sp = path.sp.plus(8);
    path.last_push.reset();
    return true;
  }

  static void compute(Path& path, const Instruction& next) noexcept {
    const auto value_of = [&](unsigned number) {
      if (number == kSp) return path.sp;
      return number == kFp ? path.fp : kUnknown;
    };
    const auto set = [&](unsigned number, Value value) {
      if (number == kSp) path.sp = value;
      if (number == kFp) path.fp = value;
    };
    const unsigned operand = next.is_in_memory ? ~0U : next.base;
    const Value address =
        next.has_only_base ? value_of(next.base).plus(next.displacement) : kUnknown;
    switch (next.opcode) {
      case 0x81:
      case 0x83:  // add, sub, cmp and others, with a number
        if (next.reg % 8 == 0) return set(operand, value_of(operand).plus(next.immediate));
        if (next.reg % 8 == 5) return set(operand, value_of(operand).plus(-next.immediate));
        return set(next.reg % 8 == 7 ? ~0U : operand, kUnknown);
      case 0x89: return set(operand, value_of(next.reg));  // mov
      case 0x8B:
        if (next.reg == kFp && next.is_in_memory && next.base == kSp) path.restored_fp = address;
        return set(next.reg, value_of(operand));
      case 0x8D: return set(next.reg, address);  // lea
      case 0x01:
      case 0x21:
      case 0x29: return set(operand, kUnknown);            // add, and, sub
      case 0x87: set(operand, kUnknown); [[fallthrough]];  // xchg
      case 0x03:
      case 0x23:
      case 0x2B: return set(next.reg, kUnknown);
      default: return;
    }
  }

  const Read* read_;
  std::string code_;
  std::uint64_t code_start_ = 0;
  std::deque<Path> pending_;  ///< The last is tried first.
  std::unordered_set<std::uint64_t> visited_;
  std::size_t steps_ = 0;
  Scan result_;
};

}  // namespace sideband::detail::x86_64
