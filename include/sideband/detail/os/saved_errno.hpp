#pragma once

#include <cerrno>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Restores `errno`, for code that runs on the application's threads.
class SavedErrno {
 public:
  SavedErrno() = default;
  SavedErrno(const SavedErrno&) = delete;
  SavedErrno& operator=(const SavedErrno&) = delete;
  ~SavedErrno() { errno = value_; }

 private:
  int value_ = errno;
};

}  // namespace sideband::detail
