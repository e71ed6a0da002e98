#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "sideband/detail/os/version.hpp"

namespace sideband::detail {

/// Raw bytes, which need be neither text nor aligned.
using Bytes = std::string_view;

/// The value at `offset`. The caller has checked the bounds.
template <class T>
T load(Bytes bytes, std::size_t offset = 0) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

template <class T>
Bytes bytes_of(const T& value) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// What precedes the first NUL.
inline std::string_view until_nul(Bytes bytes) noexcept {
  return bytes.substr(0, bytes.find('\0'));
}

/// Reads values in turn. Past the end it returns zeros and `ok()` turns false, so a parser needs to
/// check only once, at its end.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) noexcept : rest_{bytes} {}

  Bytes take(std::uint64_t count, std::size_t unit = 1) noexcept {
    if (count > rest_.size() / unit) {
      ok_ = false;
      rest_ = {};
      return {};
    }
    const Bytes taken = rest_.substr(0, count * unit);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T read() noexcept {
    const Bytes taken = take(sizeof(T));
    return taken.empty() ? T{} : load<T>(taken);
  }

  [[nodiscard]] Bytes rest() const noexcept { return rest_; }
  [[nodiscard]] bool ok() const noexcept { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

/// The underlying value of an enum.
template <class Enum>
constexpr std::underlying_type_t<Enum> raw(Enum value) noexcept {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

/// A 16-byte hash of `bytes` (FNV-1a, 128 bits). It is stable, but not cryptographic.
inline std::string content_key(Bytes bytes) {
  __extension__ using Wide = unsigned __int128;
  constexpr Wide kPrime = Wide{1} << 88U | 0x13BU;
  Wide hash = Wide{0x6C62272E07BB0142U} << 64U | 0x62B821756295C58DU;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * kPrime;
  return std::string{bytes_of(hash)};
}

}  // namespace sideband::detail
