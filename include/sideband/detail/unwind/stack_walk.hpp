#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/unwind/fast_path.hpp"
#include "sideband/detail/unwind/rule_cache.hpp"
#include "sideband/detail/unwind/thread_state.hpp"

namespace sideband::detail {

/// Returns what is known of a process's generated code, ready for the sample's time. It is called
/// only for a stack that has such code.
using GetJitCode = std::function<JitCode&()>;

/// The walk of one stack. A frame is added only once it is believed, and a stack is whole only if
/// it ends at a real root.
class StackWalk {
 public:
  static constexpr std::size_t kMaxFrames = kMaxStackBytes / 16;

  struct Caches {
    RuleCache rules;
    FastPathCache fast_path;
  };

  StackWalk(Caches& caches, const ThreadState& state, AddressSpace& space, const GetJitCode& jit,
            std::vector<CodeAddress>& frames) noexcept
      : caches_{&caches},
        state_{&state},
        space_{&space},
        get_jit_{&jit},
        frames_{&frames},
        registers_{state.registers},
        stack_{registers_.sp(), state.stack} {}

  /// Returns nothing if the stack is whole.
  std::optional<Cut> run() {
    const bool steady = space_->is_steady_at(state_->time);
    for (std::size_t depth = 0; depth < kMaxFrames; ++depth) {
      // A failed try of the fast path may walk most of the stack, so try only at depths 1, 2,
      // 4, 8...
      const bool cacheable = steady && !interrupted_ && how_ != How::frame_pointer;
      if (cacheable && std::has_single_bit(depth) &&
          caches_->fast_path.unwind_rest(registers_, stack_, kMaxFrames - depth, *frames_,
                                         root_sp_))
        return std::nullopt;
      const Place place = locate(registers_.pc(), interrupted_);
      if (!is_frame(place)) {
        if (retry_by_scanning() || retry_by_frame_pointer()) continue;
        return end_before(place);
      }
      if (cacheable && !place.code.module->is_generated())
        caches_->fast_path.insert(registers_.pc(), place.code, *place.rule);
      const bool returns_to_start =
          place.rule->signal_frame && !interrupted_ && place.rule->general;
      frames_->push_back({place.code.module, place.code.address + (returns_to_start ? 1 : 0)});
      if (!step_from(place)) return outcome_;
    }
    return Cut::too_deep;
  }

  /// The stack pointer in the first frame of a whole stack.
  [[nodiscard]] std::uint64_t root_sp() const noexcept { return root_sp_; }

 private:
  /// How the present frame was found.
  enum class How : std::uint8_t { tables, scanning, frame_pointer };

  struct Place {
    CodeAddress code;
    const Rule* rule = nullptr;  ///< Null if the code is unknown or unreadable.
  };

  /// The last frame that was added.
  struct Callee {
    Place place;
    Registers registers;
    bool interrupted = false;
    How how = How::tables;
  };

  Place locate(std::uint64_t pc, bool interrupted) {
    const auto call_offset = static_cast<std::uint64_t>(!interrupted);
    const Instant time = state_->time;
    CodeAddress code = space_->find(pc - call_offset, time);
    if (code.module == nullptr && *get_jit_ && space_->is_generated(pc - call_offset, time)) {
      if (jit_ == nullptr) jit_ = &(*get_jit_)();
      code = jit_->find(pc - call_offset, time);
      return {code, &caches_->rules.find_generated(*code.module, {pc, interrupted}, *jit_, time)};
    }
    if (code.module == nullptr || !code.module->image) return {code};
    return {code, &caches_->rules.find(*code.module, {code.address + call_offset, interrupted})};
  }

  static bool is_in_code(const Place& place) noexcept {
    using enum Rule::Kind;
    return place.rule != nullptr && place.rule->kind != fiber_base && place.rule->kind != planted &&
           place.rule->kind != implausible;
  }

  /// If the callee kept no frame pointer, the register has led to the frame of one of its callers.
  /// That shows where the call is a direct one, to a function that the tables would have covered.
  bool is_frame(const Place& place) {
    if (!is_in_code(place)) return false;
    return how_ != How::frame_pointer || callee_.place.rule->cfa_register == arch::kFramePointer ||
           place.code.module->is_generated() ||
           !caches_->rules.calls_code_with_tables(*place.code.module, place.code.address + 1);
  }

  /// Returns false at the end of the stack.
  bool step_from(const Place& place) {
    const Rule& rule = *place.rule;
    callee_ = {place, registers_, interrupted_, how_};
    root_sp_ = registers_.sp();
    if (rule.kind == Rule::Kind::missing) return end(Cut::no_unwind_info);
    if (rule.kind == Rule::Kind::outermost ||
        (rule.kind == Rule::Kind::new_thread && registers_.get(arch::kSystemCallResult) == 0U))
      return end(std::nullopt);

    const bool lacks_rule =
        rule.kind == Rule::Kind::frame_pointer || rule.kind == Rule::Kind::stack_switch;
    const Step step = lacks_rule ? step_without_rule(rule) : step_by(rule);
    interrupted_ = rule.signal_frame;
    in_handler_ |= interrupted_ && rule.general;
    if (step == Step::done) return true;
    if (rule.kind == Rule::Kind::stack_switch) {
      follow_chain();
      return end(std::nullopt);
    }
    if (rule.traps_soon && step == Step::impossible && callee_.how == How::tables &&
        !place.code.module->is_generated())
      return end(std::nullopt);
    if (in_handler_ && registers_.sp() - stack_.start > stack_.bytes.size())
      return end(Cut::signal_stack);
    if (step == Step::impossible) return end(reason_by_callee(lacks_rule || rule.is_scanned));
    return end(state_->stack_filled_copy ? Cut::stack_size : Cut::stack_unreadable);
  }

  Step step_by(const Rule& rule) {
    const std::int16_t saved = rule.saved[kFramePointerIndex];
    // A frame record says nothing sure of the caller's stack pointer: an interpreter extends its
    // caller's frame, and on AArch64 the record may be anywhere in the callee's.
    if (how_ == How::frame_pointer && rule.is_scanned && saved == -16 &&
        step_by_frame_pointer(registers_, stack_) == Step::done)
      return Step::done;
    if (how_ == How::frame_pointer && arch::kLinkRegister &&
        rule.cfa_register == arch::kStackPointer && !rule.general) {
      const auto frame_pointer = registers_.get(arch::kFramePointer);
      if (saved == 0 || !frame_pointer) return Step::impossible;
      registers_.set(arch::kStackPointer, displace(*frame_pointer, -saved - rule.cfa_offset));
    }
    how_ = rule.is_scanned ? How::scanning : How::tables;
    if (rule.is_scanned && rule.cfa_register == arch::kFramePointer) how_ = How::frame_pointer;
    return step_to_caller(rule, registers_, stack_);
  }

  Step step_without_rule(const Rule& rule) {
    if (rule.kind == Rule::Kind::frame_pointer && rule.cfa_offset != 0) {
      Registers caller = registers_;
      if (step_compact(rule, caller, stack_) == Step::done &&
          is_in_code(locate(caller.pc(), false))) {
        registers_ = caller;
        how_ = How::scanning;
        return Step::done;
      }
    }
    how_ = How::frame_pointer;
    return step_by_frame_pointer(registers_, stack_);
  }

  /// The callee's tables have led to no return address. Returns whether its code says otherwise.
  bool retry_by_scanning() {
    const Rule* const rule = callee_.place.rule;
    if (rule == nullptr || how_ != How::tables || rule->signal_frame) return false;
    const CodeAddress& code = callee_.place.code;
    const Rule& scanned = caches_->rules.scan(
        *code.module, {code.address + (callee_.interrupted ? 0 : 1), callee_.interrupted});
    Registers caller = callee_.registers;
    if (!scanned.is_scanned || step_compact(scanned, caller, stack_) != Step::done ||
        caller.sp() == registers_.sp())
      return false;
    tables_were_wrong_ = true;
    registers_ = caller;
    how_ = How::scanning;
    return true;
  }

  /// Generated code leaves its function in many ways, and scanning may have followed the wrong one.
  bool retry_by_frame_pointer() {
    const Rule* const rule = callee_.place.rule;
    Registers caller = callee_.registers;
    if (rule == nullptr || !rule->is_scanned || how_ != How::scanning ||
        !callee_.place.code.module->is_generated() ||
        step_by_frame_pointer(caller, stack_) != Step::done)
      return false;
    registers_ = caller;
    how_ = How::frame_pointer;
    return true;
  }

  /// Ends the stack at a return address that belongs to no frame. If that is surely the slot for
  /// the callee's return address, nobody has called it, and it is the entry of a fiber.
  std::optional<Cut> end_before(const Place& place) {
    const Module* const module = place.code.module;
    // A return address outside all modules may be garbage, so it gets no frame.
    if (place.rule == nullptr && (interrupted_ || module != nullptr)) {
      frames_->push_back(place.code);
      return module != nullptr ? Cut::unreadable_module : Cut::unknown_code;
    }
    const std::uint64_t pc = registers_.pc();
    const bool is_no_address =
        pc < 4096 || pc >> arch::kAddressBits != 0 || pc - stack_.start <= stack_.bytes.size();
    if (place.rule == nullptr && !is_no_address) return Cut::unknown_code;
    const bool is_planted = place.rule == nullptr || place.rule->kind == Rule::Kind::fiber_base ||
                            place.rule->kind == Rule::Kind::planted;
    // That is what wrong tables say most often, and an entry that never calls is rare.
    const bool is_frameless = callee_.interrupted && callee_.place.rule != nullptr &&
                              callee_.place.rule->cfa_offset == arch::kEntryFrameSize &&
                              place.rule == nullptr;
    const bool is_sure = !is_frameless && how_ != How::frame_pointer &&
                         callee_.how != How::frame_pointer && !tables_were_wrong_ &&
                         registers_.sp() % 16 == 0;
    if (is_planted && is_sure &&
        (how_ == How::tables || place.rule != nullptr ||
         !callee_.place.code.module->is_generated()))
      return std::nullopt;
    return reason_by_callee(how_ != How::tables && !tables_were_wrong_);
  }

  [[nodiscard]] Cut reason_by_callee(bool lacks_tables) const noexcept {
    if (!lacks_tables) return Cut::bad_frame;
    return callee_.place.code.module->is_generated() ? Cut::unknown_code : Cut::no_unwind_info;
  }

  /// Go's runtime has switched from a goroutine's stack, which is not in the copy. This adds its
  /// frames if the sample's chain of frame pointers passes through here and reaches a root.
  void follow_chain() {
    const auto wanted = registers_.get(arch::kFramePointer);
    ByteReader chain{state_->chain};
    for (auto record = state_->registers.get(arch::kFramePointer); record != wanted;
         record = stack_.word(*record)) {
      if (!record || chain.take(8).empty()) return;
    }
    const std::size_t known = frames_->size();
    while (wanted && !chain.rest().empty()) {
      const Place place = locate(arch::plain_return_address(chain.read<std::uint64_t>()), false);
      if (!is_in_code(place) || place.code.module != callee_.place.code.module) break;
      frames_->push_back(place.code);
      if (place.rule->kind == Rule::Kind::outermost) return;
    }
    frames_->resize(known);
  }

  bool end(std::optional<Cut> outcome) noexcept {
    outcome_ = outcome;
    return false;
  }

  Caches* caches_;
  const ThreadState* state_;
  AddressSpace* space_;
  const GetJitCode* get_jit_;
  std::vector<CodeAddress>* frames_;
  JitCode* jit_ = nullptr;

  Registers registers_;
  StackCopy stack_;
  bool interrupted_ = true;
  How how_ = How::tables;
  Callee callee_;
  bool in_handler_ = false;
  bool tables_were_wrong_ = false;
  std::uint64_t root_sp_ = 0;
  std::optional<Cut> outcome_;
};

}  // namespace sideband::detail
