#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sideband/detail/bpf/side_band.hpp"
#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/perf/records.hpp"
#include "sideband/detail/symbols/frame.hpp"
#include "sideband/detail/unwind/unwinder.hpp"

namespace sideband::detail {

/// A stack before its kernel addresses have been told apart from BPF ones. Its modules are valid
/// until the address space next changes.
struct RawStack {
  Instant time;
  std::vector<std::uint64_t> kernel;
  std::vector<CodeAddress> user;
  std::optional<Cut> cut;
  std::uint64_t root_sp = 0;  ///< Of a whole stack.
};

/// Turns samples into frames. For the capture thread.
class StackReader {
 public:
  /// From now on, kernel addresses in BPF programs become BPF frames.
  void use_side_band(SideBand& side_band) noexcept { side_band_ = &side_band; }

  /// Lets go of the tables of modules that no process has any more.
  void release_unused() { unwinder_.release_unused(); }

  /// Each result is valid until the next call of that function.
  RawStack& read(const SampleRecord& sample, AddressSpace& space, Instant time,
                 const GetJitCode& jit) {
    read_kernel_side(sample, time);
    // io_uring's workers and threads that are exiting have no user side.
    if (!sample.registers.empty()) {
      const ThreadState state{Registers::from_sample(sample.registers), sample.stack,
                              sample.stack_filled_copy, time, sample.user_chain};
      stack_.cut = unwinder_.unwind(state, space, stack_.user, jit);
      stack_.root_sp = unwinder_.root_sp();
    }
    if (stack_.user.empty() && stack_.kernel.empty()) stack_.cut = Cut::stack_unreadable;
    return stack_;
  }

  RawStack& read_kernel_side(const SampleRecord& sample, Instant time) {
    start(time);
    for_each_kernel_address(sample.kernel_chain,
                            [&](std::uint64_t address) { stack_.kernel.push_back(address); });
    return stack_;
  }

  /// For a thread's registers and stack that were not copied by a perf event.
  RawStack& read(const ThreadState& state, AddressSpace& space, Instant time,
                 const GetJitCode& jit) {
    start(time);
    stack_.cut = unwinder_.unwind(state, space, stack_.user, jit);
    return stack_;
  }

  /// Leaf first. BPF frames are recognized only in a stack from before `settled`.
  std::span<const Frame> frames(const RawStack& stack, Instant settled) {
    frames_.clear();
    for (const std::uint64_t address : stack.kernel) {
      frames_.push_back(side_band_ != nullptr && stack.time <= settled
                            ? kernel_frame(address, stack.time)
                            : Frame::kernel(address));
    }
    for (const CodeAddress& code : stack.user)
      frames_.push_back(Frame::native(code.module, code.address));
    if (stack.cut) frames_.push_back(Frame::truncated());
    return frames_;
  }

 private:
  void start(Instant time) {
    stack_.time = time;
    stack_.cut.reset();
    stack_.root_sp = 0;
    stack_.user.clear();
    stack_.kernel.clear();
  }

  [[nodiscard]] Frame kernel_frame(std::uint64_t address, Instant time) const {
    if (const auto place = side_band_->cache().resolve(address, time)) {
      // A return address is just past its call, and may be on the next source line, so step back.
      // The exception is a function that was interrupted at its first instruction.
      const bool calls =
          !frames_.empty() && place->program->function_at(place->offset)->address != address;
      return Frame::bpf(*place->program,
                        static_cast<CodeOffset>(raw(place->offset) - (calls ? 1 : 0)));
    }
    const Stub* const stub = side_band_->stubs().resolve(address, time);
    return stub != nullptr ? Frame::stub(*stub, address) : Frame::kernel(address);
  }

  Unwinder unwinder_;
  SideBand* side_band_ = nullptr;

  // Reused, so that a sample allocates nothing.
  RawStack stack_;
  std::vector<Frame> frames_;
};

}  // namespace sideband::detail
