#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/sinks/serve/agent_metrics.hpp"
#include "sideband/detail/sinks/serve/control_routes.hpp"
#include "sideband/detail/sinks/serve/pulled_profiles.hpp"

namespace sideband::detail {

/// Answers the requests to `SIDEBAND_LISTEN`. For one thread.
class AgentRoutes {
 public:
  AgentRoutes(Control& control, const TreeMemory* tree, std::string token)
      : control_{&control},
        token_{std::move(token)},
        cutter_{control},
        metrics_{control},
        profiles_{control.config().upload_probe_arguments},
        controls_{control, tree, cutter_} {}

  void add(BatchKind kind, Bytes frame) {
    const bool for_profiles = profiles_.wants(kind);
    const auto batch = for_profiles || kind == kMainKind ? decode_batch_frame(frame) : Error{};
    if (!batch) return;
    if (for_profiles) profiles_.add(*batch);
    if (kind != kMainKind) return;
    metrics_.add(*batch);
    end_ = WallTime{batch->time + batch->duration};
  }

  /// Let the answers that wait see each interval.
  void end_interval(CutTicket cut) {
    profiles_.end_interval(end_);
    metrics_.end_interval(end_);
    cutter_.on_interval(cut);
  }

  void run(Instant& wake_at) { cutter_.run(wake_at); }

  Answer handle(const HttpRequest& request, const Peer& peer) {
    constexpr std::string_view kPprof = "/debug/pprof/";
    if (auto refusal = refuse_access(request, peer, token_)) return at_once(std::move(*refusal));
    const std::string& path = request.path;
    const bool changes = path == "/control/flush" || path == "/control/settings";
    if (!is_one_of(request.method, changes ? "POST" : "GET HEAD")) {
      HttpResponse response = error_response(405, "the method is not allowed here");
      response.headers.emplace("Allow", changes ? "POST" : "GET, HEAD");
      return at_once(std::move(response));
    }
    if (changes && request.has_body())
      return at_once(error_response(400, "settings go into the query, and not into a body"));
    if (changes) return path.ends_with("flush") ? controls_.flush() : controls_.change(request);
    if (path == "/control/health") return controls_.health();
    if (path == "/metrics") return at_once(metrics());
    if (is_one_of(path, "/ /debug/pprof /debug/pprof/")) return at_once(index());
    if (path == concat(kPprof, "goroutine"))
      return at_once(download("goroutine", PulledProfiles::no_goroutines()));
    for (const PprofRoute& route : kPprofRoutes) {
      if (path == concat(kPprof, route.name)) return profile(route, request.parameters());
    }
    return at_once(error_response(404, "there is no such page; /debug/pprof/ lists them"));
  }

 private:
  static constexpr std::uint64_t kMaxSeconds = 3600;
  static constexpr Nanos kBatchTimeout = std::chrono::seconds{10};

  static HttpResponse download(std::string_view name, std::string body) {
    return {200,
            std::move(body),
            {{"Content-Type", "application/octet-stream"},
             {"Content-Disposition", concat("attachment; filename=\"", name, "\"")}}};
  }

  static HttpResponse index() {
    std::string page = "<!DOCTYPE html>\n<title>Sideband</title>\n<h1>Sideband</h1>\n<ul>\n";
    const auto add = [&](const std::string& path, std::string_view description) {
      page += concat("<li><a href=\"", path, "\">", path, "</a>: ", description, "\n");
    };
    for (const PprofRoute& route : kPprofRoutes)
      add(concat("/debug/pprof/", route.name), route.description);
    add("/metrics", "For Prometheus");
    add("/control/health", "How far the profiles can be trusted");
    return {
        200,
        page + "</ul>\n<p>Add ?seconds=N to a profile for what happens in the next N seconds.\n",
        {{"Content-Type", "text/html; charset=utf-8"}}};
  }

  /// With long batches, the next scrape gets newer figures.
  HttpResponse metrics() {
    if (cutter_.age() > std::chrono::seconds{20}) cutter_.ask();
    return metrics_.response();
  }

  static std::optional<HttpResponse> wait_for_batch(Instant deadline, Instant& wake_at) {
    wake_at = std::min(wake_at, deadline);
    if (now() < deadline) return std::nullopt;
    return error_response(503, "the agent has not finished its batch in time");
  }

  Answer profile(const PprofRoute& route, std::map<std::string, std::string> parameters) {
    const std::string& typed = parameters["seconds"];
    if (!is_one_of(concat("0", parameters["debug"]), "0 00"))
      return at_once(error_response(
          400, "profiles are served only in pprof's binary form; go tool pprof -top prints them"));
    if (typed.empty() && route.has_totals) return totals(route);
    const std::uint64_t seconds = typed.empty() ? 30 : parse_unsigned(typed).value_or(0);
    if (seconds == 0 || seconds > kMaxSeconds)
      return at_once(error_response(400, "seconds must be a whole number from 1 to 3600"));
    const std::string& scope = parameters["scope"];
    if (!scope.empty() && !is_one_of(scope, "self host"))
      return at_once(error_response(400, "scope must be self or host"));
    return window(route, scope == key::kHost, std::chrono::seconds{seconds});
  }

  Answer totals(const PprofRoute& route) {
    const LiveSettings settings = control_->settings();
    if (!(route.has_heap() ? settings.heap != 0 : settings.locks) ||
        cutter_.age() < BatchCutter::kLeastGap)
      return at_once(download(route.name, profiles_.totals(route)));
    return [this, &route, cut = cutter_.ask(), deadline = now() + kBatchTimeout](Instant& wake_at) {
      return cutter_.has_served(cut) ? download(route.name, profiles_.totals(route))
                                     : wait_for_batch(deadline, wake_at);
    };
  }

  /// A batch ends at each side of a window. One that has just ended serves as the start, so that a
  /// scraper which asks again at once misses nothing.
  Answer window(const PprofRoute& route, bool host_scope, Nanos length) {
    const CutTicket first = cutter_.age() < BatchCutter::kLeastGap ? CutTicket{} : cutter_.ask();
    return [this, &route, host_scope, first, end = now() + length,
            last = std::optional<CutTicket>{}, opened = std::shared_ptr<PulledProfiles::Window>{}](
               Instant& wake_at) mutable -> std::optional<HttpResponse> {
      if (!opened && cutter_.has_served(first)) opened = profiles_.open(route, host_scope);
      if (opened && !last && now() >= end) last = cutter_.ask();
      if (last && cutter_.has_served(*last)) return download(route.name, profiles_.close(*opened));
      if (now() < end) wake_at = std::min(wake_at, end);
      return wait_for_batch(end + kBatchTimeout, wake_at);
    };
  }

  Control* control_;
  std::string token_;
  BatchCutter cutter_;
  AgentMetrics metrics_;
  PulledProfiles profiles_;
  ControlRoutes controls_;
  WallTime end_ = wall_now();  ///< Of the last batch.
};

}  // namespace sideband::detail
