#pragma once

#include <linux/perf_event.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/perf/records.hpp"

namespace sideband::detail {

/// Reads the records of a perf ring in place. It does not own the memory. One thread reads; any
/// thread may ask `empty()`.
class RingReader {
 public:
  /// The size of `data` is a power of two.
  RingReader(perf_event_mmap_page& control, Bytes data) noexcept
      : control_{&control}, data_{data} {}

  [[nodiscard]] bool empty() const noexcept { return used() == 0; }

  [[nodiscard]] std::uint64_t free_bytes() const noexcept { return data_.size() - used(); }

  /// When the oldest record was written.
  std::optional<Instant> next_time() noexcept {
    const std::uint64_t waiting = used();
    if (waiting == 0) return std::nullopt;
    const perf_event_header header = front_header();
    if (header.size < kMinRecordSize || header.size > waiting || header.size % 8 != 0) {
      release(waiting);  // The header is corrupt, so the next record cannot be found.
      return std::nullopt;
    }
    // Fields are aligned to 8 bytes, so none of them wraps.
    const std::size_t field = origin_offset(header) + offsetof(RecordOrigin, nanos);
    return Instant{Nanos{load<std::int64_t>(data_, position(field))}};
  }

  /// The record that `next_time` found. One that wraps is joined in `scratch`.
  [[nodiscard]] Bytes front(std::string& scratch) const {
    const std::size_t size = front_header().size;
    const Bytes first = data_.substr(position(0), size);
    if (first.size() == size) return first;
    return scratch.assign(first).append(data_.substr(0, size - first.size()));
  }

  /// Starts loading the next record into the cache, since another CPU wrote it. If it is a sample
  /// like this one, only its start and its last word will be read.
  void prefetch_next() const noexcept {
    constexpr std::size_t kPrefetchBytes = 3584;
    const std::size_t size = front_header().size;
    if (size < kPrefetchBytes || used() < 2 * size) return;
    const std::size_t next = position(size);
    for (std::size_t at = 0; at < kPrefetchBytes; at += 64)
      __builtin_prefetch(data_.data() + ((next + at) & (data_.size() - 1)), 0, 2);
    __builtin_prefetch(data_.data() + position(2 * size - 8), 0, 2);
  }

  void pop() noexcept { release(front_header().size); }

 private:
  [[nodiscard]] std::uint64_t tail() const noexcept {
    return __atomic_load_n(&control_->data_tail, __ATOMIC_ACQUIRE);
  }

  [[nodiscard]] std::uint64_t used() const noexcept {
    // Pairs with the kernel's barrier between writing a record and moving the head.
    const std::uint64_t read = tail();
    return __atomic_load_n(&control_->data_head, __ATOMIC_ACQUIRE) - read;
  }

  /// Orders our reads before the kernel's reuse of the space. A thread that finds the ring empty
  /// also sees all that the reader did with the records.
  void release(std::uint64_t size) noexcept {
    __atomic_store_n(&control_->data_tail, tail() + size, __ATOMIC_RELEASE);
  }

  [[nodiscard]] std::size_t position(std::size_t offset) const noexcept {
    return (tail() + offset) & (data_.size() - 1);
  }

  [[nodiscard]] perf_event_header front_header() const noexcept {
    return load<perf_event_header>(data_, position(0));
  }

  perf_event_mmap_page* control_;
  Bytes data_;
};

}  // namespace sideband::detail
