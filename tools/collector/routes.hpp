#pragma once

#include <httplib.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "collector/store.hpp"

namespace sideband::tool {

/// The collector's side of the `sideband` protocol. docs/collector.md describes it.
class Routes {
 public:
  /// An empty `token` lets everyone upload.
  Routes(Store& store, std::string token) : store_{&store}, token_{std::move(token)} {}

  /// The server must stop before this object goes.
  void add_to(httplib::Server& server);

  /// One line on all that has happened.
  [[nodiscard]] std::string summary() const;

 private:
  struct Refusal {
    int status;
    std::string message;
  };

  [[nodiscard]] std::size_t largest_body() const noexcept;
  [[nodiscard]] std::optional<Refusal> screen(const httplib::Request& request) const;
  std::optional<Refusal> receive(const httplib::Request& request,
                                 const httplib::ContentReader& reader, httplib::Response& response);
  std::optional<Refusal> accept(Bytes body, httplib::Response& response);
  void refuse(const Refusal& refusal, httplib::Response& response);
  void note_disk(const std::string& failure);
  void health(httplib::Response& response) const;

  Store* store_;
  std::string token_;
  std::atomic<std::size_t> buffered_{0};
  /// A small body may expand a thousandfold, so few are decoded at once.
  std::array<std::mutex, 2> decoders_;
  std::atomic<std::size_t> next_decoder_{0};
  std::atomic<std::uint64_t> stored_{0};
  std::atomic<std::uint64_t> repeated_{0};
  std::atomic<std::uint64_t> refused_{0};

  mutable std::mutex mutex_;
  bool disk_failing_ = false;
  Instant disk_quiet_until_;
  Instant quiet_until_;
};

}  // namespace sideband::tool
