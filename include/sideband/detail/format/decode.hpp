#pragma once

#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/format/schema.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/result.hpp"

namespace sideband::detail {

/// Two bytes of input can decode to a hundred in memory, so the decoded size has its own limit.
inline constexpr std::size_t kMaxDecodedBytes = std::size_t{128} << 20U;

/// Reads the fields that `schema.hpp` lists, and skips all others.
class MessageReader {
 public:
  struct TooLarge : protozero::exception {};

  MessageReader() = default;

  /// New samples, locations and strings reuse the memory of those in `recycled`.
  explicit MessageReader(Profile recycled) noexcept
      : spares_{std::move(recycled.samples), std::move(recycled.locations),
                std::move(recycled.strings)} {}

  template <class Message>
  void read_message(protozero::pbf_reader reader, Message& message) {
    while (reader.next()) read_field(reader, message);
  }

  /// Reads the field at which `reader` stands into its place in `message`.
  template <class Message>
  void read_field(protozero::pbf_reader& reader, Message& message) {
    const std::uint32_t tag = reader.tag();
    bool known = false;
    fields(message, [&](std::uint32_t number, auto& field) {
      if (number != tag) return;
      known = true;
      read(reader, field);
    });
    if (!known) reader.skip();
  }

  /// Reads the field into `entry`, reusing its memory. For going through a table without keeping
  /// it.
  template <class Message>
  void read_entry(protozero::pbf_reader& reader, Message& entry) {
    reset(entry);
    charge(sizeof entry);
    read(reader, entry);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  /// Without a limit, each reused entry would grow to the largest size that it has ever held.
  static constexpr std::size_t kMaxReusedBytes = std::size_t{16} << 20U;

  /// Checks the wire type, which protozero only asserts.
  static protozero::pbf_reader& expect(protozero::pbf_reader& reader, Wire type) {
    if (reader.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception{};
    return reader;
  }

  template <class Message>
  static void reset(Message& message) {
    fields(message, [](std::uint32_t /*number*/, auto& field) {
      if constexpr (requires { field.clear(); }) {
        field.clear();
      } else {
        field = {};
      }
    });
  }

  static void reset(std::string& text) noexcept { text.clear(); }

  template <class Message>
  static std::size_t capacity_bytes(const Message& message) noexcept {
    std::size_t bytes = 0;
    fields(message, [&](std::uint32_t /*number*/, const auto& field) {
      if constexpr (requires { field.capacity(); }) bytes += field.capacity() * sizeof field[0];
    });
    return bytes;
  }

  static std::size_t capacity_bytes(const std::string& text) noexcept { return text.capacity(); }

  void charge(std::size_t bytes) {
    charged_ += bytes;
    if (charged_ > kMaxDecodedBytes) throw TooLarge{};
  }

  template <class T>
  T& grow(std::vector<T>& list) {
    charge(sizeof(T));
    if constexpr (Is<T, Sample> || Is<T, Location> || Is<T, std::string>) {
      auto& spares = std::get<std::vector<T>>(spares_);
      reused_ += spares.empty() ? 0 : capacity_bytes(spares.back());
      if (!spares.empty() && reused_ <= kMaxReusedBytes) {
        if (list.empty()) list.reserve(spares.size());
        reset(list.emplace_back(std::move(spares.back())));
        spares.pop_back();
        return list.back();
      }
    }
    return list.emplace_back();
  }

  template <Scalar T>
  static void read(protozero::pbf_reader& reader, T& value) {
    value = static_cast<T>(expect(reader, Wire::varint).get_uint64());
  }

  static void read(protozero::pbf_reader& reader, double& value) {
    value = expect(reader, Wire::fixed64).get_double();
  }

  static void read(protozero::pbf_reader& reader, std::string& text) {
    const protozero::data_view view = expect(reader, Wire::length_delimited).get_view();
    text.assign(view.data(), view.size());
  }

  static void read(protozero::pbf_reader& reader, Binary& binary) { read(reader, binary.bytes); }

  template <class T>
  void read(protozero::pbf_reader& reader, std::optional<T>& message) {
    read(reader, message ? *message : message.emplace());
  }

  template <class T>
  void read(protozero::pbf_reader& reader, std::vector<T>& list) {
    if constexpr (Scalar<T>) {
      if (reader.wire_type() == Wire::length_delimited) return read_packed(reader.get_view(), list);
    }
    read(reader, grow(list));
  }

  /// Most numbers take one or two bytes, and those are decoded without a branch between the two
  /// cases.
  template <Scalar T>
  void read_packed(protozero::data_view bytes, std::vector<T>& list) {
    const char* at = bytes.data();
    const char* const end = at + bytes.size();
    std::size_t count = 0;
    for (const char* byte = at; byte != end; ++byte)
      count += static_cast<std::uint8_t>(~*byte) >> 7U;
    charge(count * sizeof(T));
    list.resize(list.size() + count);
    for (T& value : std::span{list}.last(count)) {
      const std::uint64_t low = static_cast<std::uint8_t>(at[0]);
      const std::uint64_t more = low >> 7U;
      const std::uint64_t high = more * static_cast<std::uint8_t>(at[more]);
      const bool is_short = high < 0x80;
      if (is_short) at += 1 + more;
      value = static_cast<T>(is_short ? (low & 0x7FU) | high << 7U
                                      : protozero::decode_varint(&at, end));
    }
    if (at != end) throw protozero::end_of_buffer_exception{};
  }

  /// Nearly all of a batch is these rows, so their decoding is inlined.
  template <class Row>
  requires Is<Row, Sample> || Is<Row, Location> || Is<Row, Function>
  [[gnu::flatten]] void read(protozero::pbf_reader& reader, Row& row) {
    read_message(expect(reader, Wire::length_delimited).get_message(), row);
  }

  template <class Message>
  void read(protozero::pbf_reader& reader, Message& message) {
    read_message(expect(reader, Wire::length_delimited).get_message(), message);
  }

  std::size_t charged_ = 0;
  std::size_t reused_ = 0;
  std::tuple<std::vector<Sample>, std::vector<Location>, std::vector<std::string>> spares_;
};

/// Turns what `read` throws into an error, whose code is `E2BIG` past the limit, and otherwise
/// `EBADMSG`.
template <class Read>
auto guard_decoding(Read read) -> decltype(read()) {
  try {
    return read();
  } catch (const MessageReader::TooLarge&) {
    return Error{"its tables would take more than 128 MiB", E2BIG};
  } catch (const protozero::exception&) {
    return Error{"it is not valid protobuf", EBADMSG};
  }
}

template <class Message>
Result<Message> decode(Bytes bytes, MessageReader decoder = {}) {
  return guard_decoding([&]() -> Result<Message> {
    Message message;
    decoder.read_message(protozero::pbf_reader{bytes.data(), bytes.size()}, message);
    return message;
  });
}

}  // namespace sideband::detail
