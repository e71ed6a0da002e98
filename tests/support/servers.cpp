#include "support/servers.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <stdexcept>

namespace sideband::test {
namespace {

std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

std::string free_port() {
  const int fd = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  EXPECT_TRUE(::bind(fd, generic, size) == 0 && ::getsockname(fd, generic, &size) == 0);
  ::close(fd);
  return std::to_string(ntohs(address.sin_port));
}

StandIn::StandIn(const std::vector<std::string>& options)
    : process_{{joined({"/usr/bin/python3", "-B", source_path("tests/servers/stand_in.py")},
                       options),
                {{"PYTHONPATH", build_path("bindings")}}}},
      url_{process_.read_line()} {
  if (url_.empty()) throw std::runtime_error{process_.errors()};
}

std::vector<int> StandIn::statuses() {
  std::vector<int> found;
  for (const nlohmann::json& request : requests()) found.push_back(request["status"]);
  return found;
}

std::vector<nlohmann::json> StandIn::profiles() {
  std::vector<nlohmann::json> found;
  for (const nlohmann::json& request : requests()) {
    if (request.contains("profile") && request["profile"]["repeat"] == false &&
        request["profile"]["labels"]["__name__"] != "sideband_problems")
      found.push_back(request["profile"]);
  }
  return found;
}

std::int64_t StandIn::sum(const std::string& service, const std::string& key) {
  std::int64_t total = 0;
  for (const nlohmann::json& profile : profiles()) {
    if (profile["labels"]["service_name"] == service) total += profile[key].get<std::int64_t>();
  }
  return total;
}

RunningCollector::RunningCollector(std::string dir, std::vector<std::string> options)
    : dir_{std::move(dir)}, options_{std::move(options)} {
  start();
}

void RunningCollector::start() {
  const std::string port = url_.empty() ? "0" : url_.substr(url_.rfind(':') + 1);
  process_.emplace(
      Launch{joined({tool_path(), "collect", "-o", dir_, "--listen", port}, options_)});
  if (!eventually([&] { return process_->errors().ends_with(dir_ + "\n"); }))
    throw std::runtime_error{process_->errors()};
  const std::string message = process_->errors();
  const std::size_t start = message.find("http");
  url_ = message.substr(start, message.find(' ', start) - start);
}

Outcome RunningCollector::stop(int signal) {
  ::kill(pid(), signal);
  return process_->finish();
}

std::multiset<std::pair<std::string, std::uint64_t>> batches_below(const std::string& dir) {
  std::multiset<std::pair<std::string, std::uint64_t>> found;
  const auto files = tool::find_recordings({dir});
  if (!files) return found;
  for (const tool::RecordingPath& file : *files) {
    for (const Profile& batch : read_stored(file.path).batches) {
      found.emplace(batch.extension->instance, batch.extension->sequence);
    }
  }
  return found;
}

FakeBatch UploadFixture::recent(std::uint64_t sequence) {
  const auto present = std::chrono::floor<std::chrono::seconds>(wall_now().time_since_epoch());
  return {.sequence = sequence,
          .start_second =
              present.count() - 1'700'000'000 - 1000 + static_cast<std::int64_t>(sequence) * 10};
}

void UploadFixture::write_batches(std::uint64_t count) const {
  std::string bytes;
  for (std::uint64_t sequence = 0; sequence < count; ++sequence) bytes += recent(sequence).frame();
  write_whole(input_, bytes);
}

Outcome UploadFixture::upload(const std::string& url, const Variables& environment,
                              const std::vector<std::string>& options) const {
  return run({joined({tool_path(), "upload", "--url", url, input_}, options), environment});
}

Launch UploadFixture::service(const std::string& url, Variables environment) const {
  environment.insert(
      {{"SIDEBAND_URL", url}, {"SIDEBAND_INTERVAL", "100ms"}, {"SIDEBAND_SERVICE", "shop"}});
  return profiled({workload_path("host"), "serve"}, out_, environment);
}

std::string UploadFixture::certificate(const std::string& name) {
  if (!fs::exists(scratch_ / "ca.pem")) {
    const Outcome made = run({.command = {source_path("tests/servers/make-certificates.sh")},
                              .folder = scratch_.path()});
    EXPECT_EQ(made.status, 0) << made.err;
  }
  return scratch_ / name;
}

}  // namespace sideband::test
