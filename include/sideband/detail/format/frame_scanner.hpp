#pragma once

#include <sys/stat.h>
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/format/container.hpp"
#include "sideband/detail/os/file.hpp"

namespace sideband::detail {

/// Finds the intact frames of a file, around any damage, one at a time.
class FrameScanner {
 public:
  struct Found {
    std::uint64_t offset = 0;
    bool is_side_record = false;
    bool after_damage = false;
    Bytes content;  ///< Valid until the next call.
  };

  static Result<FrameScanner> open(const std::string& path) {
    auto file = open_for_reading(path);
    if (!file) return file.error();
    return of(std::move(*file), path);
  }

  static Result<FrameScanner> of(Descriptor file, const std::string& path) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
      return Error{concat(path, ": not a regular file"), EINVAL};
    }
    return FrameScanner{std::move(file), static_cast<std::uint64_t>(status.st_size)};
  }

  /// Empty at the end of the file.
  std::optional<Found> next() {
    bool after_damage = false;
    while (position_ < size_) {
      const std::uint64_t start = position_;
      const std::string head{window(start).substr(0, kSkippableHeaderSize)};
      const bool side = head.starts_with(kSideRecordMagic);
      if (side || head.starts_with(kBatchMagic)) {
        const auto end = decompress(start + (side ? kSkippableHeaderSize : 0));
        if (end && (!side || end == skippable_end(head, start))) {
          position_ = *end;
          return Found{start, side, after_damage, content_};
        }
      } else if (const auto end = skippable_end(head, start); end && starts_frame(*end)) {
        position_ = *end;  // Skip another tool's skippable frame.
        continue;
      }
      position_ = find_magic(start + 1);
      if (!std::exchange(oversized_, false)) damaged_bytes_ += position_ - start;
      after_damage = true;
    }
    return std::nullopt;
  }

  /// Makes `next` continue from a frame that it found before.
  void seek(std::uint64_t offset) noexcept { position_ = offset; }

  /// Whether a side record starts where `next` will continue.
  bool at_side_record() { return window(position_).starts_with(kSideRecordMagic); }

  /// Bytes of the file as they are.
  [[nodiscard]] std::string read(std::uint64_t start, std::uint64_t end) const {
    return read_at(file_.get(), start, end - start);
  }

  /// Whether the file begins as a recording does, if only for a byte.
  bool begins_with_frame() {
    const Bytes head = window(0).substr(0, 4);
    return !head.empty() && (kBatchMagic.starts_with(head) || kSideRecordMagic.starts_with(head));
  }

  [[nodiscard]] std::uint64_t position() const noexcept { return position_; }
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  [[nodiscard]] std::uint64_t damaged_bytes() const noexcept { return damaged_bytes_; }
  [[nodiscard]] std::uint64_t oversized_frames() const noexcept { return oversized_frames_; }

 private:
  static constexpr std::size_t kWindow = 131072;
  static constexpr std::size_t kMaxFrameHeaderSize = 32;

  struct Free {
    void operator()(ZSTD_DCtx* context) const noexcept { ::ZSTD_freeDCtx(context); }
  };

  FrameScanner(Descriptor file, std::uint64_t size) : file_{std::move(file)}, size_{size} {}

  /// The bytes from `offset` on: at least a frame's header, unless the file ends first.
  Bytes window(std::uint64_t offset) {
    if (offset >= size_) return {};
    const std::uint64_t needed = std::min(offset + kMaxFrameHeaderSize, size_);
    if (offset < buffer_offset_ || needed > buffer_offset_ + buffer_.size()) {
      buffer_ = read_at(file_.get(), offset, std::min(kWindow, size_ - offset));
      buffer_offset_ = offset;
    }
    return Bytes{buffer_}.substr(offset - buffer_offset_);
  }

  static std::optional<std::uint64_t> skippable_end(Bytes head, std::uint64_t start) noexcept {
    ByteReader reader{head};
    const auto magic = reader.read<std::uint32_t>();
    const auto length = reader.read<std::uint32_t>();
    if (!reader.ok() || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) != ZSTD_MAGIC_SKIPPABLE_START)
      return {};
    return start + kSkippableHeaderSize + length;
  }

  bool starts_frame(std::uint64_t offset) {
    const Bytes head = window(offset);
    return offset == size_ || head.starts_with(kBatchMagic) || skippable_end(head, offset);
  }

  std::uint64_t find_magic(std::uint64_t from) {
    for (Bytes bytes = window(from); bytes.size() >= 4; bytes = window(from)) {
      const std::size_t batch = bytes.find(kBatchMagic);
      const std::size_t side = bytes.substr(0, batch).find(kSideRecordMagic);
      if (std::min(batch, side) != Bytes::npos) return from + std::min(batch, side);
      from += bytes.size() - 3;
    }
    return size_;
  }

  /// Decompresses the frame at `start` into `content_`, and returns where it ends.
  std::optional<std::uint64_t> decompress(std::uint64_t start) {
    const Bytes head = window(start);
    if (!head.starts_with(kBatchMagic)) return std::nullopt;
    std::uint64_t size = ::ZSTD_getFrameContentSize(head.data(), head.size());
    if (size == ZSTD_CONTENTSIZE_ERROR) return std::nullopt;
    // A frame that does not state its size is measured first, through a small window.
    const bool stated = size != ZSTD_CONTENTSIZE_UNKNOWN;
    constexpr int kSmallWindowLog = 23;
    constexpr int kLargeWindowLog = 26;
    const int window_log = stated ? kLargeWindowLog : kSmallWindowLog;
    if (!stated) {
      size = 0;
      const auto end = stream(start, window_log, [&](Bytes piece) {
        size += piece.size();
        return size <= kMaxContentSize;
      });
      if (!end && size <= kMaxContentSize) return std::nullopt;
    }
    if (size > kMaxContentSize) {
      oversized_ = true;
      ++oversized_frames_;
      return std::nullopt;
    }
    content_.clear();
    return stream(start, window_log, [&](Bytes piece) {
      content_ += piece;
      return content_.size() <= size;
    });
  }

  /// Passes the frame's content to `take` while that returns true. zstd verifies the checksum.
  template <class Take>
  std::optional<std::uint64_t> stream(std::uint64_t offset, int window_log, Take take) {
    ::ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only);
    ::ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, window_log);
    for (;;) {
      const Bytes bytes = window(offset);
      ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
      ZSTD_outBuffer output{piece_.data(), piece_.size(), 0};
      const std::size_t left = ::ZSTD_decompressStream(context_.get(), &output, &input);
      if (::ZSTD_isError(left) != 0 || !take(Bytes{piece_.data(), output.pos})) return std::nullopt;
      offset += input.pos;
      if (left == 0) return offset;
      if (input.pos == 0 && output.pos == 0) return std::nullopt;
    }
  }

  Descriptor file_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
  std::string buffer_;
  std::uint64_t buffer_offset_ = 0;
  std::unique_ptr<ZSTD_DCtx, Free> context_{::ZSTD_createDCtx()};
  std::string piece_ = std::string(kWindow, '\0');
  std::string content_;
  bool oversized_ = false;
  std::uint64_t damaged_bytes_ = 0;
  std::uint64_t oversized_frames_ = 0;
};

}  // namespace sideband::detail
