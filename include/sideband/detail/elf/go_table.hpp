#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/elf/image.hpp"

namespace sideband::detail {

/// The table that Go's runtime keeps of its functions, even in a stripped program. This reads that
/// of Go 1.18 and later. The image outlives it.
class GoTable {
 public:
  struct Function {
    std::uint64_t start;
    std::uint32_t name;
    std::uint32_t frame_sizes;
    bool is_outermost;
    bool switches_stacks;
  };

  static std::optional<GoTable> open(const ElfImage& image) {
    const std::vector<Section> sections = image.sections();
    const auto named = [&](std::string_view name) {
      const auto found = std::find_if(sections.begin(), sections.end(),
                                      [&](const Section& at) { return at.name == name; });
      return found != sections.end() ? Extent{*found} : Extent{};
    };
    Extent place = named(".gopclntab");
    if (place.size == 0) place = named(".data.rel.ro.gopclntab");
    if (place.size == 0 && named(".go.buildinfo").size != 0)
      place = search(image, named(".data.rel.ro"));
    const std::string head =
        image.read(place.offset, std::min<std::uint64_t>(place.size, sizeof(Header)));
    GoTable table{image, place, ByteReader{head}.read<Header>()};
    Header& header = table.header_;
    if (!header.is_valid(place.size)) return std::nullopt;

    // From Go 1.26, only the runtime's description of the module has it.
    constexpr std::uint64_t kTextField = 176;
    if (const Extent module = named(".go.module"); header.text == 0 && module.size > kTextField)
      header.text = ByteReader{image.read(module.offset + kTextField, 8)}.read<std::uint64_t>();
    if (image.segment_at(header.text) == nullptr || header.text == 0) return std::nullopt;
    const std::string index =
        table.read(header.functions, (header.function_count + 1) * sizeof(Entry));
    for (ByteReader reader{index}; !reader.rest().empty();)
      table.entries_.push_back(reader.read<Entry>());
    return table;
  }

  [[nodiscard]] std::optional<Function> function_at(std::uint64_t address) const {
    const std::uint64_t offset = address - header_.text;
    const auto after = std::partition_point(entries_.begin(), entries_.end(),
                                            [&](const Entry& at) { return at.start <= offset; });
    if (after == entries_.begin() || after == entries_.end()) return std::nullopt;
    const std::size_t flags_at = header_.magic == kMagicOfGo118 ? 37 : 41;
    const std::string fields = read(header_.functions + (after - 1)->record, flags_at + 1);
    if (fields.size() <= flags_at) return std::nullopt;
    const auto flags = load<std::uint8_t>(fields, flags_at);
    const Function function{header_.text + (after - 1)->start, load<std::uint32_t>(fields, 4),
                            load<std::uint32_t>(fields, 16), (flags & 1U) != 0, (flags & 2U) != 0};
    // Code that Go's linker has taken from C has an entry, but no frame sizes.
    return function.frame_sizes != 0 ? std::optional{function} : std::nullopt;
  }

  [[nodiscard]] std::string name(const Function& function) const {
    return read_string(*image_, place_, header_.names + function.name);
  }

  /// How far the stack pointer has moved between the function's entry and `address`.
  [[nodiscard]] std::optional<std::int32_t> frame_size(const Function& function,
                                                       std::uint64_t address) const {
    constexpr std::uint64_t kMaxBytes = 16384;
    const std::string bytes = read(header_.values + function.frame_sizes, kMaxBytes);
    ByteReader reader{bytes};
    const auto next = [&] {
      std::uint32_t value = 0;
      for (unsigned shift = 0, byte = 0x80; byte >= 0x80 && shift < 32; shift += 7) {
        byte = reader.read<std::uint8_t>();
        value |= (byte & 0x7FU) << shift;
      }
      return value;
    };
    // Pairs of a change of the value, in zigzag form, and the length of the code that has it.
    std::uint32_t size = ~0U;
    for (std::uint64_t end = function.start; const std::uint32_t change = next();) {
      size += (change & 1U) != 0 ? ~(change >> 1U) : change >> 1U;
      end += std::uint64_t{next()} * header_.instruction_size;
      if (address < end)
        return size < 1U << 30U ? std::optional{static_cast<std::int32_t>(size)} : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::uint32_t kMagicOfGo118 = 0xFFFFFFF0;
  static constexpr std::uint32_t kMagicOfGo120 = 0xFFFFFFF1;

  struct Header {
    std::uint32_t magic;
    std::uint16_t padding;
    std::uint8_t instruction_size;
    std::uint8_t pointer_size;
    std::uint64_t function_count;
    std::uint64_t file_count;
    std::uint64_t text;
    // Offsets from this header.
    std::uint64_t names;
    std::uint64_t units;
    std::uint64_t files;
    std::uint64_t values;
    std::uint64_t functions;

    [[nodiscard]] bool is_valid(std::uint64_t size) const noexcept {
      return (magic == kMagicOfGo118 || magic == kMagicOfGo120) && padding == 0 &&
             pointer_size == 8 && function_count < std::uint64_t{1} << 22U && names < values &&
             values < functions && functions < size;
    }
  };

  struct Entry {
    std::uint32_t start;  ///< From `text`. The last entry has only this, as the end.
    std::uint32_t record;
  };

  GoTable(const ElfImage& image, const Extent& place, const Header& header) noexcept
      : image_{&image}, place_{place}, header_{header} {}

  /// A system linker merges it into another section.
  static Extent search(const ElfImage& image, const Extent& within) {
    constexpr std::uint64_t kPiece = 65536;
    for (std::uint64_t done = 0; done < within.size; done += kPiece) {
      const std::string piece = image.read(within.offset + done, kPiece + sizeof(Header));
      if (piece.empty()) break;
      for (std::size_t at = 0; at + sizeof(Header) <= piece.size() && done + at < within.size;
           at += 8) {
        if (load<Header>(piece, at).is_valid(within.size - done - at))
          return {0, within.offset + done + at, within.size - done - at};
      }
    }
    return {};
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t size) const {
    return offset < place_.size
               ? image_->read(place_.offset + offset, std::min(size, place_.size - offset))
               : "";
  }

  const ElfImage* image_;
  Extent place_;
  Header header_;
  std::vector<Entry> entries_;
};

}  // namespace sideband::detail
