#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <unordered_map>

#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Keeps the collector's files under a cap, by deleting those that were written longest ago. For
/// any thread.
class DiskBudget {
 public:
  static constexpr std::size_t kMaxFiles = 100'000;

  explicit DiskBudget(std::uint64_t cap) noexcept : cap_{cap} {}

  [[nodiscard]] std::uint64_t cap() const noexcept { return cap_; }
  [[nodiscard]] std::uint64_t used() const;

  /// Deletes old files until `path` may have `size` bytes, and marks it as the newest file.
  Result<void> claim(const std::string& path, std::uint64_t size);

 private:
  struct File {
    std::string path;
    std::uint64_t size;
  };

  [[nodiscard]] bool is_over() const noexcept { return used_ > cap_ || files_.size() > kMaxFiles; }
  void forget_deleted();

  std::uint64_t cap_;
  Instant next_check_;
  mutable std::mutex mutex_;
  std::uint64_t used_ = 0;
  std::list<File> files_;  ///< The oldest first.
  std::unordered_map<std::string_view, std::list<File>::iterator> by_path_;
};

}  // namespace sideband::tool
