#pragma once

#include <zstd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/result.hpp"
#include "sideband/detail/os/text.hpp"

// The frames of a `.sband` file. docs/format.md describes them.

namespace sideband::detail {

inline constexpr std::string_view kRecordingSuffix = ".sband";

/// No frame expands past this. Writers never make one, and readers refuse it.
inline constexpr std::size_t kMaxContentSize = std::size_t{64} << 20U;

inline constexpr Bytes kBatchMagic = "\x28\xB5\x2F\xFD";
/// One of zstd's sixteen magic numbers for skippable frames. A 32-bit length follows it.
inline constexpr Bytes kSideRecordMagic = "\x5B\x2A\x4D\x18";
inline constexpr std::size_t kSkippableHeaderSize = 8;

/// zstd's levels. `fast` is for what will soon be deleted.
enum class Compression : int { fast = -20, normal = 5 };

/// Wraps encoded messages in frames. For one thread.
class FrameWriter {
 public:
  static Result<FrameWriter> create() {
    FrameWriter writer;
    if (!writer.context_) return system_error("zstd", ENOMEM);
    ::ZSTD_CCtx_setParameter(writer.context_.get(), ZSTD_c_checksumFlag, 1);
    // Smaller tables than the level's default, since they take the application's memory.
    ::ZSTD_CCtx_setParameter(writer.context_.get(), ZSTD_c_hashLog, 15);
    ::ZSTD_CCtx_setParameter(writer.context_.get(), ZSTD_c_chainLog, 14);
    return writer;
  }

  /// zstd starts a new block, with new statistics, at each of the ascending offsets in `breaks`.
  Result<std::string> batch(Bytes profile, Compression level = Compression::normal,
                            std::vector<std::size_t> breaks = {}) {
    if (profile.size() > kMaxContentSize) return Error{"a batch is larger than 64 MiB", E2BIG};
    ::ZSTD_CCtx_reset(context_.get(), ZSTD_reset_session_only);
    ::ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, raw(level));
    ::ZSTD_CCtx_setPledgedSrcSize(context_.get(), profile.size());
    breaks.push_back(profile.size());
    std::string frame(
        breaks.size() * ::ZSTD_compressBound(0) + ::ZSTD_compressBound(profile.size()), '\0');
    ZSTD_inBuffer input{profile.data(), 0, 0};
    ZSTD_outBuffer output{frame.data(), frame.size(), 0};
    for (const std::size_t& end : breaks) {
      input.size = end;
      const std::size_t left = ::ZSTD_compressStream2(
          context_.get(), &output, &input, &end == &breaks.back() ? ZSTD_e_end : ZSTD_e_flush);
      if (left != 0) return Error{concat("zstd: ", ::ZSTD_getErrorName(left))};
    }
    return frame.substr(0, output.pos);
  }

  /// A skippable frame has no checksum, so it holds a whole zstd frame, which has one.
  Result<std::string> side_record(Bytes record) {
    const auto inner = batch(record);
    if (!inner) return inner.error();
    return concat(kSideRecordMagic, bytes_of(static_cast<std::uint32_t>(inner->size())), *inner);
  }

 private:
  struct Free {
    void operator()(ZSTD_CCtx* context) const noexcept { ::ZSTD_freeCCtx(context); }
  };

  FrameWriter() = default;

  std::unique_ptr<ZSTD_CCtx, Free> context_{::ZSTD_createCCtx()};
};

}  // namespace sideband::detail
