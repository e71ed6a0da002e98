#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "collector/agent_list.hpp"
#include "collector/http_session.hpp"
#include "collector/store.hpp"

namespace sideband::tool {

/// The collector's side of the `sideband` protocol. docs/collector.md describes it.
class Routes {
 public:
  /// An empty `token` lets everyone upload.
  Routes(Store& store, std::string token) : store_{&store}, token_{std::move(token)} {}

  /// For any thread.
  HttpResponse handle(const HttpRequest& request, const BodyReader& read_body);

  /// How many batches were stored and how many requests refused, as one line.
  [[nodiscard]] std::string summary() const;

 private:
  [[nodiscard]] std::size_t max_body_size() const noexcept;
  /// The refusal, if the request's line or headers call for one.
  std::optional<HttpResponse> check_head(const HttpRequest& request);
  HttpResponse receive(const HttpRequest& request, const BodyReader& read_body);
  HttpResponse store(Bytes body);
  /// Counts and logs a refused request, and returns its response.
  HttpResponse refuse(int status, const std::string& message);
  void record_disk_result(const std::string& failure);
  [[nodiscard]] HttpResponse health() const;
  [[nodiscard]] HttpResponse metrics() const;
  [[nodiscard]] bool is_allowed(const HttpRequest& request) const;

  Store* store_;
  std::string token_;
  AgentList agents_;
  std::atomic<std::size_t> buffered_{0};
  /// A small body can decompress to a thousand times its size, so only two are decoded at once.
  std::array<std::mutex, 2> decoders_;
  std::atomic<std::size_t> next_decoder_{0};
  std::atomic<std::uint64_t> stored_{0};
  std::atomic<std::uint64_t> repeated_{0};
  std::atomic<std::uint64_t> refused_{0};

  mutable std::mutex mutex_;
  bool disk_failing_ = false;
  Instant next_disk_log_;
  Instant next_refusal_log_;
};

}  // namespace sideband::tool
