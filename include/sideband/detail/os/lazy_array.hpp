#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "sideband/detail/os/clock.hpp"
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

  /// Who asks for an item. The agent's threads may wait, and are under no filter of the
  /// application's.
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

  /// A child must not inherit a mapping that no array lists yet, since `replace` would miss it.
  static void before_fork() noexcept {
    ++process().forks;
    for (const Instant end = now() + std::chrono::milliseconds{100};
         process().mappers.load() != 0 && now() < end;) {
    }
  }
  static void after_fork() noexcept { --process().forks; }
  static void in_forked_child() noexcept { process().forks = process().mappers = 0; }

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

  struct Process {
    std::atomic<bool> is_frozen;
    std::atomic<int> forks;
    std::atomic<int> mappers;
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

  /// With an old size of 0, `mremap` maps shared memory a second time, and may go past its mapped
  /// end.
  [[nodiscard]] char* map_shared(std::size_t segment) const noexcept {
    const std::size_t before = size_of(segment - 1);
    void* const both =
        ::mremap(segments_[segment - 1].load(), 0, before + segment_bytes_, MREMAP_MAYMOVE);
    if (both == MAP_FAILED) return nullptr;
    ::munmap(both, before);
    return static_cast<char*>(both) + before;
  }

  [[gnu::noinline]] char* map_up_to(std::size_t last, User user) noexcept {
    if (user == User::application && are_frozen()) return nullptr;
    const SavedErrno saved;
    for (int attempt = 0; attempt < (user == User::agent ? 1000 : 1); ++attempt) {
      if (attempt != 0) ::usleep(1000);
      ++process().mappers;
      const bool may_map = process().forks.load() == 0;
      if (may_map) map_missing(last);
      --process().mappers;
      if (may_map) break;
    }
    return segments_[last].load();
  }

  void map_missing(std::size_t last) noexcept {
    for (std::size_t index = 1; index <= last; ++index) {
      if (segments_[index].load() != nullptr) continue;
      const Sharing sharing = sharing_.load();
      char* const start =
          sharing == Sharing::none ? map(nullptr, segment_bytes_, sharing) : map_shared(index);
      if (start == nullptr) break;
      if (char* none = nullptr; !segments_[index].compare_exchange_strong(none, start)) {
        ::munmap(start, segment_bytes_);
        continue;
      }
      OwnMemory::add(start, segment_bytes_);
      if (sharing != sharing_.load())
        map(start, segment_bytes_, Sharing::none);  // `replace` has missed it.
    }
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
