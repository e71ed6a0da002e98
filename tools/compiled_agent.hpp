#pragma once

#include <memory>

#include "sideband/base/health.hpp"
#include "sideband/base/settings.hpp"
#include "sideband/os/result.hpp"

namespace sideband::tool {

/// `Agent`, compiled once for both the tool and the preload library.
class CompiledAgent {
 public:
  CompiledAgent() = default;
  CompiledAgent(const CompiledAgent&) = delete;
  CompiledAgent& operator=(const CompiledAgent&) = delete;
  virtual ~CompiledAgent() = default;

  static Result<std::unique_ptr<CompiledAgent>> start(const Config& config);

  /// As `auto.hpp` does it. Null if there is to be no agent.
  static std::unique_ptr<CompiledAgent> start_from_environment() noexcept;

  virtual Result<void> flush() = 0;
  [[nodiscard]] virtual Health health() const = 0;
};

}  // namespace sideband::tool
