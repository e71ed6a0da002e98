#include "collector/routes.hpp"
#include "sideband/detail/format/container.hpp"

#include <openssl/crypto.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "collector/listener.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/sinks/upload/protocols/sideband.hpp"

namespace sideband::tool {
namespace {

constexpr std::size_t kMaxBuffered = std::size_t{48} << 20U;
constexpr std::size_t kMaxPartsAsked = 200;

/// True once a minute.
bool due_to_speak(Instant& quiet_until) {
  if (now() < quiet_until) return false;
  quiet_until = now() + std::chrono::minutes{1};
  return true;
}

bool bears_token(const httplib::Request& request, const std::string& token) {
  const std::string header = request.get_header_value("Authorization");
  std::string_view given = header;
  if (lowercase(take_until(given, ' ')) != "bearer") return false;
  given = trim(given);
  return given.size() == token.size() &&
         ::CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0;
}

}  // namespace

void Routes::add_to(httplib::Server& server) {
  using httplib::Request;
  using httplib::Response;
  using Outcome = httplib::Server::HandlerResponse;
  // Everything that the headers can decide is decided before any of the body is read.
  server.set_pre_routing_handler([this](const Request& request, Response& response) {
    if (request.path == "/health" && (request.method == "GET" || request.method == "HEAD")) {
      health(response);
      return Outcome::Handled;
    }
    const auto refusal = screen(request);
    if (refusal) refuse(*refusal, response);
    return refusal ? Outcome::Handled : Outcome::Unhandled;
  });
  server.Post(std::string{kCollectorPath}, [this](const Request& request, Response& response,
                                                  const httplib::ContentReader& reader) {
    if (const auto refusal = receive(request, reader, response)) refuse(*refusal, response);
  });
  server.set_exception_handler(
      [this](const Request& /*request*/, Response& response, const std::exception_ptr& /*cause*/) {
        refuse({503, "the collector failed, perhaps for lack of memory"}, response);
      });
}

std::size_t Routes::largest_body() const noexcept {
  return std::min<std::uint64_t>(kMaxUploadSize, store_->budget().cap() / 2);
}

std::optional<Routes::Refusal> Routes::screen(const httplib::Request& request) const {
  if (request.path != kCollectorPath)
    return Refusal{404, "this is sideband collect, which takes the protocol sideband"};
  if (request.method != "POST") return Refusal{405, "batches are sent with POST"};
  if (!token_.empty() && !bears_token(request, token_))
    return Refusal{401, "the bearer token is missing or wrong"};
  const auto length = parse_unsigned(request.get_header_value("Content-Length"));
  if (!length || request.has_header("Transfer-Encoding"))
    return Refusal{411, "a Content-Length is needed"};
  if (*length > largest_body()) {
    return Refusal{413,
                   concat("a body may have at most ", std::to_string(largest_body()), " bytes")};
  }
  if (request.has_header("Content-Encoding") || request.is_multipart_form_data()) {
    return Refusal{415, "a batch is sent as it is, with no further encoding"};
  }
  return std::nullopt;
}

std::optional<Routes::Refusal> Routes::receive(const httplib::Request& request,
                                               const httplib::ContentReader& reader,
                                               httplib::Response& response) {
  // Only bytes that have arrived count, so that a mere promise of them keeps nobody out.
  std::size_t held = 0;
  const auto give_back = [this](const std::size_t* bytes) { buffered_ -= *bytes; };
  const std::unique_ptr<std::size_t, decltype(give_back)> holding{&held, give_back};

  const std::size_t length = parse_unsigned(request.get_header_value("Content-Length")).value_or(0);
  Listener::expect_body(length);
  std::string body;
  body.reserve(length);
  bool busy = false;
  const bool whole = reader([&](const char* bytes, std::size_t size) {
    held += size;
    busy = (buffered_ += size) > kMaxBuffered;
    body.append(bytes, size);
    return !busy && (body.size() < kBatchMagic.size() || body.starts_with(kBatchMagic));
  });
  if (busy) return Refusal{503, "too many bytes are arriving at once"};
  if (!whole && kBatchMagic.starts_with(Bytes{body}.substr(0, kBatchMagic.size()))) {
    return Refusal{408, "the body did not arrive whole"};
  }
  return accept(body, response);
}

std::optional<Routes::Refusal> Routes::accept(Bytes body, httplib::Response& response) {
  std::unique_lock decoding{decoders_[next_decoder_++ % decoders_.size()]};
  const auto upload = UploadBody::parse(body);
  decoding.unlock();
  if (!upload) {
    const int code = upload.error().code;
    // An agent keeps what gets a 5xx, here until the collector has been upgraded.
    const int status = code == ENOTSUP ? 501 : 400;
    return Refusal{code == E2BIG ? 413 : status,
                   concat("the batch is refused: ", upload.error().message)};
  }

  const auto result = store_->store(*upload);
  note_disk(result.error().message);
  if (!result)
    return Refusal{503, system_error("the batch cannot be stored", result.error().code).message};
  ++(result->is_new ? stored_ : repeated_);
  std::string missing;
  for (std::size_t index = 0; index < std::min(result->missing_parts.size(), kMaxPartsAsked);
       ++index) {
    missing += concat(index == 0 ? "" : ",", hex_bytes(result->missing_parts[index]));
  }
  if (!missing.empty()) response.set_header(std::string{kMissingPartsHeader}, missing);
  response.status = 200;
  response.set_content(result->is_new ? "stored\n" : "stored before\n", "text/plain");
  return std::nullopt;
}

void Routes::refuse(const Refusal& refusal, httplib::Response& response) {
  ++refused_;
  response.status = refusal.status;
  response.set_content(refusal.message + "\n", "text/plain");
  if (refusal.status == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (refusal.status == 405) response.set_header("Allow", "POST");
  const std::lock_guard lock{mutex_};
  if (!due_to_speak(quiet_until_)) return;
  print_message(concat("refused a request: ", refusal.message,
                       "; /health counts any others in the next minute"));
}

void Routes::note_disk(const std::string& failure) {
  const std::lock_guard lock{mutex_};
  disk_failing_ = !failure.empty();
  if (disk_failing_ && due_to_speak(disk_quiet_until_))
    print_message(concat("cannot store: ", failure));
}

/// It stays 200 while the disk fails: only an upload can find that it works again.
void Routes::health(httplib::Response& response) const {
  const std::lock_guard lock{mutex_};
  response.status = 200;
  response.set_content(
      concat(R"({"status":")", disk_failing_ ? "disk_failing" : "ok", R"(","batches_stored":)",
             std::to_string(stored_), R"(,"batches_repeated":)", std::to_string(repeated_),
             R"(,"requests_refused":)", std::to_string(refused_), R"(,"disk_bytes":)",
             std::to_string(store_->budget().used()), R"(,"max_disk_bytes":)",
             std::to_string(store_->budget().cap()), "}\n"),
      "application/json");
}

std::string Routes::summary() const {
  return concat("stored ", counted(stored_, "batch", "batches"), ", refused ",
                counted(refused_, "request", "requests"));
}

}  // namespace sideband::tool
