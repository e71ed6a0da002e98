#pragma once

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sideband/detail/os/result.hpp"

namespace sideband::detail {

inline std::string join(std::initializer_list<std::string_view> pieces) {
  std::string text;
  for (const std::string_view piece : pieces) text += piece;
  return text;
}

/// Strings, one after another.
template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  return join({std::string_view{pieces}...});
}

/// "`what`: `strerror(code)`", in English. Translating takes a lock that a forked child could
/// inherit, and its `setlocale` would then hang.
inline Error system_error(std::string_view what, int code) {
  const char* const text = ::strerrordesc_np(code);
  return {concat(what, ": ", text != nullptr ? text : "error " + std::to_string(code)), code};
}

inline std::string hex(std::uint64_t value) {
  std::array<char, 16> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, 16).ptr};
}

/// Two lowercase digits for each byte.
inline std::string hex_bytes(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) {
    text += kDigits[static_cast<unsigned char>(byte) >> 4U];
    text += kDigits[static_cast<unsigned char>(byte) & 15U];
  }
  return text;
}

inline std::string zero_padded(std::uint64_t number, std::size_t width) {
  const std::string digits = std::to_string(number);
  return std::string(width > digits.size() ? width - digits.size() : 0, '0') + digits;
}

/// "1 batch", "2 batches".
inline std::string counted(std::uint64_t count, std::string_view one, std::string_view many) {
  return concat(std::to_string(count), " ", count == 1 ? one : many);
}

inline constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// Decodes `text` up to its first character that is not a base64 digit.
inline std::string base64_decoded(std::string_view text) {
  std::string bytes;
  std::uint32_t bits = 0;
  for (std::size_t at = 0;
       at < text.size() && kBase64Digits.find(text[at]) != std::string_view::npos; ++at) {
    bits = bits << 6U | static_cast<std::uint32_t>(kBase64Digits.find(text[at]));
    if (at % 4 != 0) bytes += static_cast<char>(bits >> (6 - 2 * (at % 4)));
  }
  return bytes;
}

inline std::string base64(std::string_view bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    std::uint32_t bits = 0;
    for (std::size_t index = 0; index < 3; ++index) {
      bits = bits << 8U | (index < group.size() ? static_cast<unsigned char>(group[index]) : 0U);
    }
    for (std::size_t index = 0; index < 4; ++index) {
      text += index <= group.size() ? kBase64Digits[bits >> (18 - 6 * index) & 63U] : '=';
    }
  }
  return text;
}

/// In ASCII, whatever the locale.
constexpr bool is_alphanumeric(char letter) noexcept {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

inline std::string_view without_byte_order_mark(std::string_view text) noexcept {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

inline std::string_view trim(std::string_view text) noexcept {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

/// Removes and returns what precedes the first `separator`, or all of `text`.
inline std::string_view take_until(std::string_view& text, char separator) noexcept {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(head.size() < text.size() ? head.size() + 1 : head.size());
  return head;
}

/// The pieces between separators, trimmed, without the empty ones.
inline std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::string_view piece = trim(take_until(text, separator));
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

/// Empty unless all of `text` is a number.
inline std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10) noexcept {
  std::uint64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value, base);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return value;
}

inline std::string_view base_name(std::string_view path) noexcept {
  return path.substr(path.rfind('/') + 1);
}

/// The length of the UTF-8 character that starts `text`; 0 if it is malformed.
inline std::size_t utf8_length(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const std::size_t length = 2U + (lead >= 0xE0 ? 1U : 0U) + (lead >= 0xF0 ? 1U : 0U);
  if (text.size() < length) return 0;
  std::uint32_t point = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80) return 0;
    point = point << 6U | (byte & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point < kSmallest[length] || point > 0x10FFFF || surrogate ? 0 : length;
}

inline std::string utf8_of(std::uint32_t point) {
  if (point < 0x80) return {static_cast<char>(point)};
  const unsigned more = 1U + (point >= 0x800 ? 1U : 0U) + (point >= 0x10000 ? 1U : 0U);
  std::string bytes{static_cast<char>(0xFF80U >> more | point >> (6 * more))};
  for (unsigned left = more; left-- != 0;)
    bytes += static_cast<char>(0x80U | (point >> (6 * left) & 63U));
  return bytes;
}

/// `text` with U+FFFD in place of each byte that is not UTF-8.
inline std::string valid_utf8(std::string_view text) {
  std::string valid;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = utf8_length(text.substr(at));
    if (length == 0) {
      valid.append(text.substr(done, at - done)).append("\xEF\xBF\xBD");
      done = ++at;
    }
    at += length;
  }
  return valid.append(text.substr(done));
}

/// Whether one character changes the direction of the text around it, or breaks its line.
inline bool is_direction_mark(std::string_view letter) noexcept {
  // U+061C, U+200E, U+200F, U+2028 to U+202E, and U+2066 to U+2069. UTF-8 sorts in the same order.
  // NOLINTBEGIN(misc-misleading-bidirectional)
  return letter == "\xD8\x9C" || letter == "\xE2\x80\x8E" || letter == "\xE2\x80\x8F" ||
         (letter >= "\xE2\x80\xA8" && letter <= "\xE2\x80\xAE") ||
         (letter >= "\xE2\x81\xA6" && letter <= "\xE2\x81\xA9");
  // NOLINTEND(misc-misleading-bidirectional)
}

/// `text` as one line that is safe to print to a terminal. Control characters, direction marks, and
/// bytes that are not UTF-8 become `\xNN`.
inline std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    const auto lead = static_cast<unsigned char>(text.front());
    const bool c1_control =
        length == 2 && lead == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0;
    const bool escape = length == 0 || lead < 0x20 || lead == 0x7F || c1_control ||
                        is_direction_mark(text.substr(0, length));
    shown += escape ? concat("\\x", hex_bytes(text.substr(0, 1))) : text.substr(0, length);
    text.remove_prefix(escape ? 1 : length);
  }
  return shown;
}

}  // namespace sideband::detail
