#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/saved_errno.hpp"

namespace sideband::detail {

/// A head and an array of items, which start as zeros and which forked children may share. Each
/// process maps the items only as far as it uses them, a segment at a time.
///
/// All but `create` is async-signal-safe, and nothing ever moves.
class LazyArray {
 public:
  static constexpr std::size_t kMaxSegments = 128;

  static Result<std::unique_ptr<LazyArray>> create(std::size_t head_bytes, std::size_t item_bytes,
                                                   std::size_t items, Sharing sharing) {
    std::unique_ptr<LazyArray> array{new LazyArray{head_bytes, item_bytes, items, sharing}};
    // Shared memory keeps the size that it was made with, however little of it stays mapped.
    const std::size_t head = array->head_bytes_;
    const std::size_t size = sharing == Sharing::none ? head : array->offset_of(array->count_);
    char* const start = map(nullptr, size, sharing);
    if (start == nullptr) return system_error("mmap", errno);
    if (size > head) ::munmap(start + head, size - head);
    OwnMemory::add(start, head);
    array->segments_[0].store(start);
    return array;
  }

  LazyArray(const LazyArray&) = delete;
  LazyArray& operator=(const LazyArray&) = delete;

  ~LazyArray() {
    for (std::size_t index = 0; index < count_; ++index) {
      char* const start = segments_[index].load();
      if (start == nullptr) break;
      OwnMemory::remove(start);
      ::munmap(start, size_of(index));
    }
  }

  [[nodiscard]] char* head() const noexcept { return segments_[0].load(); }

  /// Who asks for an item. The agent's threads are under no filter of the application's.
  enum class User : std::uint8_t { application, agent };

  /// Null if it cannot be mapped.
  [[nodiscard]] char* item(std::size_t index, User user = User::application) noexcept {
    const std::size_t segment = 1 + index / items_per_segment_;
    char* start = segments_[segment].load(std::memory_order_acquire);
    if (start == nullptr) start = map_up_to(segment, user);
    return start != nullptr ? start + index % items_per_segment_ * item_bytes_ : nullptr;
  }

  void map_first(std::size_t bytes) noexcept {
    map_up_to(std::min(count_ - 1, bytes / segment_bytes_), User::application);
  }

  /// After this, the application's threads make no system call for any array.
  static void freeze_all() noexcept { process().is_frozen.store(true); }
  static bool are_frozen() noexcept { return process().is_frozen.load(); }

  /// A child must not keep a mapping that no array lists, since `replace` would miss it.
  static void in_forked_child() noexcept {
    for (Mapper& mapper : process().mappers) {
      if (char* const start = mapper.start.exchange(nullptr)) {
        const bool is_listed = mapper.segment->load() == start + whole_pages(1);
        ::munmap(start, is_listed ? whole_pages(1) : mapper.size);
      }
      mapper.is_taken.store(false);
    }
  }

  /// Puts new memory in its place, which no other process has yet. Other threads may be using it.
  bool replace(Sharing sharing) noexcept {
    sharing_.store(sharing);
    char* const whole =
        sharing == Sharing::none ? nullptr : map(nullptr, offset_of(count_), sharing);
    bool replaced = sharing == Sharing::none || whole != nullptr;
    std::size_t index = 0;
    for (char* old = nullptr;
         replaced && index < count_ && (old = segments_[index].load()) != nullptr; ++index) {
      const std::size_t size = size_of(index);
      replaced = whole == nullptr ? map(old, size, sharing) != nullptr
                                  : ::mremap(whole + offset_of(index), size, size,
                                             MREMAP_MAYMOVE | MREMAP_FIXED, old) != MAP_FAILED;
    }
    if (whole != nullptr && index < count_)
      ::munmap(whole + offset_of(index), offset_of(count_) - offset_of(index));
    return replaced;
  }

 private:
  static constexpr std::size_t kLeastSegmentBytes = std::size_t{128} << 10U;

  /// A thread that is mapping a shared segment, with a page before it.
  struct Mapper {
    std::atomic<bool> is_taken;
    std::atomic<char*> start;
    std::size_t size;
    const std::atomic<char*>* segment;
  };

  struct Process {
    std::atomic<bool> is_frozen;
    std::array<Mapper, 32> mappers;
  };

  static Process& process() noexcept {
    static constinit Process own{};
    return own;
  }

  LazyArray(std::size_t head_bytes, std::size_t item_bytes, std::size_t items,
            Sharing sharing) noexcept
      : head_bytes_{whole_pages(head_bytes)},
        item_bytes_{item_bytes},
        items_per_segment_{std::max(1 + items / kMaxSegments, kLeastSegmentBytes / item_bytes)},
        segment_bytes_{whole_pages(items_per_segment_ * item_bytes)},
        count_{1 + (items + items_per_segment_ - 1) / items_per_segment_},
        sharing_{sharing} {}

  static char* map(char* at, std::size_t size, Sharing sharing) noexcept {
    const int flags =
        static_cast<int>(sharing) | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
    void* const start = ::mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    mark_sparse(start, size);
    return static_cast<char*>(start);
  }

  [[nodiscard]] std::size_t size_of(std::size_t segment) const noexcept {
    return segment == 0 ? head_bytes_ : segment_bytes_;
  }

  [[nodiscard]] std::size_t offset_of(std::size_t segment) const noexcept {
    return segment == 0 ? 0 : head_bytes_ + (segment - 1) * segment_bytes_;
  }

  /// Returns whether `start` has become that segment. Another thread may have been faster.
  bool list(std::size_t segment, char* start, Sharing sharing) noexcept {
    if (char* none = nullptr; !segments_[segment].compare_exchange_strong(none, start))
      return false;
    OwnMemory::add(start, segment_bytes_);
    if (sharing != sharing_.load())
      map(start, segment_bytes_, Sharing::none);  // `replace` has missed it.
    return true;
  }

  void map_private(std::size_t segment) noexcept {
    char* const start = map(nullptr, segment_bytes_, Sharing::none);
    if (start != nullptr && !list(segment, start, Sharing::none)) ::munmap(start, segment_bytes_);
  }

  /// With an old size of 0, `mremap` maps shared memory a second time, and may go past its mapped
  /// end. Another thread may fork at any point, so the place is noted while it holds that memory.
  void map_shared(std::size_t segment) noexcept {
    auto& mappers = process().mappers;
    auto* const mapper = std::find_if(mappers.begin(), mappers.end(),
                                      [](Mapper& one) { return !one.is_taken.exchange(true); });
    if (mapper == mappers.end()) return;
    const std::size_t page = whole_pages(1);
    const std::size_t size = mapper->size = page + segment_bytes_;
    mapper->segment = &segments_[segment];
    if (char* const start = map(nullptr, size, Sharing::none)) {
      mapper->start.store(start);
      char* const before = segments_[segment - 1].load() + size_of(segment - 1) - page;
      const bool is_mapped =
          ::mremap(before, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED;
      const std::size_t spare =
          is_mapped && list(segment, start + page, Sharing::with_children) ? page : size;
      // A failed call may have unmapped the place, which is then no longer ours to touch.
      if (is_mapped) map(start, spare, Sharing::none);
      mapper->start.store(nullptr);
      if (is_mapped) ::munmap(start, spare);
    }
    mapper->is_taken.store(false);
  }

  [[gnu::noinline]] char* map_up_to(std::size_t last, User user) noexcept {
    if (user == User::application && are_frozen()) return nullptr;
    const SavedErrno saved;
    for (std::size_t index = 1; index <= last; ++index) {
      if (segments_[index].load() != nullptr) continue;
      if (sharing_.load() == Sharing::none) {
        map_private(index);
      } else {
        map_shared(index);
      }
      if (segments_[index].load() == nullptr) break;
    }
    return segments_[last].load();
  }

  std::size_t head_bytes_;
  std::size_t item_bytes_;
  std::size_t items_per_segment_;
  std::size_t segment_bytes_;
  std::size_t count_;  ///< Of segments. The first is the head.
  std::atomic<Sharing> sharing_;
  std::array<std::atomic<char*>, 1 + kMaxSegments> segments_{};
};

}  // namespace sideband::detail
