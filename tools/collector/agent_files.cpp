#include "collector/agent_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <utility>

#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/sinks/file/recording_folder.hpp"

namespace sideband::tool {
namespace {

constexpr std::uint64_t kMaxCollectedFileSize = std::uint64_t{8} << 20U;
constexpr int kAppendFlags = O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

/// The pieces of `TIME-PID-TAG-FIRST.sband`.
struct CollectedName {
  std::string_view tag;
  std::uint64_t first;

  static std::optional<CollectedName> parse(std::string_view name) {
    if (!name.ends_with(kRecordingSuffix)) return std::nullopt;
    const auto pieces = split(name.substr(0, name.size() - kRecordingSuffix.size()), '-');
    if (pieces.size() != 4 || pieces[0].size() != 16 || pieces[2].size() != 32) return std::nullopt;
    const auto first = parse_unsigned(pieces[3]);
    return first ? std::optional{CollectedName{pieces[2], *first}} : std::nullopt;
  }
};

/// The ids that agents generate are safe in a file name. Any other text is hashed.
std::string instance_tag(const std::string& instance) {
  const bool plain =
      instance.size() == 32 && instance.find_first_not_of("0123456789abcdef") == std::string::npos;
  return plain ? instance : hex_bytes(content_key(instance));
}

/// Makes the names of a new file, its host's folder and its service's folder durable.
Result<void> sync_folders(std::filesystem::path folder) {
  for (int level = 0; level < 3; ++level, folder = folder.parent_path()) {
    const auto opened = open_for_reading(folder);
    if (!opened) return opened.error();
    if (::fsync(opened->get()) != 0) return system_error(folder.native(), errno);
  }
  return {};
}

}  // namespace

bool AgentFiles::owns(std::string_view name) { return CollectedName::parse(name).has_value(); }

Result<void> AgentFiles::list(const std::string& tag) {
  const auto names = list_folder(folder_);
  if (!names && names.error().code != ENOENT) return names.error();
  paths_.emplace();
  if (!names) return {};
  for (const std::string& name : *names) {
    const auto parsed = CollectedName::parse(name);
    if (parsed && parsed->tag == tag) (*paths_)[parsed->first] = concat(folder_, "/", name);
  }
  return {};
}

/// Reads what a file holds. A killed collector may have left half a batch, which is cut off, or a
/// whole one that is not on disk yet, which is synced.
Result<void> AgentFiles::load(const std::string& path) {
  current_.reset();
  auto batches = StoredBatches::open(path);
  if (!batches) return batches.error();
  Contents contents{path};
  while (batches->advance()) contents.batches.add(batches->sequence(), batches->sequence() + 1);
  for (const auto& [key, range] : batches->parts()) contents.parts.insert(key);
  contents.size = batches->intact_end();

  const auto file = Descriptor::adopt(::open(path.c_str(), kAppendFlags), path);
  if (!file) return file.error();
  const bool torn = contents.size < batches->scanner().size();
  if ((torn && ::ftruncate(file->get(), static_cast<off_t>(contents.size)) != 0) ||
      ::fdatasync(file->get()) != 0) {
    return system_error(path, errno);
  }
  if (auto synced = sync_folders(folder_); !synced) return synced;
  current_ = std::move(contents);
  return {};
}

Result<Descriptor> AgentFiles::create_for(const UploadBody& upload, const std::string& tag) {
  if (const auto made = make_folders(folder_, 0750); !made) return made.error();
  const std::string path =
      concat(folder_, "/", compact_utc(upload.time), "-", std::to_string(upload.pid), "-", tag, "-",
             zero_padded(upload.sequence, 6), kRecordingSuffix);
  auto file = Descriptor::adopt(::open(path.c_str(), kAppendFlags | O_CREAT | O_EXCL, 0640), path);
  if (!file) return file;
  (*paths_)[upload.sequence] = path;
  if (const auto synced = sync_folders(folder_); !synced) return synced.error();
  current_ = {path};
  return file;
}

Result<Descriptor> AgentFiles::open_for(const UploadBody& upload) {
  const std::string tag = instance_tag(upload.instance);
  if (const auto listed = paths_ ? Result<void>{} : list(tag); !listed) return listed.error();
  for (;;) {
    const auto after = paths_->upper_bound(upload.sequence);
    if (after == paths_->begin()) return create_for(upload, tag);
    const std::string path = std::prev(after)->second;
    auto file = Descriptor::adopt(::open(path.c_str(), kAppendFlags), path);
    if (!file && file.error().code == ENOENT) {
      paths_->erase(std::prev(after));
      continue;
    }
    struct stat status {};
    if (!file || ::fstat(file->get(), &status) != 0)
      return file ? system_error(path, errno) : file.error();
    const bool known = current_ && current_->path == path &&
                       current_->size == static_cast<std::uint64_t>(status.st_size);
    if (const auto loaded = known ? Result<void>{} : load(path); !loaded) return loaded.error();

    // A file holds at most a sixteenth of the cap, so that deleting one keeps most of the history.
    const bool full = current_->size >= std::min(budget_->cap() / 16, kMaxCollectedFileSize);
    if (full && upload.sequence >= current_->batches.end()) return create_for(upload, tag);
    return file;
  }
}

Result<void> AgentFiles::append(const Descriptor& file, Bytes bytes) {
  const auto size = static_cast<off_t>(current_->size);
  if (auto room = budget_->claim(current_->path, current_->size + bytes.size()); !room) return room;
  errno = ENOSPC;  // A short write sets none.
  const int fd = file.get();
  if (::pwrite(fd, bytes.data(), bytes.size(), size) == static_cast<ssize_t>(bytes.size()) &&
      ::fdatasync(fd) == 0) {
    current_->size += bytes.size();
    return {};
  }
  const Error failure = system_error(current_->path, errno);
  if (::ftruncate(fd, size) == 0) static_cast<void>(budget_->claim(current_->path, current_->size));
  current_.reset();
  return failure;
}

Result<StoreResult> AgentFiles::store(const UploadBody& upload) {
  const auto file = open_for(upload);
  if (!file) return file.error();
  StoreResult result{!current_->batches.contains(upload.sequence), {}};
  std::string bytes{result.is_new ? upload.frame : Bytes{}};
  for (const auto& [key, frame] : upload.parts) {
    if (!current_->parts.contains(key)) bytes += frame;
  }
  if (const auto stored = bytes.empty() ? Result<void>{} : append(*file, bytes); !stored)
    return stored.error();

  current_->batches.add(upload.sequence, upload.sequence + 1);
  for (const auto& [key, frame] : upload.parts) current_->parts.insert(key);
  for (const std::string& key : upload.wanted_parts) {
    if (!current_->parts.contains(key)) result.missing_parts.push_back(key);
  }
  return result;
}

}  // namespace sideband::tool
