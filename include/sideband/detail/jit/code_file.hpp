#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "sideband/detail/jit/code_index.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// A file in which a JIT compiler lists its functions. It is read as it grows, and anyone may have
/// written anything to it.
class CodeFile {
 public:
  using OnEntry = std::function<void(const CodeEntry&)>;

  static constexpr std::size_t kMaxNameLength = 4096;

  explicit CodeFile(Descriptor file) noexcept : file_{std::move(file)} {}
  CodeFile(const CodeFile&) = delete;
  CodeFile& operator=(const CodeFile&) = delete;
  virtual ~CodeFile() = default;

  /// Reads what is new, up to a few MiB. Returns whether there is more.
  bool read_on(const OnEntry& on_entry) {
    constexpr int kMaxPieces = 64;
    struct stat status {};
    if (::fstat(file_.get(), &status) != 0) return false;
    const Instant time = now();
    // The JVM writes its whole file anew.
    if (read(offset_ - tail_.size(), tail_.size()) != tail_) {
      index_ = {};
      offset_ = 0;
      ++version_;
      last_version_at_ = written_at_;
    }
    index_.forget_before(read_at_ - std::chrono::seconds{2});
    size_ = static_cast<std::uint64_t>(status.st_size);
    written_at_ =
        std::clamp(time - (wall_now() - WallTime{to_nanos(status.st_mtim)}), read_at_, time);
    int pieces = 0;
    for (; pieces < kMaxPieces && offset_ < size_; ++pieces) {
      const std::uint64_t used = parse(offset_, read(offset_, std::min(kPiece, size_ - offset_)),
                                       [&](const CodeEntry& entry) {
                                         if (const CodeEntry* const stored = index_.add(entry))
                                           on_entry(*stored);
                                       });
      if (used == 0) break;
      offset_ += used;
    }
    const std::uint64_t kept = std::min<std::uint64_t>(offset_, 128);
    tail_ = read(offset_ - kept, kept);
    if (pieces < kMaxPieces) read_at_ = time;
    return pieces == kMaxPieces;
  }

  [[nodiscard]] CodeIndex& index() noexcept { return index_; }

  /// It changes when the file's offsets come to mean something else.
  [[nodiscard]] std::uint32_t version() const noexcept { return version_; }

  /// When the version before this one was written; 0 if there was none.
  [[nodiscard]] Instant last_version_at() const noexcept { return last_version_at_; }

  /// Empty if the file has changed.
  [[nodiscard]] virtual std::string name(const CodeEntry& entry) const = 0;

  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const {
    return read_at(file_.get(), offset, size);
  }

  [[nodiscard]] bool is_deleted() const noexcept {
    struct stat status {};
    return ::fstat(file_.get(), &status) != 0 || status.st_nlink == 0;
  }

 protected:
  static constexpr Nanos kFileTimeLag = std::chrono::milliseconds{10};  ///< A tick, at most.
  static constexpr std::uint64_t kPiece = 65536;

  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

  /// An entry without a time of its own, whose line or record ends at `end`. It was written since
  /// the last reading, and the last one at the file's own time.
  [[nodiscard]] CodeEntry untimed(CodeEntry entry, std::uint64_t end) const noexcept {
    entry.earliest = end == size_ ? written_at_ : read_at_;
    entry.latest = std::min(written_at_ + kFileTimeLag, now());
    return entry;
  }

 private:
  /// `piece` is the file's content at `offset`. Returns how far it has got, which is 0 if it must
  /// wait for more.
  virtual std::uint64_t parse(std::uint64_t offset, Bytes piece, const OnEntry& add) = 0;

  Descriptor file_;
  CodeIndex index_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
  std::string tail_;  ///< The bytes before `offset_`.
  Instant read_at_;
  Instant written_at_;
  Instant last_version_at_;
  std::uint32_t version_ = 0;
};

}  // namespace sideband::detail
