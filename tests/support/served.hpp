#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/servers.hpp"
#include "support/users.hpp"

namespace sideband::test {

/// For tests of a service that has `SIDEBAND_LISTEN`.
class Served : public AsEachUser {
 protected:
  using Variables = std::map<std::string, std::string>;

  struct Page {
    int status;
    std::string body;
  };

  /// Returns once it listens.
  Process& start(Variables environment = {}) {
    environment.insert({"SIDEBAND_LISTEN", address_});
    address_ = environment["SIDEBAND_LISTEN"];
    Process& process = process_.emplace(service({"served"}, std::move(environment)));
    process.read_line();
    EXPECT_TRUE(eventually([&] { return get("/").status != 0; })) << process.errors();
    return process;
  }

  [[nodiscard]] Launch curl(const std::string& path, std::vector<std::string> options = {}) const {
    const bool is_unix = address_.starts_with("unix:");
    if (is_unix) options.insert(options.end(), {"--unix-socket", address_.substr(5)});
    options.insert(options.begin(), {"curl", "-s", "--noproxy", "*", "-w", "%{http_code}",
                                     concat("http://", is_unix ? "localhost" : address_, path)});
    return {std::move(options)};
  }

  static Page page_of(const Outcome& outcome) {
    const std::size_t end = outcome.out.size() - 3;
    return {std::stoi(outcome.out.substr(end)), outcome.out.substr(0, end)};
  }

  [[nodiscard]] Page get(const std::string& path, std::vector<std::string> options = {}) const {
    return page_of(run(curl(path, std::move(options))));
  }

  [[nodiscard]] Outcome control(std::vector<std::string> words) const {
    words.insert(words.begin(), {"control", address_});
    return run_tool(std::move(words));
  }

  /// -1 if `/metrics` lacks the series.
  [[nodiscard]] double metric(const std::string& series) const {
    const std::string text = get("/metrics").body;
    const std::size_t at = text.find(concat("\n", series, " "));
    return at == std::string::npos ? -1 : std::stod(text.substr(at + series.size() + 2));
  }

  std::string address_ = "127.0.0.1:" + free_port();
  std::string socket_ = "unix:" + scratch_ / "socket";
  std::optional<Process> process_;
};

}  // namespace sideband::test
