#pragma once

#include <array>

#include "sideband/detail/sinks/upload/protocols/otlp.hpp"
#include "sideband/detail/sinks/upload/protocols/pyroscope.hpp"
#include "sideband/detail/sinks/upload/protocols/sideband.hpp"

namespace sideband::detail {

inline constexpr std::array kProtocols{
    &kSidebandProtocol,
    &kPyroscopeProtocol,
    &kOtlpProtocol,
};

/// Null if the list has no such protocol.
constexpr const Protocol* find_protocol(UploadProtocol id) noexcept {
  for (const Protocol* protocol : kProtocols) {
    if (protocol->id == id) return protocol;
  }
  return nullptr;
}

}  // namespace sideband::detail
