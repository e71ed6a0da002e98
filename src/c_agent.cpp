// The part of sideband.h that starts, stops and asks the agent.

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/agent.hpp"
#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/config/settings_text.hpp"
#include "sideband/detail/core/health_text.hpp"
#include "sideband/detail/os/thread.hpp"
#include "sideband/sideband.h"

namespace sideband::detail {

/// The agent that `sideband_start` has started. Callers share it, so that one thread may stop it
/// while another flushes.
class SharedAgent {
 public:
  static std::shared_ptr<const Agent> get() {
    const std::lock_guard lock{state().mutex};
    return state().agent;
  }

  static void set(Agent agent) { exchange(std::make_shared<const Agent>(std::move(agent))); }

  /// It does not wait for the other callers to let go of the agent.
  static void stop() {
    if (const auto agent = exchange(nullptr)) agent->running_->stop();
  }

 private:
  struct State {
    std::mutex mutex;
    std::shared_ptr<const Agent> agent;
  };

  /// Returns the one before, which the caller destroys outside the lock.
  static std::shared_ptr<const Agent> exchange(std::shared_ptr<const Agent> agent) {
    const std::lock_guard lock{state().mutex};
    return std::exchange(state().agent, std::move(agent));
  }

  /// Never destroyed, since other threads may call during `exit`.
  static State& state() {
    static State* const kState = [] {
      auto* const created = new State;
      const auto unlock = [] { state().mutex.unlock(); };
      ::pthread_atfork([] { state().mutex.lock(); }, unlock, unlock);
      return created;
    }();
    return *kState;
  }
};

namespace {

/// Like `snprintf`, but it never cuts a character in two.
std::size_t copy_text(std::string_view text, char* buffer, std::size_t size) noexcept {
  if (buffer == nullptr || size == 0) return text.size();
  std::size_t kept = std::min(text.size(), size - 1);
  while (kept != 0 && kept < text.size() &&
         (static_cast<unsigned char>(text[kept]) & 0xC0U) == 0x80)
    --kept;
  buffer[text.copy(buffer, kept)] = '\0';
  return text.size();
}

/// Runs the body of a C function. No exception, cancellation or change of `errno` leaves it.
template <class Body>
int run_for_c(char* error, std::size_t error_size, Body body) noexcept {
  const int saved_errno = errno;
  const Uncancellable uncancellable;
  int code = 0;
  try {
    const Result<void> outcome = body();
    copy_text(printable(outcome.error().message), error, error_size);
    if (!outcome) code = outcome.error().code != 0 ? outcome.error().code : EIO;
  } catch (const std::exception&) {
    copy_text("out of memory", error, error_size);
    code = ENOMEM;
  }
  errno = saved_errno;
  return code;
}

Error no_agent() { return {"sideband_start has not started an agent in this process", ESRCH}; }

Result<void> start(const char* settings) {
  const Config config =
      settings == nullptr
          ? Config::from_env()
          : read_settings_text(settings, environment_is_trusted() ? ::environ : nullptr);
  if (!config.enabled() && config.error.empty()) {
    std::string message = "none of SIDEBAND_DIR, SIDEBAND_URL and SIDEBAND_LISTEN is set";
    for (const std::string& warning : config.warnings) message += concat("; ", warning);
    return Error{message, EDESTADDRREQ};
  }
  auto agent = Agent::start(config);
  if (!agent) return agent.error();
  SharedAgent::set(std::move(*agent));
  [[maybe_unused]] static const int kRegistered = std::atexit(&sideband_stop);
  return {};
}

sideband_health totals_of(const Health& health) {
  const auto nanos = [](Nanos time) { return static_cast<std::uint64_t>(time.count()); };
  return {.samples = health.samples,
          .host_samples = health.host_samples,
          .samples_lost = total(health.samples_lost),
          .stacks_cut = total(health.stacks_cut),
          .gaps = total(health.gaps),
          .sampled_cpu_ns = nanos(health.sampled_cpu),
          .process_cpu_ns = nanos(health.process_user_cpu + health.process_system_cpu),
          .agent_cpu_ns = nanos(health.agent_cpu),
          .batches_uploaded = health.uploads.delivered,
          .upload_failed_tries = health.uploads.failed_tries,
          .batches_not_uploaded = total(health.uploads.dropped)};
}

Result<void> change(const char* settings, std::uint32_t seconds) {
  const auto values = parse_settings_text(settings != nullptr ? settings : "");
  if (!values) return values.error();
  SettingsChange wanted{.duration = std::chrono::seconds{seconds}};
  for (const auto& [name, value] : *values) {
    if (auto read = read_change(wanted, name, value); !read) return read;
  }
  const auto agent = SharedAgent::get();
  return agent ? agent->change(wanted) : no_agent();
}

}  // namespace
}  // namespace sideband::detail

using sideband::Result;
using sideband::detail::run_for_c;
using sideband::detail::SharedAgent;

const char* sideband_version() { return sideband::detail::kVersion.data(); }

int sideband_start(const char* settings, char* error, size_t error_size) {
  return run_for_c(error, error_size, [&] { return sideband::detail::start(settings); });
}

void sideband_stop() {
  run_for_c(nullptr, 0, [] {
    SharedAgent::stop();
    return Result<void>{};
  });
}

int sideband_flush(char* error, size_t error_size) {
  return run_for_c(error, error_size, [] {
    const auto agent = SharedAgent::get();
    return agent ? agent->flush() : sideband::detail::no_agent();
  });
}

int sideband_change(const char* settings, uint32_t seconds, char* error, size_t error_size) {
  return run_for_c(error, error_size, [&] { return sideband::detail::change(settings, seconds); });
}

int sideband_get_health(sideband_health* health, size_t size) {
  return run_for_c(nullptr, 0, [&]() -> Result<void> {
    if (health == nullptr) return sideband::Error{"", EINVAL};
    std::memset(health, 0, size);
    const auto agent = SharedAgent::get();
    if (!agent) return sideband::detail::no_agent();
    const sideband_health totals = sideband::detail::totals_of(agent->health());
    std::memcpy(health, &totals, std::min(size, sizeof totals));
    return {};
  });
}

size_t sideband_describe_health(char* text, size_t size) {
  std::size_t length = sideband::detail::copy_text("", text, size);
  run_for_c(nullptr, 0, [&] {
    if (const auto agent = SharedAgent::get())
      length = sideband::detail::copy_text(sideband::detail::describe_health(agent->health()), text,
                                           size);
    return Result<void>{};
  });
  return length;
}
