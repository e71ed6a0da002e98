#pragma once

#include <algorithm>
#include <chrono>
#include <initializer_list>
#include <string>
#include <string_view>

#include "sideband/detail/config/variables.hpp"

// Variables that are not ours: the proxies', and OpenTelemetry's.

namespace sideband::detail {

/// A null-terminated array of `NAME=value`.
class Environment {
 public:
  explicit Environment(const char* const* entries) noexcept : entries_{entries} {}

  /// The first of `names` that is set and not empty.
  [[nodiscard]] std::string_view get(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      for (const char* const* at = entries_; at != nullptr && *at != nullptr; ++at) {
        std::string_view entry{*at};
        if (take_until(entry, '=') == name && !unquote(entry).empty()) return unquote(entry);
      }
    }
    return {};
  }

 private:
  const char* const* entries_;
};

inline bool is_proxy_variable(std::string_view name) {
  return is_one_of(lowercase(name), "http_proxy https_proxy no_proxy");
}

inline bool is_standard_variable(std::string_view name) {
  return name.starts_with("OTEL_") || is_proxy_variable(name);
}

inline void read_proxy_variables(Config& config, const Environment& environment) {
  // In a CGI program HTTP_PROXY is the request's `Proxy` header, which anyone can send.
  const bool cgi = !environment.get({"REQUEST_METHOD"}).empty();
  config.http_proxy = environment.get({"http_proxy", cgi ? "http_proxy" : "HTTP_PROXY"});
  config.https_proxy = environment.get({"https_proxy", "HTTPS_PROXY"});
  config.no_proxy = environment.get({"no_proxy", "NO_PROXY"});
}

/// Fills in what the `SIDEBAND_*` variables left unset, for the protocol `otlp`.
class OtelVariables {
 public:
  static void read(Config& config, const Environment& environment) {
    OtelVariables variables{config, environment};
    if (parse_word(environment.get({"OTEL_SDK_DISABLED"})) == "on") {
      config.url.clear();
      config.warnings.emplace_back("nothing is uploaded, because of OTEL_SDK_DISABLED");
      return;
    }
    variables.read_endpoint();
    variables.read_transport();
    variables.read_resource();
  }

 private:
  OtelVariables(Config& config, const Environment& environment)
      : config_{&config}, environment_{&environment} {}

  [[nodiscard]] std::string_view exporter_variable(std::string_view suffix) const {
    return environment_->get(
        {concat("OTEL_EXPORTER_OTLP_PROFILES_", suffix), concat("OTEL_EXPORTER_OTLP_", suffix)});
  }

  void reject_exporter(std::string_view suffix, std::string_view shown, std::string_view allowed) {
    reject(*config_, concat("OTEL_EXPORTER_OTLP_", suffix), shown, allowed);
  }

  void read_endpoint() {
    const std::string_view endpoint = exporter_variable("ENDPOINT");
    if (!config_->url.empty() || endpoint.empty()) return;
    if (!config_->enabled()) {
      config_->warnings.emplace_back("OTEL_EXPORTER_OTLP_ENDPOINT does not switch the agent on");
      return;
    }
    config_->url = endpoint;
    config_->url_is_endpoint = !environment_->get({"OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT"}).empty();
    if (!Url::parse(endpoint)) reject_exporter("ENDPOINT", redacted_url(endpoint), kUrlAllowed);
    if (lowercase(exporter_variable("PROTOCOL")) == "grpc") {
      reject_exporter("PROTOCOL", "grpc",
                      "http/protobuf; set SIDEBAND_URL to the collector's HTTP port");
    }
  }

  void read_transport() {
    Config& config = *config_;
    if (config.headers.empty() && config.headers_file.empty()) {
      for (std::string_view pair : split(exporter_variable("HEADERS"), ',')) {
        const std::string_view name = trim(take_until(pair, '='));
        config.headers.emplace_back(name, percent_decoded(trim(pair)));
      }
      if (!check_headers(config.headers)) reject_exporter("HEADERS", "***", kHeadersAllowed);
    }
    if (config.tls_ca.empty()) config.tls_ca = exporter_variable("CERTIFICATE");
    if (config.tls_cert.empty() && config.tls_key.empty()) {
      config.tls_cert = exporter_variable("CLIENT_CERTIFICATE");
      config.tls_key = exporter_variable("CLIENT_KEY");
    }
    const std::string compression = lowercase(exporter_variable("COMPRESSION"));
    config.gzip = compression != "none";
    if (!compression.empty() && !is_one_of(compression, "gzip none")) {
      reject_exporter("COMPRESSION", compression, "gzip or none");
    }
    const std::string_view timeout = exporter_variable("TIMEOUT");
    if (timeout.empty() || !environment_->get({"SIDEBAND_UPLOAD_TIMEOUT"}).empty()) return;
    const auto millis = parse_unsigned(timeout);
    if (!millis) return reject_exporter("TIMEOUT", timeout, "a whole number of milliseconds");
    // In OpenTelemetry, zero means no limit.
    const std::uint64_t limited =
        std::clamp<std::uint64_t>(*millis == 0 ? UINT64_MAX : *millis, 100, 600'000);
    config.upload_timeout = std::chrono::milliseconds{static_cast<std::int64_t>(limited)};
  }

  void read_resource() {
    Config& config = *config_;
    if (config.service.empty()) config.service = environment_->get({"OTEL_SERVICE_NAME"});
    for (std::string_view pair : split(environment_->get({"OTEL_RESOURCE_ATTRIBUTES"}), ',')) {
      const std::string key = percent_decoded(trim(take_until(pair, '=')));
      const std::string value = percent_decoded(trim(pair));
      if (key == "service.name") {
        if (config.service.empty()) config.service = value;
        continue;
      }
      const auto same = [&](const auto& label) { return label.first == key; };
      if (std::any_of(config.labels.begin(), config.labels.end(), same)) continue;
      config.labels.emplace_back(key, value);
      if (valid_labels(config)) continue;
      config.labels.pop_back();
      config.warnings.push_back(
          concat("\"", excerpt(key),
                 "\" in OTEL_RESOURCE_ATTRIBUTES is ignored: the limits of SIDEBAND_LABELS apply"));
    }
  }

  Config* config_;
  const Environment* environment_;
};

}  // namespace sideband::detail
