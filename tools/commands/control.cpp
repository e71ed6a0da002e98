#include <cctype>
#include <chrono>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "sideband/detail/config/live_settings.hpp"
#include "sideband/detail/http/reply.hpp"
#include "sideband/detail/http/resolver.hpp"
#include "sideband/detail/http/socket.hpp"
#include "util/output_file.hpp"

namespace sideband::tool {

namespace {

struct ControlRequest {
  std::string_view method;
  std::string target;
};

/// `hz`, `off-cpu` and `SIDEBAND_HZ` are all ways to name a setting.
std::string variable_for(std::string_view typed) {
  std::string name;
  for (const char letter : trim(typed))
    name +=
        letter == '-' ? '_' : static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return name.starts_with("SIDEBAND_") ? name : "SIDEBAND_" + name;
}

Result<ControlRequest> settings_request(const ControlOptions& options) {
  SettingsChange change;
  for (std::string_view word : std::span{options.words}.subspan(1)) {
    if (word.find('=') == std::string_view::npos)
      return Error{concat(word, " is not NAME=value, such as hz=499 or heap=on")};
    const std::string name = variable_for(take_until(word, '='));
    if (const auto read = read_change(change, name, word); !read) return read.error();
  }
  std::string query;
  const auto add = [&](std::string_view name, const auto& value) {
    if (value) query += concat("&", name, "=", std::to_string(*value));
  };
  add("SIDEBAND_HZ", change.hz);
  add("SIDEBAND_OFF_CPU", change.off_cpu);
  add("SIDEBAND_HEAP", change.heap);
  add("SIDEBAND_LOCKS", change.locks);
  if (query.empty()) return Error{"set needs a setting, such as hz=499 or heap=on"};
  if (options.duration) {
    const auto time = parse_duration(unquote(*options.duration));
    if (!time || time->count() == 0 || *time > kLongestChange)
      return Error{concat("--for ", *options.duration,
                          " is not a duration of at most a day, such as 30s or 5m")};
    query += concat("&for=", std::to_string(time->count()), "ms");
  }
  return ControlRequest{"POST", "/control/settings?" + query.substr(1)};
}

Result<ControlRequest> request_for(const ControlOptions& options) {
  const std::string action = options.words.empty() ? "health" : options.words.front();
  if (action == "set") return settings_request(options);
  if (!is_one_of(action, "health flush"))
    return Error{concat(action, " is no action: expected health, flush, or set NAME=value")};
  if (options.words.size() > 1 || options.duration)
    return Error{"only set takes settings and --for"};
  return ControlRequest{action == "flush" ? "POST" : "GET", "/control/" + action};
}

Result<std::vector<SocketAddress>> places_of(const ListenAddress& address,
                                             const CancellableWait& wait, Instant deadline) {
  if (address.path.empty() && address.numeric_host().empty())
    return Resolver{}.resolve(Url{false, "", address.host, address.port, "", ""}, wait, deadline);
  const auto place = SocketAddress::of(address);
  if (!place) return place.error();
  return std::vector{*place};
}

Result<Reply> send_request(const ListenAddress& address, const std::string& head) {
  const Instant deadline = now() + std::chrono::seconds{15};
  auto wakeup = Wakeup::create();
  if (!wakeup) return wakeup.error();
  const CancellableWait wait{std::move(*wakeup)};
  Log unused_log{Config{}};
  IoBackend io{IoMode::plain, DescriptorTable::own, unused_log, "plain sockets"};
  const auto places = places_of(address, wait, deadline);
  if (!places) return places.error();
  Result<Socket> socket = Error{"the name has no address"};
  for (const SocketAddress& place : *places) {
    if (!socket) socket = Socket::connect(place, io, wait, deadline);
  }
  if (const auto sent = socket ? socket->send(head, deadline) : socket.error(); !sent)
    return sent.error();
  ReplyParser parser;
  while (!parser.done()) {
    const auto bytes = socket->receive(deadline);
    if (!bytes) return bytes.error();
    if (bytes->empty()) return Error{"it closed the connection"};
    if (const auto fed = parser.feed(*bytes); !fed) return fed.error();
  }
  return std::move(parser).take();
}

Result<std::string> token_for(const ControlOptions& options) {
  if (options.token_file) return read_token_file(*options.token_file);
  const char* const variable =
      std::getenv("SIDEBAND_LISTEN_TOKEN");  // NOLINT(concurrency-mt-unsafe)
  auto token = read_token(std::string{unquote(variable != nullptr ? variable : "")});
  if (!token || token->empty() || is_bearer_token(*token)) return token;
  return Error{"SIDEBAND_LISTEN_TOKEN may have only ASCII letters, digits and -._~+/="};
}

}  // namespace

ExitStatus run_control(const ControlOptions& options) {
  const std::string_view typed = unquote(options.address);
  const auto address = ListenAddress::parse(
      concat(typed.starts_with('/') || typed.starts_with("./") ? "unix:" : "", typed));
  if (!address)
    return fail({concat(redacted_url(typed),
                        " is not HOST:PORT or unix:PATH, as in the service's SIDEBAND_LISTEN")},
                ExitStatus::wrong_usage);
  const auto request = request_for(options);
  if (!request) return fail(request.error(), ExitStatus::wrong_usage);
  const auto token = token_for(options);
  if (!token) return fail(token.error());

  const auto reply = send_request(
      *address, concat(request->method, " ", request->target, " HTTP/1.1\r\nHost: ",
                       address->path.empty() ? address->shown() : "localhost", "\r\n",
                       token->empty() ? "" : concat("Authorization: Bearer ", *token, "\r\n"),
                       "Content-Length: 0\r\n\r\n"));
  if (!reply)
    return fail(
        {concat("cannot reach an agent at ", address->shown(), " (", reply.error().message, ")")});
  if (reply->status == 404 ||
      !find_header(reply->headers, "content-type").starts_with("text/plain"))
    return fail({concat(address->shown(), " is not a Sideband agent")});
  if (!reply->successful())
    return fail({concat(trim(reply->body).substr(0, 1024),
                        reply->status == 401 ? "; see --token-file" : "")});
  std::string text;
  for (const std::string_view line : split(reply->body, '\n')) text += printable(line) + "\n";
  const auto written = write_standard_output(text);
  return written ? ExitStatus::done : fail(written.error());
}

}  // namespace sideband::tool
