#pragma once

#include <sys/mman.h>

#include <utility>

#include "sideband/detail/os/mapping.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::detail {

/// Tells the process that made it from all of its children, however they were created.
class ForkGuard {
 public:
  static Result<ForkGuard> create() {
    auto page = MappedMemory::anonymous(page_size());
    if (!page) return page.error();
    ::madvise(page->data(), page_size(), MADV_WIPEONFORK);
    *page->data() = 1;
    return ForkGuard{std::move(*page)};
  }

  /// A vfork child shares the page, and the first child in a new pid namespace may share the pid.
  [[nodiscard]] bool in_creator() const noexcept {
    return *page_.data() == 1 && own_process() == process_;
  }

  /// Makes the calling process the creator.
  void adopt() noexcept {
    process_ = own_process();
    *page_.data() = 1;
  }

 private:
  explicit ForkGuard(MappedMemory page) noexcept : page_{std::move(page)} {}

  MappedMemory page_;
  TaskId process_ = own_process();
};

}  // namespace sideband::detail
