#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "sideband/detail/os/mapping.hpp"

namespace sideband::detail {

/// A vector for a table of megabytes. It grows without a copy, by little more than it needs, and
/// leaves nothing behind in the application's heap.
template <class T>
class MappedVector {
 public:
  static_assert(std::is_trivially_copyable_v<T>);

  void append(std::span<const T> more) {
    constexpr std::size_t kStep = std::size_t{128} << 10U;
    const std::size_t needed = (size_ + more.size()) * sizeof(T);
    if (!memory_) {
      auto first = MappedMemory::anonymous(kStep);
      if (!first) throw std::bad_alloc{};
      memory_ = std::move(*first);
    }
    if (needed > memory_->size() && !memory_->resize((needed / kStep + 1) * kStep))
      throw std::bad_alloc{};
    std::memcpy(memory_->data() + size_ * sizeof(T), more.data(), more.size_bytes());
    size_ += more.size();
  }

  void push_back(const T& item) { append({&item, 1}); }
  void clear() noexcept { size_ = 0; }

  /// Valid until it next grows.
  [[nodiscard]] std::span<T> items() const noexcept {
    return {memory_ ? reinterpret_cast<T*>(memory_->data()) : nullptr, size_};
  }

 private:
  std::optional<MappedMemory> memory_;
  std::size_t size_ = 0;
};

}  // namespace sideband::detail
