#pragma once

#include <bpf/bpf.h>
#include <bpf/btf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/os/descriptor.hpp"

namespace sideband::detail {

/// Owns BTF type and string tables.
class Btf {
 public:
  /// Copies an object's BTF out of the kernel. Needs CAP_SYS_ADMIN.
  static std::optional<Btf> from_kernel(std::uint32_t id) {
    return own(::btf__load_from_kernel_by_id(id));
  }

  /// `base` outlives the result.
  static std::optional<Btf> from_file(const std::string& path, Btf* base = nullptr) {
    return own(::btf__parse_raw_split(path.c_str(), base != nullptr ? base->get() : nullptr));
  }

  static std::optional<Btf> copy_of(const btf* tables) {
    std::uint32_t size = 0;
    const void* const data = tables != nullptr ? ::btf__raw_data(tables, &size) : nullptr;
    return data != nullptr ? own(::btf__new(data, size)) : std::nullopt;
  }

  static std::optional<Btf> from_bytes(std::string_view bytes) {
    return own(::btf__new(bytes.data(), static_cast<std::uint32_t>(bytes.size())));
  }

  [[nodiscard]] btf* get() const noexcept { return btf_.get(); }

  static std::optional<Btf> create() { return own(::btf__new_empty()); }

  [[nodiscard]] const char* string(std::uint32_t offset) const noexcept {
    const char* const text = ::btf__str_by_offset(btf_.get(), offset);
    return text != nullptr ? text : "";
  }

  [[nodiscard]] const char* type_name(std::uint32_t type) const noexcept {
    const btf_type* const found = ::btf__type_by_id(btf_.get(), type);
    return found != nullptr ? string(found->name_off) : "";
  }

  /// Returns its offset. Equal strings are stored once.
  std::uint32_t add_string(const char* text) noexcept {
    return static_cast<std::uint32_t>(std::max(::btf__add_str(btf_.get(), text), 0));
  }

  /// Adds a function by name alone, without its signature.
  void add_function(const char* name) noexcept {
    if (prototype_ <= 0) prototype_ = ::btf__add_func_proto(btf_.get(), 0);
    ::btf__add_func(btf_.get(), name, BTF_FUNC_STATIC, prototype_);
  }

  [[nodiscard]] std::string bytes() const {
    std::uint32_t size = 0;
    const void* const data = ::btf__raw_data(btf_.get(), &size);
    return data != nullptr ? std::string{static_cast<const char*>(data), size} : std::string{};
  }

 private:
  struct Free {
    void operator()(btf* tables) const noexcept { ::btf__free(tables); }
  };

  explicit Btf(btf* tables) noexcept : btf_{tables} {}

  static std::optional<Btf> own(btf* tables) {
    if (tables == nullptr) return std::nullopt;
    return Btf{tables};
  }

  std::unique_ptr<btf, Free> btf_;
  int prototype_ = 0;
};

}  // namespace sideband::detail
