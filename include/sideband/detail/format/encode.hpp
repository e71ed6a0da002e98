#pragma once

#include <protozero/pbf_writer.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "sideband/detail/format/schema.hpp"
#include "sideband/detail/os/text.hpp"

namespace sideband::detail {

/// Writes the fields that `schema.hpp` lists, leaving out those at their defaults. Text is repaired
/// to UTF-8, which protobuf readers insist on.
class FieldWriter {
 public:
  explicit FieldWriter(std::string& output) noexcept : output_{&output}, writer_{output} {}

  template <Scalar T>
  void operator()(std::uint32_t number, const T& value) {
    if (varint(value) != 0) writer_.add_uint64(number, varint(value));
  }

  void operator()(std::uint32_t number, double value) { writer_.add_double(number, value); }

  void operator()(std::uint32_t number, const std::string& text) {
    if (!text.empty()) element(number, text);
  }

  void operator()(std::uint32_t number, const Binary& binary) {
    if (!binary.bytes.empty()) writer_.add_bytes(number, binary.bytes);
  }

  template <class T>
  void operator()(std::uint32_t number, const std::optional<T>& message) {
    if (message) element(number, *message);
  }

  template <class T>
  void operator()(std::uint32_t number, const std::vector<T>& list) {
    if constexpr (Scalar<T>) {
      if (list.empty()) return;
      protozero::packed_field_uint64 packed{writer_, number};
      for (const T& value : list) packed.add_element(varint(value));
    } else {
      for (const T& value : list) {
        const std::size_t before = output_->size();
        element(number, value);
        // An empty entry must still be written, or later entries would change their index.
        if (output_->size() == before) writer_.add_message(number, "", 0);
      }
    }
  }

  template <class Message>
  void operator()(std::uint32_t number, const Message& message) {
    element(number, message);
  }

 private:
  FieldWriter(FieldWriter& parent, std::uint32_t number)
      : output_{parent.output_}, writer_{parent.writer_, number} {}

  template <Scalar T>
  static std::uint64_t varint(T value) noexcept {
    if constexpr (std::same_as<T, Nanos>) {
      return static_cast<std::uint64_t>(value.count());
    } else {
      return static_cast<std::uint64_t>(value);
    }
  }

  void element(std::uint32_t number, const std::string& text) {
    writer_.add_string(number, valid_utf8(text));
  }

  /// protozero drops a message whose fields are all at their defaults.
  template <class Message>
  void element(std::uint32_t number, const Message& message) {
    fields(message, FieldWriter{*this, number});
  }

  const std::string* output_;
  protozero::pbf_writer writer_;
};

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  fields(message, FieldWriter{bytes});
  return bytes;
}

}  // namespace sideband::detail
