#pragma once

#include <sys/prctl.h>
#include <ucontext.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "sideband/detail/capture/stack_copier.hpp"
#include "sideband/detail/os/hook_thread.hpp"
#include "sideband/detail/os/saved_errno.hpp"
#include "sideband/detail/tree/membership.hpp"
#include "sideband/detail/unwind/machine.hpp"

namespace sideband::detail {

/// Leaves the calling thread's stack in the tree's pool, from inside a hook. It takes no lock,
/// allocates nothing, and leaves the unwinding to the agent.
class CallWriter {
 public:
  explicit CallWriter(PoolRecord::Kind kind) noexcept : kind_{kind} {
    if (!self_ || Membership::pool() == nullptr) return;
    const LiveSettings settings = self_.tree().header().settings.applied();
    if (kind == PoolRecord::Kind::allocation ? settings.heap == 0 : !settings.locks) return;
    const std::span<SamplePool> pools = self_.tree().call_pools(kind);
    if (!pools.empty())
      pool_ = &pools[static_cast<std::size_t>(Membership::pool() - self_.tree().pools().data())];
  }

  /// False if no agent would read it.
  explicit operator bool() const noexcept { return pool_ != nullptr; }

  [[nodiscard]] std::size_t backlog() const noexcept { return pool_->backlog(); }

  /// False if there was no room, which is counted.
  [[gnu::noinline]] bool write(const CallDetails& call, Instant time) const noexcept {
    ucontext_t context{};
    ::getcontext(&context);
    const std::uint64_t sp = Registers::from_context(context.uc_mcontext).sp();
    const StackCopier copier;
    const std::size_t usual = self_.tree().stack_bytes();
    const std::size_t wanted = copier.depth(sp).value_or(usual);
    const auto fill = [&](PoolRecord& record, std::span<char> data) {
      record.kind = kind_;
      record.thread = Membership::thread();
      record.nanos = time.time_since_epoch().count();
      ::prctl(PR_GET_NAME, record.name.data());
      record.context = context.uc_mcontext;
      record.size = copier.copy_from_call(sp, data.first(wanted <= data.size() ? wanted : usual));
      record.call = call;
    };
    const auto slot =
        pool_->write(Membership::process(), fill,
                     wanted > usual ? SamplePool::Size::large : SamplePool::Size::usual);
    written().store(true, std::memory_order_relaxed);
    if (slot && pool_->is_filling_up(*slot)) self_.tree().ring();
    return slot.has_value();
  }

  /// Whether this process has written any since the last call.
  static bool take_written() noexcept { return written().exchange(false); }

 private:
  static std::atomic<bool>& written() noexcept {
    static constinit std::atomic<bool> any{false};
    return any;
  }

  SavedErrno saved_;
  SilentCalls silent_{HookThread::own()};
  Membership self_;
  PoolRecord::Kind kind_;
  const SamplePool* pool_ = nullptr;
};

}  // namespace sideband::detail
