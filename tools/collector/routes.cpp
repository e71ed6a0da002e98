#include "collector/routes.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>

#include "sideband/detail/config/values.hpp"
#include "sideband/detail/format/container.hpp"
#include "sideband/detail/sinks/upload/protocols/sideband.hpp"

namespace sideband::tool {
namespace {

constexpr std::size_t kMaxBuffered = std::size_t{48} << 20U;
constexpr std::size_t kMaxMissingPartsListed = 200;

/// Limits a message to once a minute.
bool may_log(Instant& next_log) {
  if (now() < next_log) return false;
  next_log = now() + std::chrono::minutes{1};
  return true;
}

}  // namespace

HttpResponse Routes::handle(const HttpRequest& request, const BodyReader& read_body) {
  try {
    const bool reads = request.method == "GET" || request.method == "HEAD";
    if (reads && request.path == "/health") return health();
    if (reads && is_one_of(request.path, "/metrics /agents")) {
      if (!is_allowed(request)) return refuse(401, "the bearer token is missing or wrong");
      if (request.path == "/metrics") return metrics();
      return {200, agents_.json(), {{"Content-Type", "application/json"}}};
    }
    if (auto refusal = check_head(request)) return std::move(*refusal);
    return receive(request, read_body);
  } catch (const std::exception&) {
    return refuse(503, "the collector failed, perhaps for lack of memory");
  }
}

std::size_t Routes::max_body_size() const noexcept {
  return std::min<std::uint64_t>(kMaxUploadSize, store_->budget().cap() / 2);
}

std::optional<HttpResponse> Routes::check_head(const HttpRequest& request) {
  if (request.path != kCollectorPath)
    return refuse(404, "this is sideband collect, which takes the protocol sideband");
  if (request.method != "POST") return refuse(405, "batches are sent with POST");
  if (!is_allowed(request)) return refuse(401, "the bearer token is missing or wrong");
  const auto length = request.content_length();
  if (!length) return refuse(411, "a Content-Length is needed");
  if (*length > max_body_size())
    return refuse(413,
                  concat("a body may have at most ", std::to_string(max_body_size()), " bytes"));
  if (request.headers.contains("content-encoding") ||
      request.header("content-type").starts_with("multipart/form-data"))
    return refuse(415, "a batch is sent as it is, with no further encoding");
  return std::nullopt;
}

HttpResponse Routes::receive(const HttpRequest& request, const BodyReader& read_body) {
  // Only bytes that have arrived count towards the limit. Otherwise a client could lock others out
  // by announcing a large body and never sending it.
  std::size_t held = 0;
  const auto release = [this](const std::size_t* bytes) { buffered_ -= *bytes; };
  const std::unique_ptr<std::size_t, decltype(release)> release_at_return{&held, release};

  std::string body;
  body.reserve(request.content_length().value_or(0));
  bool busy = false;
  const bool whole = read_body([&](Bytes bytes) {
    held += bytes.size();
    busy = (buffered_ += bytes.size()) > kMaxBuffered;
    body += bytes;
    return !busy && (body.size() < kBatchMagic.size() || body.starts_with(kBatchMagic));
  });
  if (busy) return refuse(503, "too many bytes are arriving at once");
  if (!whole && kBatchMagic.starts_with(Bytes{body}.substr(0, kBatchMagic.size())))
    return refuse(408, "the body did not arrive whole");
  return store(body);
}

HttpResponse Routes::store(Bytes body) {
  std::unique_lock decoding{decoders_[next_decoder_++ % decoders_.size()]};
  const auto upload = UploadBody::parse(body);
  decoding.unlock();
  if (!upload) {
    const int code = upload.error().code;
    // Agents keep a batch that gets a 5xx, so a newer format can be sent again after an upgrade.
    const int status = code == ENOTSUP ? 501 : 400;
    return refuse(code == E2BIG ? 413 : status,
                  concat("the batch is refused: ", upload.error().message));
  }

  agents_.note(*upload);
  const auto result = store_->store(*upload);
  record_disk_result(result.error().message);
  if (!result)
    return refuse(503, system_error("the batch cannot be stored", result.error().code).message);
  ++(result->is_new ? stored_ : repeated_);
  std::string missing;
  for (std::size_t index = 0;
       index < std::min(result->missing_parts.size(), kMaxMissingPartsListed); ++index) {
    missing += concat(index == 0 ? "" : ",", hex_bytes(result->missing_parts[index]));
  }
  HttpResponse response{200, result->is_new ? "stored\n" : "stored before\n"};
  if (!missing.empty()) response.headers.emplace(kMissingPartsHeader, missing);
  return response;
}

HttpResponse Routes::refuse(int status, const std::string& message) {
  ++refused_;
  HttpResponse response{status, message + "\n"};
  if (status == 401) response.headers.emplace("WWW-Authenticate", "Bearer");
  if (status == 405) response.headers.emplace("Allow", "POST");
  const std::lock_guard lock{mutex_};
  if (may_log(next_refusal_log_))
    print_message(
        concat("refused a request: ", message, "; /health counts any others in the next minute"));
  return response;
}

void Routes::record_disk_result(const std::string& failure) {
  const std::lock_guard lock{mutex_};
  disk_failing_ = !failure.empty();
  if (disk_failing_ && may_log(next_disk_log_)) print_message(concat("cannot store: ", failure));
}

/// The status is 200 even while the disk fails. A load balancer would otherwise stop the uploads,
/// and only an upload can show that the disk works again.
HttpResponse Routes::health() const {
  const std::lock_guard lock{mutex_};
  return {200,
          concat(R"({"status":")", disk_failing_ ? "disk_failing" : "ok", R"(","batches_stored":)",
                 std::to_string(stored_), R"(,"batches_repeated":)", std::to_string(repeated_),
                 R"(,"requests_refused":)", std::to_string(refused_), R"(,"disk_bytes":)",
                 std::to_string(store_->budget().used()), R"(,"max_disk_bytes":)",
                 std::to_string(store_->budget().cap()), "}\n"),
          {{"Content-Type", "application/json"}}};
}

HttpResponse Routes::metrics() const {
  MetricsText text;
  text.metric("sideband_collector_batches_stored_total", "Batches that were written.")
      .value(stored_.load());
  text.metric("sideband_collector_batches_repeated_total", "Batches that it had already.")
      .value(repeated_.load());
  text.metric("sideband_collector_requests_refused_total", "Requests that got an error.")
      .value(refused_.load());
  text.metric("sideband_collector_disk_bytes", "The size of its recordings.")
      .value(store_->budget().used());
  text.metric("sideband_collector_max_disk_bytes", "Past this, the oldest are deleted.")
      .value(store_->budget().cap());
  agents_.add_metrics(text);
  const std::lock_guard lock{mutex_};
  text.metric("sideband_collector_disk_failing", "Whether the last write has failed.")
      .value(disk_failing_ ? 1U : 0U);
  return text.response();
}

bool Routes::is_allowed(const HttpRequest& request) const {
  return token_.empty() || request.has_token(token_);
}

std::string Routes::summary() const {
  return concat("stored ", counted(stored_, "batch", "batches"), ", refused ",
                counted(refused_, "request", "requests"));
}

}  // namespace sideband::tool
