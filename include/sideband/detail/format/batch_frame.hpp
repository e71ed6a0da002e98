#pragma once

#include <zstd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/check.hpp"
#include "sideband/detail/format/container.hpp"
#include "sideband/detail/format/decode.hpp"

// Batches in their frames, outside any file.

namespace sideband::detail {

/// A bulky part of a program, in its frame.
struct EncodedPart {
  std::string key;
  std::string frame;
};

using EncodedParts = std::vector<std::shared_ptr<const EncodedPart>>;

/// A batch as it is stored, and the parts that its programs refer to.
struct StoredBatch {
  std::string frame;
  EncodedParts parts = {};
  std::uint64_t sequence = 0;

  /// The memory that it keeps in use, at most.
  [[nodiscard]] std::size_t weight() const noexcept {
    std::size_t bytes = sizeof *this + frame.size();
    for (const auto& part : parts) bytes += part->frame.size();
    return bytes;
  }
};

/// The keys of the parts that a batch refers to.
inline std::vector<std::string> part_keys(const Extension& extension) {
  std::vector<std::string> keys;
  for (const ProgramRecord& program : extension.programs) {
    const PartKeys& parts = program.parts;
    for (const Binary* key : {&parts.machine_code, &parts.instructions, &parts.lines, &parts.btf,
                              &parts.call_targets}) {
      if (!key->bytes.empty()) keys.push_back(key->bytes);
    }
  }
  return keys;
}

/// Whether `bytes` start as the zstd frames that we write do: with a size and a checksum.
inline bool starts_as_own_frame(Bytes bytes) noexcept {
  constexpr unsigned kChecksumFlag = 4;
  return bytes.starts_with(kBatchMagic) &&
         ::ZSTD_getFrameContentSize(bytes.data(), bytes.size()) < ZSTD_CONTENTSIZE_ERROR &&
         (static_cast<unsigned char>(bytes[kBatchMagic.size()]) & kChecksumFlag) != 0;
}

/// Removes such a frame from the start of `bytes`, and returns its content.
inline Result<std::string> take_frame(Bytes& bytes) {
  if (!starts_as_own_frame(bytes))
    return Error{"it is no zstd frame with a size and a checksum", EBADMSG};
  const std::uint64_t stated_size = ::ZSTD_getFrameContentSize(bytes.data(), bytes.size());
  if (stated_size > kMaxContentSize)
    return Error{"it would expand past the limit of 64 MiB", E2BIG};
  const std::size_t length = ::ZSTD_findFrameCompressedSize(bytes.data(), bytes.size());
  if (::ZSTD_isError(length) != 0) return Error{"its zstd frame is torn", EBADMSG};
  std::string content(stated_size, '\0');
  if (::ZSTD_decompress(content.data(), content.size(), bytes.data(), length) != stated_size) {
    return Error{"its zstd frame is damaged", EBADMSG};
  }
  bytes.remove_prefix(length);
  return content;
}

/// The format's version. It is read on its own, because a later version may lay out the rest
/// differently. 0 if the content is no batch.
inline std::uint32_t batch_version(Bytes content) noexcept {
  using Wire = protozero::pbf_wire_type;
  try {
    protozero::pbf_reader profile{content.data(), content.size()};
    if (!profile.next(1000, Wire::length_delimited)) return 0;
    protozero::pbf_reader extension = profile.get_message();
    return extension.next(1, Wire::varint) ? extension.get_uint32() : 0;
  } catch (const protozero::exception&) {
    return 0;
  }
}

/// The error's code is `ENOMSG` if the content is no batch at all, and `ENOTSUP` if it is a later
/// version's.
inline Result<void> check_version(Bytes content) {
  const std::uint32_t version = batch_version(content);
  if (version == 0) return Error{"it is no Sideband batch", ENOMSG};
  if (version <= kFormatVersion) return {};
  return Error{concat("it has format version ", std::to_string(version), "; use a newer sideband"),
               ENOTSUP};
}

/// Decodes a batch, which must have its extension, and checks all its references. It reuses the
/// memory of `recycled`.
inline Result<Profile> decode_batch(Bytes content, Profile recycled = {}) {
  if (const auto known = check_version(content); !known) return known.error();
  auto batch = decode<Profile>(content, MessageReader{std::move(recycled)});
  if (!batch) return batch;
  if (const auto checked = BatchChecker::check(*batch); !checked) return checked.error();
  return batch;
}

inline Result<Profile> decode_batch_frame(Bytes frame) {
  const auto content = take_frame(frame);
  return content ? decode_batch(*content) : content.error();
}

}  // namespace sideband::detail
