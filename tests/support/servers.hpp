#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "support/recording.hpp"

namespace sideband::test {

/// A port on loopback that nobody had a moment ago.
std::string free_port();

/// servers/stand_in.py, which describes the commands.
class StandIn {
 public:
  explicit StandIn(const std::vector<std::string>& options = {});

  [[nodiscard]] const std::string& url() const { return url_; }
  void tell(const std::string& command) { process_.ask(command); }

  nlohmann::json requests() { return nlohmann::json::parse(process_.ask("log")); }
  std::vector<int> statuses();
  /// Those that it would have stored, each once, without those about health.
  std::vector<nlohmann::json> profiles();
  /// The sum of a number in the profiles of one service.
  std::int64_t sum(const std::string& service, const std::string& key = "samples");

 private:
  Process process_;
  std::string url_;
};

/// `sideband collect`, on a port of the kernel's choice.
class RunningCollector {
 public:
  explicit RunningCollector(std::string dir, std::vector<std::string> options = {});

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] pid_t pid() const { return process_->pid(); }

  Outcome stop(int signal);
  /// After `stop`, on the same port.
  void start();

 private:
  std::string dir_;
  std::vector<std::string> options_;
  std::string url_;
  std::optional<Process> process_;
};

/// The instance and sequence number of each batch in and below a folder.
std::multiset<std::pair<std::string, std::uint64_t>> batches_below(const std::string& dir);

class UploadFixture : public Test {
 protected:
  using Json = nlohmann::json;
  using Variables = std::map<std::string, std::string>;

  /// A made-up batch, recent enough for any server.
  static FakeBatch recent(std::uint64_t sequence = 0);

  /// Writes `input_`, with one batch for each number below `count`.
  void write_batches(std::uint64_t count) const;

  /// Runs `sideband upload` on `input_`.
  [[nodiscard]] Outcome upload(const std::string& url, const Variables& environment = {},
                               const std::vector<std::string>& options = {}) const;

  /// An idle service that makes a batch every 100 ms, into `out_` and to `url`.
  [[nodiscard]] Launch service(const std::string& url, Variables environment = {}) const;

  /// Makes certificates, and returns the path of one.
  std::string certificate(const std::string& name);

  Scratch scratch_;
  std::string input_ = scratch_ / "input.sband";
  std::string out_ = scratch_ / "out";
  std::string collected_ = scratch_ / "collected";
};

}  // namespace sideband::test
