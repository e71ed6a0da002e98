#include "collector/disk_budget.hpp"

#include <unistd.h>

#include <filesystem>

namespace sideband::tool {

std::uint64_t DiskBudget::used() const {
  const std::lock_guard lock{mutex_};
  return used_;
}

/// Users delete files too. Looking for those takes at most a tenth of the time.
void DiskBudget::forget_deleted() {
  const Instant start = now();
  if (start < next_check_) return;
  std::erase_if(files_, [&](const File& file) {
    if (&file == &files_.back() || ::access(file.path.c_str(), F_OK) == 0 || errno != ENOENT)
      return false;
    used_ -= file.size;
    by_path_.erase(file.path);
    return true;
  });
  next_check_ = start + 10 * (now() - start);
}

Result<void> DiskBudget::claim(const std::string& path, std::uint64_t size) {
  const std::lock_guard lock{mutex_};
  if (const auto known = by_path_.find(path); known != by_path_.end()) {
    files_.splice(files_.end(), files_, known->second);
  } else {
    files_.push_back({path, 0});
    by_path_.emplace(files_.back().path, std::prev(files_.end()));
  }
  used_ += size - std::exchange(files_.back().size, size);

  if (is_over()) forget_deleted();
  while (is_over() && files_.size() > 1) {
    const File& oldest = files_.front();
    if (::unlink(oldest.path.c_str()) != 0 && errno != ENOENT) {
      return system_error(concat("deleting ", oldest.path), errno);
    }
    // The host's and the service's folders go with their last file.
    const std::filesystem::path host = std::filesystem::path{oldest.path}.parent_path();
    if (::rmdir(host.c_str()) == 0) ::rmdir(host.parent_path().c_str());
    used_ -= oldest.size;
    by_path_.erase(oldest.path);
    files_.pop_front();
  }
  return {};
}

}  // namespace sideband::tool
