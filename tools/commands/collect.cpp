#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "collector/http_server.hpp"
#include "collector/routes.hpp"
#include "commands/commands.hpp"
#include "sideband/detail/os/file.hpp"
#include "util/stop_signals.hpp"

namespace sideband::tool {
namespace {

/// `ADDRESS:PORT`, or a port alone for loopback. Port 0 leaves the choice to the kernel.
Result<Url> parse_listen_address(std::string_view typed) {
  const std::string_view text = unquote(typed);
  const std::size_t colon = text.rfind(':');
  const std::string_view host = colon == std::string_view::npos ? "" : text.substr(0, colon);
  const auto port = parse_unsigned(text.substr(colon + 1));
  auto address = Url::parse(concat("http://", host.empty() ? "127.0.0.1" : host, ":1"));
  if (!address || !address->path.empty() || !port || *port > UINT16_MAX) {
    return Error{concat(
        "--listen ", typed,
        " is not valid: expected ADDRESS:PORT, such as 127.0.0.1:7460, 0.0.0.0:7460 or [::]:7460")};
  }
  address->port = static_cast<Port>(*port);
  return std::move(*address);
}

Result<std::string> read_bearer_token(const std::string& path) {
  if (path.empty()) return std::string{};
  const auto content = read_small_file(path, 4096);
  if (!content) return content.error();
  const std::string_view token = unquote(without_byte_order_mark(*content));
  const auto allowed = [](char letter) {
    return is_alphanumeric(letter) ||
           std::string_view{"-._~+/="}.find(letter) != std::string_view::npos;
  };
  if (token.empty() || !std::all_of(token.begin(), token.end(), allowed)) {
    return Error{concat(path, " must hold the token alone, in ASCII letters, digits and -._~+/=")};
  }
  return std::string{token};
}

void prepare_to_serve() {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  // Otherwise each of malloc's arenas would keep the memory of the largest batch that it has held.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 2 << 20);
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
}

}  // namespace

ExitStatus run_collect(const CollectOptions& options) {
  auto address = parse_listen_address(options.listen);
  if (!address) return fail(address.error(), ExitStatus::wrong_usage);
  const auto token = read_bearer_token(options.token_file);
  if (!token) return fail(token.error());
  const StopSignals signals{SIGHUP, SIGINT, SIGTERM};
  prepare_to_serve();

  address->secure = !options.tls_cert.empty();
  const std::string& key = options.tls_key.empty() ? options.tls_cert : options.tls_key;
  auto tls = address->secure ? load_server_tls({options.tls_client_ca, options.tls_cert, key})
                             : ServerTlsContext{};
  if (!tls) return fail(tls.error());
  auto server = HttpServer::listen(address->host, address->port, std::move(*tls));
  if (!server) return fail(server.error());
  address->port = server->port();
  const auto store = Store::open(options.dir, options.max_disk);
  if (!store) return fail(store.error());
  Routes routes{**store, *token};

  const bool loopback = address->host == "localhost" || in_network(address->host, "127.0.0.0/8") ||
                        in_network(address->host, "::1");
  if (!loopback && token->empty() && options.tls_client_ca.empty()) {
    print_message(
        "warning: anyone who can reach this address can fill the folder; see --token-file");
  }
  print_message(concat("listening on ", address->shown(), " and storing in ", options.dir));
  server->run(std::bind_front(&Routes::handle, &routes), signals);
  print_message(routes.summary());
  return ExitStatus::done;
}

}  // namespace sideband::tool
