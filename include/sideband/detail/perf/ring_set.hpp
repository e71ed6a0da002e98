#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/perf/event.hpp"
#include "sideband/detail/perf/records.hpp"
#include "sideband/detail/perf/ring.hpp"
#include "sideband/detail/perf/ring_size.hpp"

namespace sideband::detail {

/// One event and ring for each CPU, read as one stream in the order of time.
/// A forked child has none of the mappings, and must not destroy the set.
class RingSet {
 public:
  struct Member {
    Cpu cpu;
    Descriptor event;  ///< It may be closed: the mapping keeps the event alive.
    MappedMemory memory;
    RingReader reader;
  };

  static Result<RingSet> open(perf_event_attr attr, std::optional<TaskId> thread, RingSize size,
                              const std::vector<Cpu>& cpus = online_cpus()) {
    for (std::size_t bytes = std::max(size.allowed(cpus.size()), page_size());; bytes /= 2) {
      auto epoll = Descriptor::adopt(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
      if (!epoll) return epoll.error();
      attr.watermark = 1;
      attr.wakeup_watermark =
          size.wake_at_once ? 1
                            : static_cast<std::uint32_t>(
                                  bytes / (size.wake_at_half && bytes >= size.wanted ? 2 : 4));
      RingSet set{attr, thread, bytes, std::move(*epoll)};
      for (const Cpu cpu : cpus) {
        auto event = open_event(attr, thread, cpu);
        if (!event) return event.error();
        const auto added = set.add(cpu, std::move(*event));
        if (added) continue;
        if (bytes > std::max(size.least, page_size())) break;
        return Error{concat("no locked memory is left for perf rings (", added.error().message,
                            "): raise RLIMIT_MEMLOCK or kernel.perf_event_mlock_kb"),
                     ENOMEM};
      }
      if (set.members_.size() == cpus.size()) return set;
    }
  }

  /// Reads rings that were opened in another way. They cannot be renewed.
  explicit RingSet(std::vector<Member> members) noexcept
      : attr_{}, ring_bytes_{0}, members_{std::move(members)} {}

  /// Opens the event and ring of a CPU that has come online, in place of any that it had.
  Result<void> renew(Cpu cpu) {
    auto event = open_event(attr_, thread_, cpu);
    if (!event) return event.error();
    if (const auto added = add(cpu, std::move(*event)); !added) return added.error();
    for (Member& old : std::span{members_}.first(members_.size() - 1)) {
      if (old.cpu != cpu) continue;
      old = std::move(members_.back());
      members_.pop_back();
      break;
    }
    return {};
  }

  [[nodiscard]] const std::vector<Member>& members() const noexcept { return members_; }
  [[nodiscard]] std::size_t ring_bytes() const noexcept { return ring_bytes_; }

  /// Adds one descriptor for a `Poller`, which serves all rings.
  void add_fds(std::vector<int>& fds) const { fds.push_back(epoll_.get()); }

  /// Saves a descriptor for each ring, or for that of one CPU. The rings go on working.
  void close_events(std::optional<Cpu> only = {}) noexcept {
    for (Member& member : members_) {
      if (only.value_or(member.cpu) == member.cpu) member.event = {};
    }
  }

  /// Any thread may ask. A record leaves its ring only after it has been visited.
  [[nodiscard]] bool empty() const noexcept {
    return std::all_of(members_.begin(), members_.end(),
                       [](const Member& member) { return member.reader.empty(); });
  }

  /// Whether a ring may have lost records since `forget_overflow`. A nearly full ring is treated as
  /// having lost some. The kernel reports a loss only with its next write to that ring, and by then
  /// later records of other rings would have been read.
  bool overflowed() noexcept {
    for (const Member& member : members_) note_if_nearly_full(member.reader);
    return overflowed_;
  }

  void forget_overflow() noexcept { overflowed_ = false; }

  /// Calls `visit(record, ring)` for the records up to `until`, which must not be in the future.
  /// Whatever caused a record is then visited before it, whichever CPU it happened on.
  template <class Visit>
  void drain(Instant until, Visit visit) {
    drain_with({}, until, [&](const Record& record, const RingSet& /*set*/, std::size_t ring) {
      visit(record, ring);
    });
  }

  /// Like `drain`, for the ring of one CPU, with `visit(record)`.
  template <class Visit>
  void drain_one(Cpu cpu, Instant until, Visit visit) {
    for (Member& member : members_) {
      for (; member.cpu == cpu && member.reader.next_time().value_or(Instant::max()) <= until;
           member.reader.pop()) {
        if (const auto record = parse_record(member.reader.front(scratch_))) visit(*record);
      }
    }
  }

  /// Like `drain`, for this set and `others` as one stream, with `visit(record, set, ring)`. Among
  /// records with the same time, those of an earlier set come first.
  template <class Visit>
  void drain_with(std::span<RingSet* const> others, Instant until, Visit visit) {
    const auto set_at = [&](std::size_t index) -> RingSet& {
      return index == 0 ? *this : *others[index - 1];
    };
    const auto enqueue = [&](std::size_t set, std::size_t ring) {
      const auto time = set_at(set).members_[ring].reader.next_time();
      if (!time || *time > until) return;
      heads_.emplace_back(*time, set, ring);
      std::push_heap(heads_.begin(), heads_.end(), std::greater<>{});
    };
    heads_.clear();
    for (std::size_t set = 0; set <= others.size(); ++set) {
      for (std::size_t ring = 0; ring < set_at(set).members_.size(); ++ring) enqueue(set, ring);
    }
    while (!heads_.empty()) {
      std::pop_heap(heads_.begin(), heads_.end(), std::greater<>{});
      const auto [time, index, ring] = heads_.back();
      heads_.pop_back();
      RingSet& set = set_at(index);
      RingReader& reader = set.members_[ring].reader;
      reader.prefetch_next();
      if (const auto record = parse_record(reader.front(scratch_))) visit(*record, set, ring);
      set.note_if_nearly_full(reader);
      reader.pop();
      enqueue(index, ring);
    }
  }

 private:
  RingSet(const perf_event_attr& attr, std::optional<TaskId> thread, std::size_t ring_bytes,
          Descriptor epoll) noexcept
      : attr_{attr}, thread_{thread}, ring_bytes_{ring_bytes}, epoll_{std::move(epoll)} {}

  Result<void> add(Cpu cpu, Descriptor event) {
    auto memory = MappedMemory::shared(event.get(), page_size() + ring_bytes_);
    if (!memory) return memory.error();
    epoll_event wanted{EPOLLIN | EPOLLET, {}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, event.get(), &wanted) != 0)
      return system_error("epoll_ctl", errno);
    const RingReader reader{*reinterpret_cast<perf_event_mmap_page*>(memory->data()),
                            {memory->data() + page_size(), ring_bytes_}};
    members_.push_back({cpu, std::move(event), std::move(*memory), reader});
    return {};
  }

  void note_if_nearly_full(const RingReader& reader) noexcept {
    constexpr std::size_t kMaxSmallRecordSize = 4096 + 256;  // A mapping with the longest path.
    if (reader.free_bytes() < kMaxSmallRecordSize) overflowed_ = true;
  }

  perf_event_attr attr_;
  std::optional<TaskId> thread_;
  std::size_t ring_bytes_;
  Descriptor epoll_;
  std::vector<Member> members_;
  std::vector<std::tuple<Instant, std::size_t, std::size_t>> heads_;
  std::string scratch_;
  bool overflowed_ = false;
};

}  // namespace sideband::detail
