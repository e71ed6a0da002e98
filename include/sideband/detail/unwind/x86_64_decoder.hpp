#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sideband/detail/os/bytes.hpp"

namespace sideband::detail::x86_64 {

/// As much of an instruction as it takes to follow the code and the stack pointer.
struct Instruction {
  std::size_t length = 0;
  unsigned opcode =
      0;  ///< With 0x100 added after the escape byte; 0x200 for any vector instruction.
  unsigned rex = 0;
  unsigned reg = 0;   ///< The ModRM byte's register, which for some opcodes extends the opcode.
  unsigned base = 0;  ///< Its other register, or the base of its address.
  bool is_in_memory = false;
  bool has_only_base = true;  ///< The address is `base` plus `displacement`.
  std::int64_t displacement = 0;
  std::int64_t immediate = 0;
};

/// Finds the length and the operands of an x86-64 instruction.
class Decoder {
 public:
  /// Empty if `code` is too short, or starts with no instruction that it knows.
  static std::optional<Instruction> decode(Bytes code) noexcept {
    constexpr std::size_t kMaxLength = 15;
    code = code.substr(0, kMaxLength);
    Decoder decoder{code};
    if (!decoder.read_operands(decoder.read_opcode()) || !decoder.reader_.ok()) return std::nullopt;
    decoder.result_.length = code.size() - decoder.reader_.rest().size();
    return decoder.result_;
  }

 private:
  // What follows each opcode: nothing (.), a ModRM byte (m), an immediate of one byte (b), two (w),
  // four (d), eight (q), two or four (z), or two to eight (v). A capital is that after a ModRM
  // byte. The others are a prefix (p), a REX prefix (r), an escape (e), and what is not valid (x).
  static constexpr std::string_view kOneByte =
      "mmmmbzxxmmmmbzxe"
      "mmmmbzxxmmmmbzxx"
      "mmmmbzpxmmmmbzpx"
      "mmmmbzpxmmmmbzpx"
      "rrrrrrrrrrrrrrrr"
      "................"
      "xxemppppzZbB...."
      "bbbbbbbbbbbbbbbb"
      "BZxBmmmmmmmmmmmm"
      "..........x....."
      "qqqq....bz......"
      "bbbbbbbbvvvvvvvv"
      "BBw.eeBZx.xx.bxx"
      "mmmmxxx.mmmmmmmm"
      "bbbbbbbbddxb...."
      "pxpp..mm......mm";
  static constexpr std::string_view kEscaped =
      "mmmmx.....x.xm.x"
      "mmmmmmmmmmmmmmmm"
      "mmmmxxxxmmmmmmmm"
      "......x.exexxxxx"
      "mmmmmmmmmmmmmmmm"
      "mmmmmmmmmmmmmmmm"
      "mmmmmmmmmmmmmmmm"
      "BBBBmmm.mmmmmmmm"
      "dddddddddddddddd"
      "mmmmmmmmmmmmmmmm"
      "...mBmxx...mBmmm"
      "mmmmmmmmmmBmmmmm"
      "mmBmBBBm........"
      "mmmmmmmmmmmmmmmm"
      "mmmmmmmmmmmmmmmm"
      "mmmmmmmmmmmmmmmx";

  explicit Decoder(Bytes code) noexcept : reader_{code} {}

  unsigned byte() noexcept { return reader_.read<std::uint8_t>(); }

  char read_opcode() noexcept {
    unsigned first = byte();
    for (; kOneByte[first] == 'p' || kOneByte[first] == 'r'; first = byte()) {
      result_.rex = kOneByte[first] == 'r' ? first : 0;
      is_narrow_ = is_narrow_ || first == 0x66;
    }
    result_.opcode = first;
    if (kOneByte[first] != 'e') return kOneByte[first];
    if (first == 0x0F) {
      const unsigned second = byte();
      result_.opcode = 0x100 + second;
      if (kEscaped[second] != 'e') return kEscaped[second];
      byte();
      return second == 0x38 ? 'm' : 'B';
    }
    // VEX and EVEX.
    result_.opcode = 0x200;
    const unsigned map = first == 0xC5 ? 1 : byte() & 7U;
    reader_.take(first == 0x62 ? 2 : 1);
    const unsigned last = byte();
    if (map == 1) return kEscaped[last];
    return map == 3 ? 'B' : 'm';
  }

  bool read_operands(char form) noexcept {
    if (form == 'x' || form == 'e') return false;
    if (form == 'm' || form == 'B' || form == 'Z') read_mod_rm();
    const bool is_test = (result_.opcode | 1U) == 0xF7 && result_.reg % 8 < 2;
    if (is_test) form = result_.opcode == 0xF6 ? 'b' : 'z';
    const bool is_wide = (result_.rex & 8U) != 0;
    if (form == 'v') form = is_wide ? 'q' : 'z';
    if (form == 'z' || form == 'Z') form = is_narrow_ && !is_wide ? 'w' : 'd';
    if (form == 'b' || form == 'B') result_.immediate = signed_byte();
    if (form == 'w') result_.immediate = reader_.read<std::int16_t>();
    if (form == 'd') result_.immediate = reader_.read<std::int32_t>();
    if (form == 'q') result_.immediate = reader_.read<std::int64_t>();
    return true;
  }

  std::int64_t signed_byte() noexcept { return std::int64_t{byte() ^ 0x80U} - 0x80; }

  void read_mod_rm() noexcept {
    const unsigned fields = byte();
    const unsigned mode = fields >> 6U;
    unsigned base = fields & 7U;
    result_.reg = (fields >> 3U & 7U) | (result_.rex & 4U) << 1U;
    result_.is_in_memory = mode != 3;
    if (mode != 3 && base == 4) {
      const unsigned scaled = byte();
      base = scaled & 7U;
      result_.has_only_base = (scaled >> 3U & 7U) == 4 && (result_.rex & 2U) == 0;
    }
    const bool is_absolute = mode == 0 && base == 5;
    result_.has_only_base = result_.has_only_base && !is_absolute;
    result_.base = base | (result_.rex & 1U) << 3U;
    if (mode == 1) result_.displacement = signed_byte();
    if (mode == 2 || is_absolute) result_.displacement = reader_.read<std::int32_t>();
  }

  ByteReader reader_;
  Instruction result_;
  bool is_narrow_ = false;
};

}  // namespace sideband::detail::x86_64
