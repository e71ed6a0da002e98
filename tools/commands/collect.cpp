#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "collector/http_server.hpp"
#include "collector/routes.hpp"
#include "commands/commands.hpp"
#include "sideband/detail/config/listen_address.hpp"
#include "sideband/detail/os/file.hpp"
#include "util/stop_signals.hpp"

namespace sideband::tool {
namespace {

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
  auto address = ListenAddress::parse(unquote(options.listen));
  if (!address || !address->path.empty()) {
    return fail({concat("--listen ", options.listen,
                        " is not valid: expected ADDRESS:PORT, such as 127.0.0.1:7460, "
                        "0.0.0.0:7460 or [::]:7460")},
                ExitStatus::wrong_usage);
  }
  const auto token =
      options.token_file.empty() ? std::string{} : read_token_file(options.token_file);
  if (!token) return fail(token.error());
  const StopSignals signals{SIGHUP, SIGINT, SIGTERM};
  prepare_to_serve();

  const bool secure = !options.tls_cert.empty();
  const std::string& key = options.tls_key.empty() ? options.tls_cert : options.tls_key;
  auto tls =
      secure ? load_server_tls({options.tls_client_ca, options.tls_cert, key}) : ServerTlsContext{};
  if (!tls) return fail(tls.error());
  auto server = HttpServer::listen(address->host, address->port, std::move(*tls));
  if (!server) return fail(server.error());
  address->port = server->port();
  const auto store = Store::open(options.dir, options.max_disk);
  if (!store) return fail(store.error());
  Routes routes{**store, *token};

  if (!address->is_local() && token->empty() && options.tls_client_ca.empty()) {
    print_message(
        "warning: anyone who can reach this address can fill the folder; see --token-file");
  }
  print_message(concat("listening on ", secure ? "https://" : "http://", address->shown(),
                       " and storing in ", options.dir));
  server->run(std::bind_front(&Routes::handle, &routes), signals);
  print_message(routes.summary());
  return ExitStatus::done;
}

}  // namespace sideband::tool
