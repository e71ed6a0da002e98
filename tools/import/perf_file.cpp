#include "import/perf_file.hpp"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "sideband/detail/os/text.hpp"

namespace sideband::tool {

namespace {

constexpr std::uint32_t kAttributes = 64;
constexpr std::uint32_t kTracingData = 66;
constexpr std::uint32_t kAuxiliary = 71;
constexpr std::uint32_t kFeature = 80;
constexpr std::uint32_t kCompressed = 81;
constexpr std::uint32_t kCompressedWithLength = 83;

constexpr std::size_t kMaxEvents = 4096;
constexpr std::size_t kMaxEventIds = std::size_t{1} << 22U;

/// Takes a section's offset and size, and returns it. Empty if it is not all in `file`.
Bytes take_section(ByteReader& reader, Bytes file) noexcept {
  const auto offset = reader.read<std::uint64_t>();
  const auto size = reader.read<std::uint64_t>();
  return offset <= file.size() && size <= file.size() - offset ? file.substr(offset, size)
                                                               : Bytes{};
}

/// Removes the first record from `bytes` and returns its body, if it is whole.
std::optional<Bytes> take_record(Bytes& bytes, perf_event_header& header) noexcept {
  if (bytes.size() < sizeof header) return std::nullopt;
  header = load<perf_event_header>(bytes);
  if (header.size < sizeof header || header.size > bytes.size()) return std::nullopt;
  const Bytes body = bytes.substr(sizeof header, header.size - sizeof header);
  bytes.remove_prefix(header.size);
  return body;
}

}  // namespace

/// The payloads of all compressed records are one zstd stream, and records may straddle them.
class PerfFile::Expander {
 public:
  bool expand(Bytes payload, const Visit& visit) {
    // Copies of idle stacks shrink a thousandfold.
    constexpr std::size_t kMaxRatio = 4096;
    constexpr std::size_t kPiece = std::size_t{1} << 17U;
    allowed_ += kMaxRatio * payload.size();
    ZSTD_inBuffer input{payload.data(), payload.size(), 0};
    for (bool is_full = true; is_full || input.pos < input.size;) {
      ZSTD_outBuffer output{buffer_.data() + kept_, kPiece, 0};
      if (::ZSTD_isError(::ZSTD_decompressStream(stream_.get(), &output, &input)) != 0 ||
          output.pos > allowed_)
        return false;
      allowed_ -= output.pos;
      is_full = output.pos == output.size;
      Bytes rest = Bytes{buffer_}.substr(0, kept_ + output.pos);
      perf_event_header header{};
      while (const auto body = take_record(rest, header)) visit(header, *body, false);
      if (rest.size() >= sizeof header && header.size < sizeof header) return false;
      std::memmove(buffer_.data(), rest.data(), rest.size());
      kept_ = rest.size();
    }
    return true;
  }

 private:
  std::unique_ptr<ZSTD_DStream, std::size_t (*)(ZSTD_DStream*)> stream_{::ZSTD_createDStream(),
                                                                        &::ZSTD_freeDStream};
  std::string buffer_ = std::string(std::size_t{1} << 18U, '\0');
  std::size_t kept_ = 0;  ///< The start of a record, so under 64 KiB.
  std::size_t allowed_ = std::size_t{1} << 24U;
};

Result<PerfFile> PerfFile::open(Bytes bytes) {
  if (!bytes.starts_with("PERFILE2")) return Error{"it is from a big-endian machine"};
  PerfFile file;
  if (const auto read = file.read_header(bytes); !read) return read.error();
  return file;
}

Result<void> PerfFile::read_header(Bytes bytes) {
  constexpr std::uint64_t kPipeHeaderSize = 16;
  constexpr std::uint64_t kSectionSize = 16;
  constexpr unsigned kFolderFeature = 24;
  ByteReader header{bytes.substr(8)};
  is_piped_ = header.read<std::uint64_t>() == kPipeHeaderSize;
  data_ = header.rest();
  if (is_piped_) return {};

  const auto entry_size = header.read<std::uint64_t>();
  ByteReader entries{take_section(header, bytes)};
  const auto data_offset = header.read<std::uint64_t>();
  const auto data_size = header.read<std::uint64_t>();
  header.take(kSectionSize);
  const auto present = header.read<std::uint64_t>();
  if (!header.ok() || entry_size < PERF_ATTR_SIZE_VER0 + kSectionSize || data_offset > bytes.size())
    return Error{"its header is torn or damaged"};
  if ((present >> kFolderFeature & 1U) != 0)
    return Error{
        "it was recorded with --threads; join its parts with perf inject -i FOLDER -o FILE"};
  while (entries.rest().size() >= entry_size) {
    const Bytes attr = entries.take(entry_size - kSectionSize);
    add_event(attr, take_section(entries, bytes));
  }

  data_ = bytes.substr(data_offset);
  is_unfinished_ = data_size == 0 || data_size > data_.size();
  if (is_unfinished_) return {};
  ByteReader sections{data_.substr(data_size)};
  data_ = data_.substr(0, data_size);
  for (unsigned bit = 0; bit < 64; ++bit) {
    if ((present >> bit & 1U) != 0) features_[bit] = take_section(sections, bytes);
  }
  return {};
}

void PerfFile::add_event(Bytes attr, Bytes ids) {
  if (events_.size() >= kMaxEvents || attr.empty()) return;
  std::memcpy(&events_.emplace_back().attr, attr.data(),
              std::min(attr.size(), sizeof(perf_event_attr)));
  for (ByteReader reader{ids}; !reader.rest().empty() && event_of_id_.size() < kMaxEventIds;)
    event_of_id_[reader.read<std::uint64_t>()] = events_.size() - 1;
}

void PerfFile::read_description(std::uint32_t type, Bytes body) {
  if (body.size() < 8) return;
  if (type == kFeature && load<std::uint64_t>(body) < 64)
    features_[load<std::uint64_t>(body)] = body.substr(8);
  if (type != kAttributes) return;
  const std::size_t size = std::min<std::size_t>(load<std::uint32_t>(body, 4), body.size());
  add_event(body.substr(0, size), body.substr(size));
}

void PerfFile::name_events() {
  ByteReader reader{feature(Feature::event_names)};
  reader.take(4);
  const auto attr_size = reader.read<std::uint32_t>();
  for (PerfEvent& event : events_) {
    reader.take(attr_size);
    const auto ids = reader.read<std::uint32_t>();
    event.name = take_perf_string(reader).substr(0, 256);
    reader.take(ids, 8);
  }
}

Result<void> PerfFile::read_records(const Visit& visit) {
  Expander expander;
  const bool describes = !std::exchange(is_described_, true);
  Bytes rest = data_;
  perf_event_header header{};
  bool is_intact = true;
  while (const auto body = is_intact ? take_record(rest, header) : std::nullopt) {
    ByteReader fields{*body};
    if (describes && is_piped_) read_description(header.type, *body);
    if (header.type == kCompressed) {
      is_intact = expander.expand(*body, visit);
    } else if (header.type == kCompressedWithLength) {
      is_intact = expander.expand(fields.take(fields.read<std::uint64_t>()), visit);
    } else if (header.type == kTracingData || header.type == kAuxiliary) {
      const std::uint64_t payload =
          header.type == kAuxiliary ? fields.read<std::uint64_t>() : fields.read<std::uint32_t>();
      rest.remove_prefix(std::min<std::uint64_t>(payload, rest.size()));
    } else {
      visit(header, *body, true);
    }
  }
  if (describes) name_events();
  if (is_intact && rest.empty()) return {};
  return Error{
      concat("it is torn or damaged: skipped the last ", counted(rest.size(), "byte", "bytes"))};
}

const PerfEvent* PerfFile::event_of(std::uint32_t type, Bytes body) const {
  if (events_.size() <= 1) return events_.empty() ? nullptr : events_.data();
  // perf makes sure that all events have their ids at the same place.
  const std::uint64_t fields = events_.front().attr.sample_type;
  const auto bytes_of_fields = [&](std::uint64_t mask) {
    return 8 * static_cast<std::size_t>(std::popcount(fields & mask));
  };
  const bool is_outermost = (fields & PERF_SAMPLE_IDENTIFIER) != 0;
  if (!is_outermost && (fields & PERF_SAMPLE_ID) == 0) return events_.data();
  const std::size_t before =
      bytes_of_fields(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR);
  const std::size_t after = bytes_of_fields(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
  const bool is_sample = type == PERF_RECORD_SAMPLE;
  const std::size_t inset = is_outermost ? 0 : std::array{after, before}.at(is_sample ? 1 : 0);
  if (body.size() < inset + 8) return nullptr;
  const auto found =
      event_of_id_.find(load<std::uint64_t>(body, is_sample ? inset : body.size() - inset - 8));
  if (found != event_of_id_.end()) return &events_[found->second];
  return is_sample ? nullptr : events_.data();  // The records that perf makes up have no id.
}

Bytes PerfFile::feature(Feature which) const {
  const auto found = features_.find(raw(which));
  return found != features_.end() ? Bytes{found->second} : Bytes{};
}

std::string PerfFile::text(Feature which) const {
  ByteReader reader{feature(which)};
  return std::string{take_perf_string(reader).substr(0, 256)};
}

}  // namespace sideband::tool
