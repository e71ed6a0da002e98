#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "sideband/detail/core/health_text.hpp"
#include "sideband/detail/sinks/serve/batch_cutter.hpp"
#include "sideband/detail/sinks/serve/server.hpp"
#include "sideband/detail/tree/tree_memory.hpp"

namespace sideband::detail {

/// What `sideband control` uses. docs/pull.md describes the routes. For one thread.
class ControlRoutes {
 public:
  /// `tree` may be null.
  ControlRoutes(Control& control, const TreeMemory* tree, BatchCutter& cutter) noexcept
      : control_{&control}, tree_{tree}, cutter_{&cutter} {}

  /// It includes the current batch, unless that takes long to end.
  Answer health() {
    return after([this, cut = cutter_->ask()] { return cutter_->has_served(cut); },
                 std::chrono::seconds{2}, [this](bool /*in_time*/) { return health_now(); });
  }

  Answer flush() {
    return after(
        [this, ticket = control_->begin_flush()] { return control_->last_flushed() >= ticket; },
        kTimeout,
        [this](bool in_time) {
          const Result<void> outcome = in_time
                                           ? control_->await_flush(control_->last_flushed(), now())
                                           : Control::slow_flush();
          return outcome ? HttpResponse{200, "flushed\n"}
                         : error_response(503, outcome.error().message);
        });
  }

  Answer change(const HttpRequest& request) {
    const auto wanted = read(request);
    if (!wanted) return at_once(error_response(400, wanted.error().message));
    if (tree_ == nullptr)
      return at_once(error_response(409, "an agent outside its process keeps its settings"));
    TreeHeader& header = tree_->header();
    header.settings.ask(*wanted);
    return after(
        [&header, ticket = tree_->begin(header.round)] { return header.round.has_served(ticket); },
        kTimeout,
        [this, &header, asked = *wanted](bool in_time) {
          if (!in_time) return error_response(503, "the agent does not answer");
          const Result<void> outcome = header.settings.outcome_of(asked);
          return outcome ? HttpResponse{200, settings_now()}
                         : error_response(409, outcome.error().message);
        });
  }

 private:
  static constexpr Nanos kTimeout = std::chrono::seconds{10};

  template <class IsDone, class Respond>
  static Answer after(IsDone is_done, Nanos timeout, Respond respond) {
    return [=, deadline = now() + timeout](Instant& wake_at) -> std::optional<HttpResponse> {
      if (const bool done = is_done(); done || now() >= deadline) return respond(done);
      wake_at = std::min(wake_at, now() + std::chrono::milliseconds{5});
      return std::nullopt;
    };
  }

  static Result<SettingsChange> read(const HttpRequest& request) {
    SettingsChange change;
    std::map<std::string, std::string> given = request.parameters();
    if (const auto limit = given.extract("for")) {
      change.duration = parse_duration(limit.mapped()).value_or(change.duration);
      if (change.duration.count() == 0) return Error{"for: expected a duration, such as 30s or 5m"};
    }
    if (given.empty()) return Error{"the query names no setting, such as SIDEBAND_HZ=499"};
    for (const auto& [name, value] : given) {
      if (const auto added = read_change(change, name, value); !added) return added.error();
    }
    if (const auto valid = validate(change); !valid) return valid.error();
    return change;
  }

  static std::string seconds(Nanos time) {
    return std::to_string((time + Nanos{500'000'000}) / std::chrono::seconds{1});
  }

  [[nodiscard]] std::string settings_now() const {
    const LiveSettings settings = control_->settings();
    const auto end = tree_ != nullptr ? tree_->header().settings.next_end() : std::nullopt;
    return concat("hz=", std::to_string(settings.hz), "\noff_cpu=", settings.off_cpu ? "on" : "off",
                  "\nheap=", settings.heap != 0 ? std::to_string(settings.heap) : "off",
                  "\nlocks=", settings.locks ? "on\n" : "off\n",
                  end ? concat("change_ends_in_s=", seconds(*end - now()), "\n") : "");
  }

  [[nodiscard]] HttpResponse health_now() const {
    const Health health = control_->health();
    std::string text = concat("service=", printable(control_->config().service),
                              "\npid=", std::to_string(raw(own_process())), "\n", settings_now());
    const auto add = [&](std::string_view name, auto number) {
      text += concat(name, "=", std::to_string(number), "\n");
    };
    add("samples", health.samples);
    add("sampled_cpu_ns", health.sampled_cpu.count());
    add("process_cpu_ns", (health.process_user_cpu + health.process_system_cpu).count());
    add("agent_cpu_ns", health.agent_cpu.count());
    if (!control_->config().url.empty()) {
      const UploadBacklog backlog = control_->backlog();
      add("batches_uploaded", health.uploads.delivered);
      add("batches_waiting", backlog.batches);
      add("upload_failed_tries", health.uploads.failed_tries);
      text += concat(
          "last_delivery=", backlog.delivered_at ? utc_text(*backlog.delivered_at) : "never", "\n");
    }
    return {200, text + describe_health(health), {{"Content-Type", "text/plain; charset=utf-8"}}};
  }

  Control* control_;
  const TreeMemory* tree_;
  BatchCutter* cutter_;
};

}  // namespace sideband::detail
