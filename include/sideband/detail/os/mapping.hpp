#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "sideband/detail/os/own_memory.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

inline std::size_t page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

inline std::size_t whole_pages(std::size_t bytes) noexcept {
  return (bytes + page_size() - 1) / page_size() * page_size();
}

/// Whether forked children share memory with their parent, or get a copy.
enum class Sharing : std::uint8_t { with_children = MAP_SHARED, none = MAP_PRIVATE };

/// Leaves memory that is mostly unused out of core dumps and huge pages, which would fill it.
inline void mark_sparse(void* start, std::size_t size) noexcept {
  ::madvise(start, size, MADV_DONTDUMP);
  ::madvise(start, size, MADV_NOHUGEPAGE);
}

/// Owns readable and writable mapped memory. Views into it must not outlive it.
class MappedMemory {
 public:
  static Result<MappedMemory> shared(int fd, std::size_t size) { return map(fd, size, MAP_SHARED); }

  static Result<MappedMemory> anonymous(std::size_t size) {
    return map(-1, size, MAP_PRIVATE | MAP_ANONYMOUS);
  }

  /// For memory that is mostly unused.
  static Result<MappedMemory> sparse(std::size_t size, Sharing sharing) {
    auto memory = map(-1, size, static_cast<int>(sharing) | MAP_ANONYMOUS | MAP_NORESERVE);
    if (memory) mark_sparse(memory->data_, size);
    return memory;
  }

  /// Its first page is a guard.
  static Result<MappedMemory> stack(std::size_t size) {
    auto memory = map(-1, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE);
    if (!memory) return memory;
    ::madvise(memory->data_, size, MADV_NOHUGEPAGE);
    ::mprotect(memory->data_, page_size(), PROT_NONE);
    return memory;
  }

  MappedMemory(MappedMemory&& other) noexcept
      : data_{std::exchange(other.data_, nullptr)}, size_{other.size_} {}
  MappedMemory& operator=(MappedMemory other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MappedMemory() {
    if (data_ == nullptr) return;
    OwnMemory::remove(data_);
    ::munmap(data_, size_);
  }

  [[nodiscard]] char* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// For anonymous memory, which may move.
  [[nodiscard]] bool resize(std::size_t size) noexcept {
    void* const moved = ::mremap(data_, size_, size, MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) return false;
    OwnMemory::remove(std::exchange(data_, static_cast<char*>(moved)));
    OwnMemory::add(data_, size_ = size);
    return true;
  }

  /// Leaves it mapped for good.
  void abandon() noexcept { data_ = nullptr; }

 private:
  MappedMemory(char* data, std::size_t size) noexcept : data_{data}, size_{size} {}

  static Result<MappedMemory> map(int fd, std::size_t size, int flags) {
    void* const base = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (base == MAP_FAILED) return system_error("mmap", errno);
    if (fd < 0) OwnMemory::add(base, whole_pages(size));
    return MappedMemory{static_cast<char*>(base), size};
  }

  char* data_;
  std::size_t size_;
};

}  // namespace sideband::detail
