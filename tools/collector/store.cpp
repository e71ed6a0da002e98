#include "collector/store.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <tuple>
#include <vector>

#include "sideband/detail/sinks/file/recording_folder.hpp"

namespace sideband::tool {
namespace {

/// At this limit, the least recently used half of the agents is dropped from memory. Their files
/// are read again if they upload again.
constexpr std::size_t kMaxAgents = 16384;

/// A link, or a folder that cannot be read, counts as empty.
std::vector<std::filesystem::directory_entry> folder_entries(
    const std::filesystem::directory_entry& folder) {
  std::error_code problem;
  if (folder.is_symlink(problem)) return {};
  return {std::filesystem::directory_iterator{folder, problem},
          std::filesystem::directory_iterator{}};
}

}  // namespace

Result<std::unique_ptr<Store>> Store::open(const std::string& dir, std::uint64_t cap) {
  if (const auto made = make_folders(dir, 0750); !made) return made.error();
  std::error_code problem;
  const std::string root = std::filesystem::canonical(dir, problem);
  if (problem) return system_error(dir, problem.value());
  auto lock = Descriptor::adopt(::open(concat(root, "/.collect.lock").c_str(),
                                       O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0640),
                                concat("cannot write to ", dir));
  if (!lock) return lock.error();
  if (::flock(lock->get(), LOCK_EX | LOCK_NB) != 0)
    return Error{concat("another collector is using ", dir), EBUSY};
  auto store = std::make_unique<Store>(root, cap, std::move(*lock));
  if (const auto counted = store->add_existing_files(); !counted) return counted.error();
  return store;
}

/// Only files with a collector's form of name count towards the cap, so no others are ever deleted.
Result<void> Store::add_existing_files() {
  std::vector<std::tuple<Nanos, std::string, std::uint64_t>> files;
  for (const auto& service : folder_entries(std::filesystem::directory_entry{dir_})) {
    for (const auto& host : folder_entries(service)) {
      for (const std::filesystem::path& file : folder_entries(host)) {
        struct stat status {};
        if (!AgentFiles::owns(file.filename().native()) || ::lstat(file.c_str(), &status) != 0)
          continue;
        if (S_ISREG(status.st_mode))
          files.emplace_back(to_nanos(status.st_mtim), file, status.st_size);
      }
    }
  }
  std::sort(files.begin(), files.end());
  for (const auto& [written, path, size] : files) {
    if (auto room = budget_.claim(path, size); !room) return room;
  }
  return {};
}

std::shared_ptr<Store::Agent> Store::agent(const std::string& key) {
  const std::lock_guard lock{mutex_};
  if (agents_.size() >= kMaxAgents) {
    std::vector<Instant> times;
    times.reserve(agents_.size());
    for (const auto& [name, known] : agents_) times.push_back(known->used);
    std::sort(times.begin(), times.end());
    std::erase_if(agents_, [&](const auto& entry) {
      return entry.second->used <= times[times.size() / 2] && entry.second.use_count() == 1;
    });
  }
  std::shared_ptr<Agent>& found = agents_[key];
  if (!found) found = std::make_shared<Agent>();
  found->used = now();
  return found;
}

Result<StoreResult> Store::store(const UploadBody& upload) {
  const std::string folder =
      concat(dir_, "/", safe_file_name(upload.service), "/", safe_file_name(upload.hostname));
  const std::shared_ptr<Agent> sender = agent(folder + content_key(upload.instance));
  const std::lock_guard lock{sender->mutex};
  if (!sender->files) sender->files.emplace(folder, budget_);
  return sender->files->store(upload);
}

}  // namespace sideband::tool
