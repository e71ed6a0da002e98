#pragma once

#include <sys/mman.h>

#include <string>
#include <utility>

#include "sideband/detail/format/journal.hpp"

namespace sideband::detail {

/// A journal is read as the recording that an agent would make of it.
inline Result<FrameScanner> open_recording(const std::string& path) {
  if (!is_journal(path)) return FrameScanner::open(path);
  const auto content = read_journal(path);
  if (!content) return content.error();
  auto file = Descriptor::adopt(::memfd_create("journal", MFD_CLOEXEC), path);
  if (!file) return file.error();
  if (::write(file->get(), content->data(), content->size()) != std::ssize(*content))
    return system_error(path, ENOMEM);
  return FrameScanner::of(std::move(*file), path);
}

}  // namespace sideband::detail
