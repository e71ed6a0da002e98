#pragma once

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <new>
#include <optional>
#include <thread>

#include "sideband/detail/os/fork_guard.hpp"
#include "sideband/detail/os/threads.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

namespace sideband::detail {

/// This process's place in its tree. Code on the application's threads makes one for as long as it
/// uses the shared memory. It tests false if there is no tree, and in a child that has not joined,
/// such as one of `vfork`. It is async-signal-safe, apart from `enter` and `leave`.
class Membership {
 public:
  [[gnu::hot]] Membership() noexcept {
    State& own = state();
    if (own.tree.load() == nullptr || own.silenced.load()) return;
    ++own.users;
    counted_ = true;
    if (own.guard->in_creator()) tree_ = own.tree.load();
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    if (counted_) --state().users;
  }

  explicit operator bool() const noexcept { return tree_ != nullptr; }

  [[nodiscard]] TreeMemory& tree() const noexcept { return *tree_; }
  /// Where the table was full, this is a stand-in that nobody reads.
  [[nodiscard]] static Member& member() noexcept { return *state().member; }
  /// Null if this process's user has none.
  [[nodiscard]] static const SamplePool* pool() noexcept { return state().pool.load(); }

  /// As the agent numbers it.
  [[nodiscard]] static TaskId process() noexcept { return state().process; }

  /// The calling thread. In another pid namespace than the agent's, only the main thread's number
  /// there is known, and the others get one that no task has.
  [[nodiscard]] static TaskId thread() noexcept {
    const State& own = state();
    const TaskId id = own_thread();
    if (!own.nested) return id;
    if (id == own_process()) return own.process;
    return static_cast<TaskId>(1U << 31U | ((raw(own.process) << 9U) + raw(id)));
  }

  [[nodiscard]] static bool is_nested() noexcept { return state().nested; }

  void set_flag(std::uint32_t flag) const noexcept {
    if ((member().flags.fetch_or(flag) & flag) != 0) return;
    ++tree_->header().flag_changes;
    tree_->ring();
  }

  /// Waits briefly until the agent has read all that happened so far.
  void await_round() const noexcept {
    tree_->ask(tree_->header().round, std::chrono::milliseconds{100});
  }

  /// Call it after a change of user. A process that can no longer become the first user moves to
  /// its own user's pool. Unless it `runs_agent`, it gives up the other pools.
  void follow_user(bool runs_agent) const noexcept {
    State& own = state();
    const std::span<SamplePool> pools = tree_->pools();
    if (pools.size() < 2 || own.other_pools_hidden) return;
    std::array<uid_t, 3> ids{};
    ::getresuid(ids.data(), &ids[1], &ids[2]);
    for (const uid_t id : ids) {
      if (id == 0 || id == tree_->first_user()) return;
    }
    const SamplePool* const pool = claim_pool(pools, ids[1]);
    own.pool.store(pool);
    if (pool == nullptr) set_flag(Member::kHasNoPool);
    if (runs_agent) return;
    own.other_pools_hidden = true;
    tree_->hide_pools(pool);
  }

  /// From now on no object tests true here or in a child, since a system call could be fatal.
  static void silence() noexcept { state().silenced.store(true); }

  [[nodiscard]] static bool is_silenced() noexcept { return state().silenced.load(); }

  /// Waits briefly for the other threads' objects to end. False if more than `own` remain.
  static bool await_other_users(int own) noexcept {
    for (int round = 0; round < 100 && state().users.load() > own; ++round)
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    return state().users.load() <= own;
  }

  /// Makes this process the first of a tree, which must live until `leave`.
  static Result<void> enter(TreeMemory& tree) {
    State& own = state();
    if (own.guard == nullptr) {
      auto guard = ForkGuard::create();
      if (!guard) return guard.error();
      own.guard = new ForkGuard{std::move(*guard)};
    }
    if (!own.guard->in_creator()) own.users.store(0);
    own.guard->adopt();
    own.nested = own.other_pools_hidden = false;
    own.silenced.store(false);
    own.pool.store(tree.pools().empty() ? nullptr : tree.pools().data());
    join(tree, own_process(), {}, 0, {});
    own.tree.store(&tree);
    return {};
  }

  /// Call it in a forked child of a member. False if the child cannot join.
  static bool enter_child() noexcept {
    State& own = state();
    TreeMemory* const tree = own.tree.load();
    if (tree == nullptr || own.silenced.load()) return false;
    own.users.store(0);
    own.nested = own.nested || ::getppid() == 0;
    const std::optional<TaskId> id = own.nested ? outer_process(*tree) : own_process();
    if (!id) return false;
    own.guard->adopt();
    join(*tree, *id, own.process, own.pool.load() == nullptr ? Member::kHasNoPool : 0,
         own.unloaded_at.load());
    return true;
  }

  /// For a child that does not join. It gives up the others' samples, and makes no system call if
  /// it is silenced.
  static void forget_in_child() noexcept {
    TreeMemory* const tree = state().tree.exchange(nullptr);
    if (tree == nullptr || is_silenced()) return;
    tree->hide_pools(nullptr);
  }

  static void note_unload() noexcept {
    const Instant time = now();
    state().unloaded_at.store(time);
    member().unloaded_at.set(time);
  }

  /// False if a thread may still be using the tree's memory, which must then stay mapped.
  static bool leave() noexcept {
    if (const Membership self; self) {
      member().cpu_at_exit.set(ProcessCpu::read());
      member().left_at.set(now());
    }
    state().tree.store(nullptr);
    return await_other_users(0);
  }

 private:
  struct State {
    std::atomic<TreeMemory*> tree;
    std::atomic<int> users;
    std::atomic<bool> silenced;
    std::atomic<const SamplePool*> pool;
    std::atomic<Instant> unloaded_at;
    ForkGuard* guard;
    Member* member;
    Member unlisted;
    TaskId process;
    bool nested;  ///< In a pid namespace below the agent's.
    bool other_pools_hidden;
  };

  static State& state() noexcept {
    static constinit State own{};
    return own;
  }

  static void join(const TreeMemory& tree, TaskId process, TaskId parent, std::uint32_t flags,
                   Instant unloaded_at) noexcept {
    constexpr std::uint32_t kJoinsPerRing = 256;
    State& own = state();
    Member* const listed = tree.add_member(process);
    own.member = listed != nullptr ? listed : &own.unlisted;
    own.process = process;
    own.member->parent.store(parent);
    own.member->flags.store(flags);
    own.member->unloaded_at.set(unloaded_at);
    own.member->joined_at.set(now());
    if (++tree.header().joins % kJoinsPerRing == 0) tree.ring();
  }

  static std::optional<TaskId> outer_process(const TreeMemory& tree) noexcept {
    std::array<char, 16> name{};
    if (!tree.sees_first_procfs() || ::readlink("/proc/self", name.data(), name.size() - 1) <= 0)
      return std::nullopt;
    const auto id = parse_unsigned(name.data());
    return id ? std::optional{static_cast<TaskId>(*id)} : std::nullopt;
  }

  /// Null if other users have them all.
  static const SamplePool* claim_pool(std::span<SamplePool> pools, uid_t user) noexcept {
    for (std::size_t index = 1; index < pools.size(); ++index) {
      std::uint32_t holder = 0;
      if (pools.front().users()[index].compare_exchange_strong(holder, user + 1) ||
          holder == user + 1)
        return &pools[index];
    }
    return nullptr;
  }

  TreeMemory* tree_ = nullptr;
  bool counted_ = false;
};

}  // namespace sideband::detail
