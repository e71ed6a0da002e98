#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sideband/detail/core/index_table.hpp"
#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/unwind/fast_path.hpp"
#include "sideband/detail/unwind/module_rules.hpp"
#include "sideband/detail/unwind/rule.hpp"

namespace sideband::detail {

/// Why a stack does not reach its thread's first frame.
enum class Cut : std::uint8_t {
  stack_size,
  stack_unreadable,
  signal_stack,
  no_unwind_info,
  unreadable_module,
  unknown_code,
  bad_frame,
  too_deep,
  hit_burst,
};

/// The name in `Health::stacks_cut`. Recordings hold these, so they never change.
inline std::string_view reason(Cut cut) noexcept {
  switch (cut) {
    case Cut::stack_size: return "stack_size";
    case Cut::stack_unreadable: return "stack_unreadable";
    case Cut::signal_stack: return "signal_stack";
    case Cut::no_unwind_info: return "no_unwind_info";
    case Cut::unreadable_module: return "unreadable_module";
    case Cut::unknown_code: return "unknown_code";
    case Cut::bad_frame: return "bad_frame";
    case Cut::too_deep: return "too_deep";
    case Cut::hit_burst: return "hit_burst";
  }
  return {};
}

/// A thread's user state at a sample.
struct ThreadState {
  Registers registers;
  Bytes stack;
  bool stack_filled_copy = false;  ///< The stack may go on past the copy.
  Instant time;
};

/// Walks copied stacks without frame pointers, and never guesses: where the tables end, the stack
/// is cut. For one thread.
class Unwinder {
 public:
  static constexpr std::size_t kMaxFrames = 512;

  /// Appends the frames, leaf first. A caller's address is inside its call instruction.
  /// Returns nothing if the stack is whole.
  std::optional<Cut> unwind(const ThreadState& state, AddressSpace& space,
                            std::vector<CodeAddress>& frames) {
    if (rules_.size() >= kMaxRules) *this = {};
    Registers registers = state.registers;
    const StackCopy stack{registers.sp(), state.stack};
    prefetch(state.stack);
    fast_path_.sync_with(space);
    const bool steady = space.is_steady_at(state.time);
    bool interrupted = true;
    bool in_handler = false;
    for (std::size_t depth = 0; depth < kMaxFrames; ++depth) {
      if (registers.pc() == 0) return std::nullopt;  // The convention for the end of a stack.
      // A failed try of the fast path may walk most of the stack, so try only at depths 1, 2, 4,
      // 8...
      const bool cacheable = steady && !interrupted;
      if (cacheable && std::has_single_bit(depth) &&
          fast_path_.unwind_rest(registers, stack, kMaxFrames - depth, frames))
        return std::nullopt;
      const auto call_offset = static_cast<std::uint64_t>(!interrupted);
      const CodeAddress code = space.find(registers.pc() - call_offset, state.time);
      if (code.module == nullptr || !code.module->image)
        return cut_without_image(code, interrupted, frames);

      const Rule& rule = rule_for(*code.module, code.address + call_offset, interrupted);
      if (cacheable) fast_path_.insert(registers.pc(), code, rule);
      if (rule.kind == Rule::Kind::fiber_base) return std::nullopt;
      if (rule.kind == Rule::Kind::implausible) return Cut::bad_frame;
      frames.push_back({code.module, code.address + (rule.signal_frame ? call_offset : 0)});
      if (rule.kind == Rule::Kind::missing) return Cut::no_unwind_info;
      if (is_first_frame(rule, registers)) return std::nullopt;

      const Step step = step_to_caller(rule, registers, stack);
      if (step != Step::done) return cut_reason(step, state, registers.sp(), in_handler);
      interrupted = rule.signal_frame;
      in_handler |= interrupted;
    }
    return Cut::too_deep;
  }

  /// Releases the tables of modules that have been unloaded.
  void release_unused() {
    std::erase_if(tables_, [](const auto& entry) { return entry.second.module.expired(); });
  }

 private:
  static constexpr std::size_t kMaxRules = 65536;

  struct CachedRule {
    std::uint64_t address;
    ModuleId module;
    bool interrupted;
    Rule rule;
  };

  struct Table {
    std::weak_ptr<const Module> module;
    std::unique_ptr<ModuleRules> rules;
  };

  /// Another CPU wrote the copy, so it is not in our cache. Each step depends on the one before, so
  /// without this the cache misses would come one after another.
  static void prefetch(Bytes stack) noexcept {
    constexpr std::size_t kPrefetchBytes = 2048;
    for (std::size_t at = 0; at < std::min(stack.size(), kPrefetchBytes); at += 64) {
      __builtin_prefetch(stack.data() + at);
    }
  }

  /// Ends a stack in code that has no image. A return address outside all modules may be garbage,
  /// so it gets no frame.
  static Cut cut_without_image(const CodeAddress& code, bool interrupted,
                               std::vector<CodeAddress>& frames) {
    if (interrupted || code.module != nullptr) frames.push_back(code);
    return code.module != nullptr ? Cut::unreadable_module : Cut::unknown_code;
  }

  static bool is_first_frame(const Rule& rule, const Registers& registers) noexcept {
    return rule.kind == Rule::Kind::outermost ||
           (rule.kind == Rule::Kind::new_thread && registers.get(arch::kSystemCallResult) == 0U);
  }

  static Cut cut_reason(Step failure, const ThreadState& state, std::uint64_t sp,
                        bool in_handler) noexcept {
    if (in_handler && sp - state.registers.sp() > state.stack.size()) return Cut::signal_stack;
    if (failure == Step::impossible) return Cut::bad_frame;
    return state.stack_filled_copy ? Cut::stack_size : Cut::stack_unreadable;
  }

  /// Valid until the next call.
  const Rule& rule_for(const Module& module, std::uint64_t address, bool interrupted) {
    const auto found = index_.intern(mix(raw(module.id), address << 8U), [&](std::uint32_t index) {
      const CachedRule& cached = rules_[index];
      return cached.address == address && cached.module == module.id &&
             cached.interrupted == interrupted;
    });
    if (found.is_new) {
      rules_.push_back({address, module.id, interrupted, find_rule(module, address, interrupted)});
    }
    return rules_[found.index].rule;
  }

  Rule find_rule(const Module& module, std::uint64_t address, bool interrupted) {
    Table& table = tables_[module.id];
    if (!table.rules) table = {module.weak_from_this(), std::make_unique<ModuleRules>(module)};
    return table.rules->find({address, interrupted});
  }

  FastPathCache fast_path_;
  IndexTable index_;
  std::vector<CachedRule> rules_;
  std::unordered_map<ModuleId, Table> tables_;
};

}  // namespace sideband::detail
