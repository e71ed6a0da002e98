#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/process_filter.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/sources/probe/budget.hpp"
#include "sideband/detail/sources/probe/hit_output.hpp"
#include "sideband/detail/sources/probe/plan.hpp"

namespace sideband::detail {

/// Names a group of sites, among those of all probes.
enum class GroupId : std::uint32_t {};

/// How a hit's data starts. A word for each argument follows: its value, or for a string its
/// address, and then `kProbeStringBytes` more.
struct HitHead {
  GroupId group;
  std::uint32_t failed;  ///< A bit for each argument that could not be read, or is unavailable.
  std::uint64_t address;
};

inline std::size_t slot_size(const std::optional<Fetch>& fetch) noexcept {
  return 8 + (fetch && fetch->string_bytes != 0 ? kProbeStringBytes : 0);
}

/// Whose calls a program keeps.
enum class Callers : std::uint8_t { root, children, all };

/// Writes the program for one list of arguments. It keeps the target's calls, fetches the
/// arguments, asks the user's handler if there is one, and writes the hit.
class Prologue {
 public:
  struct Parts {
    GroupId group;
    const FetchList& fetches;
    bool in_kernel;
    bool has_handler;  ///< The caller appends the handler's code to the result.
    const ProbeBudget& budget;
    const HitOutput& output;
    const ProcessFilter& filter;
    Callers callers;
  };

  static std::vector<bpf_insn> write(const Parts& parts) {
    Prologue prologue{parts};
    Assembler& code = prologue.code_;
    const auto handler = code.new_mark();
    const auto charge = code.new_mark();
    code.move(kContext, r1);
    // The root's own program has charged the trap.
    if (parts.callers == Callers::children) parts.filter.jump_if_root(code, true, prologue.done_);
    prologue.check_budget();
    prologue.skip_other_callers();
    prologue.fetch_all();
    if (parts.has_handler) {
      prologue.pass_arguments();
      code.call(handler);
      code.apply(BPF_LSH, r0, 32);  // It returns an int.
      code.jump_if(BPF_JEQ, r0, 0, charge);
    }
    prologue.write_hit(charge);
    code.place(charge);
    code.call(BPF_FUNC_ktime_get_ns);
    code.apply(BPF_SUB, r0, kStart);
    code.add_atomically(kAccount, offsetof(ProbeBudget::Account, spent), r0);
    code.place(prologue.done_);
    code.exit_with(0);
    code.place(handler);
    return std::move(code).finish();
  }

 private:
  using enum Assembler::Register;
  static constexpr Assembler::Register kContext = r6;
  static constexpr Assembler::Register kStart =
      r7;  ///< The start time, moved back by the costs that the program cannot measure.
  static constexpr Assembler::Register kAccount = r8;
  static constexpr Assembler::Register kFailed = r9;

  explicit Prologue(const Parts& parts) : parts_{parts} {
    for (const auto& fetch : parts.fetches) size_ += static_cast<int>(slot_size(fetch));
  }

  /// Ignores calls by other processes, and by the agent's threads. A kernel function is probed for
  /// all tasks, and a `vfork` child shares our breakpoints. Recording the agent's own calls would
  /// cause more of them.
  void skip_other_callers() {
    parts_.callers == Callers::root ? parts_.filter.jump_if_root(code_, false, done_)
                                    : parts_.filter.jump_unless_target(code_, done_);

    const auto application_thread = code_.new_mark();
    code_.move_stack_address(r1, -16);
    code_.move(r2, 16);
    code_.call(BPF_FUNC_get_current_comm);
    code_.load(r1, frame, -16);
    code_.move_wide(r2, load<std::uint64_t>(kAgentThreadNames.front()));
    code_.jump_if(BPF_JNE, r1, r2, application_thread);
    code_.load(r1, frame, -8, BPF_W);
    for (const std::string_view name : kAgentThreadNames)
      code_.jump_if(BPF_JEQ, r1, load<std::int32_t>(name, 8), done_);
    code_.place(application_thread);
  }

  /// This comes before the check of the caller, because other processes' calls cost a trap too.
  void check_budget() {
    using Account = ProbeBudget::Account;
    const auto within = code_.new_mark();
    code_.call(BPF_FUNC_ktime_get_ns);
    code_.move(kStart, r0);
    code_.move_map_value(kAccount, parts_.budget.map());
    code_.move(r1, parts_.in_kernel ? ProbeBudget::kKernelTrapNanos : ProbeBudget::kTrapNanos);
    code_.add_atomically(kAccount, offsetof(Account, spent), r1);
    code_.load(r1, kAccount, offsetof(Account, refused_at));
    code_.jump_if(BPF_JNE, r1, 0, done_);
    code_.load(r1, kAccount, offsetof(Account, spent));
    code_.load(r2, kAccount, offsetof(Account, allowed));
    code_.jump_if(BPF_JSLE, r1, r2, within);
    code_.store(kAccount, offsetof(Account, refused_at), kStart);
    code_.jump(done_);
    code_.place(within);
  }

  void fetch_all() {
    for (int at = -size_; at < 0; at += 8) code_.store(frame, at, 0);
    code_.move(kFailed, 0);
    int slot = -size_ + static_cast<int>(sizeof(HitHead));
    for (const auto& fetch : parts_.fetches) {
      const auto next = code_.new_mark();
      const auto failed = code_.new_mark();
      if (fetch) fetch_one(*fetch, slot, failed);
      // The verifier refuses code that cannot be reached.
      if (!fetch || fetch->place.in_memory || !fetch->place.loads.empty()) {
        if (fetch) code_.jump(next);
        code_.place(failed);
        code_.apply(BPF_OR, kFailed, 1 << slots_.size());
      }
      code_.place(next);
      slots_.push_back(std::exchange(slot, slot + static_cast<int>(slot_size(fetch))));
    }
    code_.store(frame, -size_, static_cast<std::int32_t>(parts_.group), BPF_W);
    code_.store(frame, -size_ + 4, kFailed, BPF_W);
    code_.load(r1, kContext, saved(kCodeRegister).offset);
    code_.store(frame, -size_ + 8, r1);
  }

  /// Reads from the address in r3 into `slot`. Kernel functions are also passed user addresses,
  /// which are told apart by being positive. A read that fails leaves zeros.
  void read(int slot, unsigned size, bool string, Assembler::Mark failed) {
    const auto user = code_.new_mark();
    const auto end = code_.new_mark();
    code_.move_stack_address(r1, slot);
    code_.move(r2, static_cast<std::int32_t>(size));
    if (parts_.in_kernel) {
      code_.jump_if(BPF_JSGE, r3, 0, user);
      code_.call(string ? BPF_FUNC_probe_read_kernel_str : BPF_FUNC_probe_read_kernel);
      code_.jump(end);
    }
    code_.place(user);
    code_.call(string ? BPF_FUNC_probe_read_user_str : BPF_FUNC_probe_read_user);
    code_.place(end);
    code_.jump_if(BPF_JSLT, r0, 0, failed);
  }

  void add_to_word(std::uint64_t offset) {
    if (offset == 0) return;
    code_.move_wide(r1, offset);
    code_.apply(BPF_ADD, r3, r1);
  }

  void fetch_one(const Fetch& fetch, int slot, Assembler::Mark failed) {
    const Place& place = fetch.place;
    place.base ? code_.load(r3, kContext, saved(*place.base).offset) : code_.move(r3, 0);
    add_to_word(place.addend);
    for (const std::uint64_t offset : place.loads) {
      read(slot, 8, false, failed);
      code_.load(r3, frame, slot);
      code_.store(frame, slot, 0);
      add_to_word(offset);
    }
    if (fetch.string_bytes != 0) {
      code_.store(frame, slot, r3);
      return read(slot + 8, fetch.string_bytes, true, failed);
    }
    // Only the value's own bytes, since the next may be on a page that is not mapped.
    if (place.in_memory) {
      read(slot, (place.shift + fetch.bits + 7) / 8, false, failed);
      code_.load(r3, frame, slot);
    }
    code_.apply(BPF_LSH, r3, static_cast<std::int32_t>(64 - fetch.bits - place.shift));
    code_.apply(fetch.is_signed ? BPF_ARSH : BPF_RSH, r3,
                static_cast<std::int32_t>(64 - fetch.bits));
    code_.store(frame, slot, r3);
  }

  /// A handler gets a string as the address of our copy.
  void pass_arguments() {
    code_.move(r1, kContext);
    code_.move(r2, kFailed);
    std::size_t index = 0;
    for (const Assembler::Register to : {r3, r4, r5}) {
      if (index >= slots_.size()) {
        code_.move(to, 0);
      } else if (slot_size(parts_.fetches[index]) > 8) {
        code_.move_stack_address(to, slots_[index] + 8);
      } else {
        code_.load(to, frame, slots_[index]);
      }
      ++index;
    }
  }

  void write_hit(Assembler::Mark written) {
    code_.apply(BPF_SUB, kStart, ProbeBudget::kCaptureNanos);
    for (const HitOutput::Tier& tier : parts_.output.tiers()) {
      code_.move(r1, kContext);
      code_.move_map(r2, tier.events);
      code_.move_wide(r3, BPF_F_CURRENT_CPU);
      code_.move_stack_address(r4, -size_);
      code_.move(r5, size_);
      code_.call(BPF_FUNC_perf_event_output);
      code_.jump_if(BPF_JEQ, r0, 0, written);
    }
    code_.move(r1, 1);
    code_.add_atomically(kAccount, offsetof(ProbeBudget::Account, lost), r1);
  }

  const Parts& parts_;
  Assembler code_;
  Assembler::Mark done_ = code_.new_mark();
  int size_ = sizeof(HitHead);
  std::vector<int> slots_;
};

}  // namespace sideband::detail
