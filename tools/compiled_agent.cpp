#include "compiled_agent.hpp"

#include <new>
#include <utility>

#include "sideband/agent.hpp"

namespace sideband::tool {
namespace {

class WrappedAgent final : public CompiledAgent {
 public:
  explicit WrappedAgent(Agent agent) noexcept : agent_{std::move(agent)} {}

  Result<void> flush() override { return agent_.flush(); }
  [[nodiscard]] Health health() const override { return agent_.health(); }

 private:
  Agent agent_;
};

}  // namespace

Result<std::unique_ptr<CompiledAgent>> CompiledAgent::start(const Config& config) {
  auto agent = Agent::start(config);
  if (!agent) return agent.error();
  return std::unique_ptr<CompiledAgent>{std::make_unique<WrappedAgent>(std::move(*agent))};
}

std::unique_ptr<CompiledAgent> CompiledAgent::start_from_environment() noexcept {
  auto agent = detail::start_from_environment();
  return std::unique_ptr<CompiledAgent>{agent ? new (std::nothrow) WrappedAgent{std::move(*agent)}
                                              : nullptr};
}

}  // namespace sideband::tool
