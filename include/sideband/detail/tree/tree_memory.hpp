#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/capabilities.hpp"
#include "sideband/detail/os/cpus.hpp"
#include "sideband/detail/os/futex.hpp"
#include "sideband/detail/os/loaded_notes.hpp"
#include "sideband/detail/tree/sample_pool.hpp"
#include "sideband/detail/tree/shared_settings.hpp"

// The memory that a process shares with its forked descendants. One of them runs the agent. Any of
// them may write anything here, so a reader checks each value that it uses.

namespace sideband::detail {

/// Which threads the agent wants to have a CPU timer.
enum class TimerMode : std::uint32_t { off, new_threads, all };

/// A time in shared memory. It starts as none.
class SharedInstant {
 public:
  void set(Instant time) noexcept { nanos_.store(time.time_since_epoch().count()); }
  /// Never in the future, and `Instant{}` for none.
  [[nodiscard]] Instant get() const noexcept {
    const std::int64_t nanos = nanos_.load();
    return nanos <= 0 ? Instant{} : std::min(Instant{Nanos{nanos}}, now());
  }

 private:
  std::atomic<std::int64_t> nanos_;
};

class SharedCpu {
 public:
  void set(const ProcessCpu& cpu) noexcept {
    user_.store(cpu.user.count());
    system_.store(cpu.system.count());
    is_set_.store(1);
  }
  void clear() noexcept { is_set_.store(0); }

  /// Each part is at most `most`.
  [[nodiscard]] std::optional<ProcessCpu> get(Nanos most) const noexcept {
    if (is_set_.load() == 0) return std::nullopt;
    return ProcessCpu{std::clamp(Nanos{user_.load()}, Nanos{}, most),
                      std::clamp(Nanos{system_.load()}, Nanos{}, most)};
  }

 private:
  std::atomic<std::int64_t> user_;
  std::atomic<std::int64_t> system_;
  std::atomic<std::uint32_t> is_set_;
};

/// What one process and the agent tell each other.
struct Member {
  // Bits of `flags`: why timers may not reach it.
  static constexpr std::uint32_t kSandboxed = 1;
  static constexpr std::uint32_t kBlocksSignal = 2;
  static constexpr std::uint32_t kHasNoPool = 4;
  static constexpr std::uint32_t kLacksTimer = 8;
  // Bits of `requests`, which its standby thread serves.
  static constexpr std::uint32_t kFindThreads = 1;
  static constexpr std::uint32_t kPublishMappings = 2;

  SharedInstant joined_at;  ///< Set after the parent, the flags and `unloaded_at`.
  std::atomic<TaskId> parent;
  std::atomic<std::uint32_t> flags;
  std::atomic<std::uint32_t> requests;
  SharedInstant unloaded_at;  ///< When it last unloaded a library.
  SharedInstant left_at;      ///< When it stopped its `Agent`.
  SharedCpu cpu_at_exit;      ///< Or when it left.
  SharedCpu children_cpu_at_exit;
  SharedCpu cpu_when_reaped;  ///< By its parent's `wait`, and so with that of its own children.
};

/// Something that any process may ask the agent for.
struct SharedRequest {
  std::atomic<std::uint32_t> asked;
  Futex served;

  [[nodiscard]] bool has_served(std::uint32_t ticket) const noexcept {
    return static_cast<std::int32_t>(served.load() - ticket) >= 0;
  }

  void serve_up_to(std::uint32_t ticket) noexcept {
    if (served.exchange(ticket) != ticket) futex_wake(served);
  }
};

struct TreeHeader {
  static constexpr std::size_t kMaxMembers = 8192;

  Futex seat;      ///< For `Seat`.
  Futex doorbell;  ///< A change wakes the agent.
  std::atomic<TimerMode> timer_mode;
  std::atomic<std::uint32_t> ring_at_new_task;
  std::atomic<std::uint32_t> publish_mappings_at_exit;
  std::atomic<std::uint32_t>
      has_deep_fibers;                      ///< Stacks whose end is unknown are to get large slots.
  std::atomic<std::uint32_t> joins;         ///< Counts new members.
  std::atomic<std::uint32_t> flag_changes;  ///< Counts changes of their flags.

  SharedSettings settings;

  SharedRequest round;  ///< Served once the agent has read everything up to the request.
  SharedRequest flush;
  SharedRequest health;
  std::atomic<std::int32_t> flush_code;  ///< 0, or the error of the last flush.
  std::array<char, 512> flush_message;
  std::atomic<std::uint32_t> health_version;  ///< Odd while the next two are being written.
  std::atomic<std::uint32_t> health_size;
  std::array<char, 32768> health_bytes;

  /// The process that has each of `members`; 0 for a free one.
  std::array<std::atomic<TaskId>, kMaxMembers> owners;
  std::array<Member, kMaxMembers> members;
};

inline Sharing sharing_of(const Config& config) noexcept {
  return config.fork == ForkMode::follow ? Sharing::with_children : Sharing::none;
}

class TreeMemory {
 public:
  static constexpr std::size_t kCallSlots = 1024;

  /// Call it on a thread of the application's. With `may_change` it has room for all that a
  /// `SettingsChange` can ask for, since children share only what exists when they are forked.
  static Result<std::shared_ptr<TreeMemory>> create(const Config& config, bool may_change = false) {
    auto header = MappedMemory::sparse(sizeof(TreeHeader), sharing_of(config));
    if (!header) return header.error();
    std::shared_ptr<TreeMemory> tree{new TreeMemory{std::move(*header), config, may_change}};
    tree->header().settings.start_with(LiveSettings::of(config));
    const bool heap = may_change || config.heap != 0;
    const bool locks = may_change || config.locks;
    if (!tree->allows_timers() && !heap && !locks) return tree;

    // Half a second of samples from all CPUs, within 16 MiB. A timer fires at most once a tick.
    const std::size_t bytes = std::max<std::size_t>(config.stack_size, 16384);
    const std::size_t wanted = std::min<std::size_t>(may_change ? kMaxHz : config.hz, 1000) / 2 *
                               usable_cpus(own_process()).size();
    const std::size_t slots = std::min(std::max<std::size_t>(wanted, 64), (16U << 20U) / bytes);
    const bool changes_user = config.fork == ForkMode::follow &&
                              Capabilities::of().value_or(Capabilities{}).has(CAP_SETUID);
    while (tree->pools_.size() < (changes_user ? SamplePool::kMaxUsers : 1)) {
      for (const auto& [pools, count] : {std::pair{&tree->pools_, slots},
                                         {&tree->heap_pools_, heap ? kCallSlots : 0},
                                         {&tree->lock_pools_, locks ? kCallSlots : 0}}) {
        if (count == 0) continue;
        auto pool = SamplePool::create(count, bytes, sharing_of(config));
        if (!pool) return pool.error();
        pools->push_back(std::move(*pool));
      }
    }
    return tree;
  }

  [[nodiscard]] TreeHeader& header() const noexcept {
    return *reinterpret_cast<TreeHeader*>(header_.data());
  }

  /// Stacks hold secrets, so each user has a pool. The first is that of `first_user`.
  [[nodiscard]] std::span<SamplePool> pools() noexcept { return pools_; }

  /// Likewise, for the records of hooks. Empty if the settings leave those off.
  [[nodiscard]] std::span<SamplePool> call_pools(PoolRecord::Kind kind) noexcept {
    return kind == PoolRecord::Kind::allocation ? heap_pools_ : lock_pools_;
  }

  /// Calls `visit(pool, user)` for the pools of all kinds. `user` is that user's entry of `pools`.
  template <class Visit>
  void for_each_pool(Visit visit) const noexcept {
    for (const std::vector<SamplePool>* const list : {&pools_, &heap_pools_, &lock_pools_}) {
      for (std::size_t user = 0; user < list->size(); ++user) visit((*list)[user], &pools_[user]);
    }
  }

  /// Gives up the pools of all users but one, which may be null.
  void hide_pools(const SamplePool* kept) const noexcept {
    for_each_pool([&](const SamplePool& pool, const SamplePool* user) {
      if (user != kept) pool.hide();
    });
  }

  // These never change, and each process has a copy that the others cannot write.
  [[nodiscard]] uid_t first_user() const noexcept { return first_user_; }
  [[nodiscard]] bool may_change() const noexcept { return may_change_; }
  [[nodiscard]] std::size_t stack_bytes() const noexcept { return stack_bytes_; }

  [[nodiscard]] bool allows_timers() const noexcept { return allows_timers_; }
  [[nodiscard]] bool has_go() const noexcept { return has_go_; }

  /// Whether `/proc` still numbers processes as the agent does.
  [[nodiscard]] bool sees_first_procfs() const noexcept {
    return procfs_ != 0 && procfs_device() == procfs_;
  }

  /// Wakes the agent. It is async-signal-safe, like the calls below.
  void ring() const noexcept {
    ++header().doorbell;
    futex_wake(header().doorbell);
  }

  /// Returns the request's ticket.
  std::uint32_t begin(SharedRequest& request) const noexcept {
    const std::uint32_t ticket = ++request.asked;
    ring();
    return ticket;
  }

  /// False if the agent has not served it in time.
  bool ask(SharedRequest& request, Nanos timeout) const noexcept {
    return futex_await(request.served, timeout,
                       [&, ticket = begin(request)](std::uint32_t /*served*/) {
                         return request.has_served(ticket);
                       });
  }

  /// Standby threads wait for the seat with this bit, so that few others wake with one.
  static std::uint32_t standby_bit(TaskId process) noexcept { return 1U << raw(process) % 32; }

  void wake_standby(TaskId process) const noexcept {
    futex_wake(header().seat, standby_bit(process));
  }

  /// Null if the table is full.
  [[nodiscard]] Member* add_member(TaskId process) const noexcept {
    for (std::size_t index = 0; index < TreeHeader::kMaxMembers; ++index) {
      std::atomic<TaskId>& owner = header().owners[index];
      TaskId none{};
      if (owner.load() == none && owner.compare_exchange_strong(none, process))
        return &header().members[index];
    }
    return nullptr;
  }

  [[nodiscard]] Member* find_member(TaskId process) const noexcept {
    for (std::size_t index = 0; index < TreeHeader::kMaxMembers; ++index) {
      if (header().owners[index].load(std::memory_order_relaxed) == process)
        return &header().members[index];
    }
    return nullptr;
  }

  /// For the agent, once the process has ended.
  void remove_member(std::size_t index) const noexcept {
    Member& member = header().members[index];
    for (SharedInstant* time : {&member.joined_at, &member.left_at}) time->set({});
    for (SharedCpu* cpu :
         {&member.cpu_at_exit, &member.children_cpu_at_exit, &member.cpu_when_reaped})
      cpu->clear();
    member.requests.store(0);
    header().owners[index].store({});
  }

 private:
  TreeMemory(MappedMemory header, const Config& config, bool may_change) noexcept
      : header_{std::move(header)},
        may_change_{may_change},
        stack_bytes_{config.stack_size},
        allows_timers_{config.sampler != SamplerMode::perf} {}

  static dev_t procfs_device() noexcept {
    struct stat status {};
    return ::stat("/proc/self", &status) == 0 ? status.st_dev : 0;
  }

  MappedMemory header_;
  std::vector<SamplePool> pools_;
  std::vector<SamplePool> heap_pools_;
  std::vector<SamplePool> lock_pools_;
  bool may_change_;
  std::size_t stack_bytes_;
  bool allows_timers_;
  bool has_go_ = has_loaded_note("Go");
  uid_t first_user_ = ::geteuid();
  dev_t procfs_ = procfs_is_ours() ? procfs_device() : 0;
};

}  // namespace sideband::detail
