#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/headers.hpp"
#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/config/listen_address.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/config/url.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/os/result.hpp"

namespace sideband::detail {

/// One environment variable and its `Config` field.
struct Variable {
  std::string_view name;
  std::string_view field;
  std::string_view allowed;
  /// Stores a non-empty value; false if it cannot be read.
  bool (*read)(Config&, std::string_view);
  /// Whether the field is within its limits, however it was set.
  bool (*valid)(const Config&) = [](const Config&) { return true; };
  /// What a message may repeat of a wrong value.
  std::string (*shown)(std::string_view) = [](std::string_view text) { return std::string{text}; };
};

/// Enough of a value to recognize it in a message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxLength = 80;
  return concat(text.substr(0, kMaxLength), text.size() > kMaxLength ? "..." : "");
}

inline void reject(Config& config, std::string_view name, std::string_view value,
                   std::string_view allowed) {
  if (!config.error.empty()) config.error += "; ";
  config.error += concat(name, "=\"", excerpt(value), "\" is not valid: expected ", allowed);
}

template <class T>
bool store(T& field, std::optional<T> value) {
  if (value) field = *value;
  return value.has_value();
}

template <class T>
bool choose(T& field, std::string_view text,
            std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string word = parse_word(text);
  for (const auto& [names, value] : choices) {
    if (!is_one_of(word, names)) continue;
    field = value;
    return true;
  }
  return false;
}

inline bool read_labels(Config& config, std::string_view text) {
  for (std::string_view pair : split(text, ',')) {
    if (pair.find('=') == std::string_view::npos) return false;
    const std::string_view key = unquote(take_until(pair, '='));
    config.labels.emplace_back(key, unquote(pair));
  }
  return true;
}

inline bool read_headers(Config& config, std::string_view text) {
  if (text.starts_with('@')) return !(config.headers_file = unquote(text.substr(1))).empty();
  for (const std::string_view pair : split(text, ',')) config.headers.push_back(split_header(pair));
  return text.find_first_of("\r\n") == std::string_view::npos;
}

template <auto Field>
bool read_place(Config& config, std::string_view text) {
  config.*Field = parse_word(text) == "off" ? "" : text;
  return true;
}

template <std::string Config::*Field>
bool read_text(Config& config, std::string_view text) {
  config.*Field = text;
  return true;
}

template <bool Config::*Field>
bool read_switch(Config& config, std::string_view text) {
  return choose(config.*Field, text, {{"on", true}, {"off", false}});
}

/// Also rejects PEM text. A key that was pasted in place of its path would otherwise be repeated in
/// the message that the file cannot be opened.
template <std::string Config::*Field>
bool valid_pem_path(const Config& config) {
  const std::string& path = config.*Field;
  return path.size() <= 1024 &&
         path.find_first_of(std::string_view{"\n\0", 2}) == std::string::npos &&
         path.find("-----") == std::string::npos;
}

inline std::string redacted_value(std::string_view /*value*/) { return "***"; }

inline constexpr std::string_view kUrlAllowed =
    "http://HOST[:PORT][/PATH] or the same with https, of at most 2048 bytes, with IPv6 addresses "
    "in brackets and special characters percent-encoded";
inline constexpr std::string_view kHeadersAllowed =
    "@FILE, or at most 32 name=value pairs separated by commas, of 16 KiB in all, in printable "
    "ASCII without line breaks, and none about the content or the connection";
inline constexpr std::string_view kPemAllowed = "the path of a PEM file, of at most 1024 bytes";

inline bool valid_path(const std::string& path) noexcept {
  return path.size() <= 3800 && path.find('\0') == std::string::npos;
}

inline bool valid_labels(const Config& config) {
  if (config.labels.size() > 16) return false;
  std::vector<std::string> stored_keys;
  for (const auto& [name, value] : config.labels) {
    const ReservedKey* const reserved = find_reserved_key(name);
    if (name.empty() || name.size() > 128 || value.empty() || value.size() > 1024 ||
        (reserved != nullptr && reserved->on_every_sample))
      return false;
    std::string stored = unreserved_label_key(name);
    if (std::find(stored_keys.begin(), stored_keys.end(), stored) != stored_keys.end())
      return false;
    stored_keys.push_back(std::move(stored));
  }
  return true;
}

inline constexpr std::uint32_t kMaxHz = 10'000;
inline constexpr std::uint64_t kLeastHeapMean = 1024;
inline constexpr std::uint64_t kMaxHeapMean = std::uint64_t{1} << 30U;

inline constexpr std::array<Variable, 36> kVariables{{
    {"SIDEBAND_DIR", "dir", "a folder's path of at most 3800 bytes, or off",
     &read_place<&Config::dir>, [](const Config& config) { return valid_path(config.dir); }},
    {"SIDEBAND_URL", "url", kUrlAllowed, &read_text<&Config::url>,
     [](const Config& config) { return config.url.empty() || Url::parse(config.url).has_value(); },
     &redacted_url},
    {"SIDEBAND_PROTOCOL", "protocol", "sideband, pyroscope or otlp",
     [](Config& config, std::string_view text) {
       return choose(config.protocol, text,
                     {{"sideband", UploadProtocol::sideband},
                      {"pyroscope", UploadProtocol::pyroscope},
                      {"otlp", UploadProtocol::otlp}});
     }},
    {"SIDEBAND_HEADERS", "headers", kHeadersAllowed, &read_headers,
     [](const Config& config) { return check_headers(config.headers).has_value(); },
     &redacted_value},
    {"SIDEBAND_TLS_CA", "tls_ca", kPemAllowed, &read_text<&Config::tls_ca>,
     &valid_pem_path<&Config::tls_ca>},
    {"SIDEBAND_TLS_CERT", "tls_cert", kPemAllowed, &read_text<&Config::tls_cert>,
     &valid_pem_path<&Config::tls_cert>, &redacted_value},
    {"SIDEBAND_TLS_KEY", "tls_key", kPemAllowed, &read_text<&Config::tls_key>,
     &valid_pem_path<&Config::tls_key>, &redacted_value},
    {"SIDEBAND_UPLOAD_TIMEOUT", "upload_timeout", "a duration from 100ms to 10m",
     [](Config& config, std::string_view text) {
       return store(config.upload_timeout, parse_duration(text));
     },
     [](const Config& config) {
       return config.upload_timeout.count() >= 100 && config.upload_timeout.count() <= 600'000;
     }},
    {"SIDEBAND_LISTEN", "listen",
     "an IP address and a port, such as 127.0.0.1:6060 or [::1]:6060, or unix:PATH",
     &read_place<&Config::listen>,
     [](const Config& config) {
       const auto address = ListenAddress::parse(config.listen);
       return config.listen.empty() ||
              (address && (!address->path.empty() || !address->numeric_host().empty()));
     },
     &redacted_url},
    {"SIDEBAND_LISTEN_TOKEN", "listen_token",
     "@FILE, or 16 to 4096 ASCII letters, digits and -._~+/=", &read_text<&Config::listen_token>,
     [](const Config& config) {
       const std::string& token = config.listen_token;
       return token.empty() ||
              (token.size() <= 4096 &&
               (token.starts_with('@') || (token.size() >= 16 && is_bearer_token(token))));
     },
     &redacted_value},
    {"SIDEBAND_SERVICE", "service", "a name of at most 256 bytes", &read_text<&Config::service>,
     [](const Config& config) { return config.service.size() <= 256; }},
    {"SIDEBAND_LABELS", "labels",
     "at most 16 key=value pairs separated by commas, with keys of 1 to 128 bytes, each once and "
     "none of scope, thread_name or thread_id, and values of 1 to 1024 bytes",
     &read_labels, &valid_labels},
    {"SIDEBAND_HZ", "hz", "a whole number from 1 to 10000",
     [](Config& config, std::string_view text) { return store(config.hz, parse_rate(text)); },
     [](const Config& config) { return config.hz >= 1 && config.hz <= kMaxHz; }},
    {"SIDEBAND_INTERVAL", "interval", "a duration from 10ms to 1h, such as 500ms or 10s",
     [](Config& config, std::string_view text) {
       return store(config.interval, parse_duration(text));
     },
     [](const Config& config) {
       return config.interval.count() >= 10 && config.interval.count() <= 3'600'000;
     }},
    {"SIDEBAND_MAX_DISK", "max_disk", "a size of 4KiB or more, such as 64M or 1GiB",
     [](Config& config, std::string_view text) { return store(config.max_disk, parse_size(text)); },
     [](const Config& config) { return config.max_disk >= 4096; }},
    {"SIDEBAND_STACK_SIZE", "stack_size", "a size from 1KiB to 64KiB",
     [](Config& config, std::string_view text) {
       return store(config.stack_size, parse_size(text));
     },
     [](const Config& config) { return config.stack_size >= 1024 && config.stack_size <= 65536; }},
    {"SIDEBAND_DEBUG_DIRS", "debug_dirs", "at most 16 folders separated by colons",
     [](Config& config, std::string_view text) {
       for (const std::string_view dir : split(text, ':')) config.debug_dirs.emplace_back(dir);
       return true;
     },
     [](const Config& config) { return config.debug_dirs.size() <= 16; }},
    {"SIDEBAND_SYMBOLS", "symbols", "names or lines",
     [](Config& config, std::string_view text) {
       return choose(config.symbols, text,
                     {{"names", SymbolMode::names}, {"lines", SymbolMode::lines}});
     }},
    {"SIDEBAND_VMLINUX", "vmlinux", "a file's path of at most 3800 bytes",
     &read_text<&Config::vmlinux>, [](const Config& config) { return valid_path(config.vmlinux); }},
    {"SIDEBAND_OFF_CPU", "off_cpu", "on or off", &read_switch<&Config::off_cpu>},
    {"SIDEBAND_HEAP", "heap", "on, off, or the mean size between samples, from 1KiB to 1GiB",
     [](Config& config, std::string_view text) {
       return choose<std::uint64_t>(config.heap, text, {{"on", 512U << 10U}, {"off", 0}}) ||
              store(config.heap, parse_size(text));
     },
     [](const Config& config) {
       return config.heap == 0 || (config.heap >= kLeastHeapMean && config.heap <= kMaxHeapMean);
     }},
    {"SIDEBAND_LOCKS", "locks", "on or off", &read_switch<&Config::locks>},
    {"SIDEBAND_PROBES", "probes", "definitions of at most 64 KiB, one a line, or @FILE",
     &read_text<&Config::probes>,
     [](const Config& config) { return config.probes.size() <= 65536; }},
    {"SIDEBAND_UPLOAD_PROBE_ARGUMENTS", "upload_probe_arguments", "on or off",
     &read_switch<&Config::upload_probe_arguments>},
    {"SIDEBAND_KEEP_EVENTS", "keep_events", "on or off", &read_switch<&Config::keep_events>},
    {"SIDEBAND_SECCOMP_TRIAL", "seccomp_trial", "on or off", &read_switch<&Config::seccomp_trial>},
    {"SIDEBAND_BPF", "bpf", "auto, host, self or off",
     [](Config& config, std::string_view text) {
       return choose(config.bpf, text,
                     {{"auto on", BpfMode::automatic},
                      {"host", BpfMode::host},
                      {"self", BpfMode::self},
                      {"off", BpfMode::off}});
     }},
    {"SIDEBAND_CACHE_DIR", "cache_dir", "a folder's path of at most 3800 bytes, or off",
     &read_place<&Config::cache_dir>,
     [](const Config& config) { return valid_path(config.cache_dir); }},
    {"SIDEBAND_BPF_STATS", "bpf_stats", "on or off", &read_switch<&Config::bpf_stats>},
    {"SIDEBAND_EVENT", "event", "cpu-clock or cycles",
     [](Config& config, std::string_view text) {
       return choose(config.event, text,
                     {{"cpu-clock cpu_clock", SampleEvent::cpu_clock},
                      {"cycles cpu-cycles", SampleEvent::cycles}});
     }},
    {"SIDEBAND_SAMPLER", "sampler", "auto, perf or timer",
     [](Config& config, std::string_view text) {
       return choose(config.sampler, text,
                     {{"auto", SamplerMode::automatic},
                      {"perf", SamplerMode::perf},
                      {"timer timers", SamplerMode::timer}});
     }},
    {"SIDEBAND_ARRANGEMENT", "arrangement", "auto, threads or cpus",
     [](Config& config, std::string_view text) {
       return choose(config.arrangement, text,
                     {{"auto", Arrangement::automatic},
                      {"threads", Arrangement::threads},
                      {"cpus", Arrangement::cpus}});
     }},
    {"SIDEBAND_FORK", "fork", "follow or ignore",
     [](Config& config, std::string_view text) {
       return choose(config.fork, text,
                     {{"follow on", ForkMode::follow}, {"ignore off", ForkMode::ignore}});
     }},
    {"SIDEBAND_IO", "io", "auto, uring or plain",
     [](Config& config, std::string_view text) {
       return choose(config.io, text,
                     {{"auto", IoMode::automatic},
                      {"uring io_uring", IoMode::uring},
                      {"plain", IoMode::plain}});
     }},
    {"SIDEBAND_LOG", "log", "off, warn, info or debug",
     [](Config& config, std::string_view text) {
       return choose(config.log, text,
                     {{"off", LogLevel::off},
                      {"warn warning on", LogLevel::warn},
                      {"info", LogLevel::info},
                      {"debug", LogLevel::debug}});
     }},
    {"SIDEBAND_LOG_FILE", "log_file", "a file's path of at most 3800 bytes, or off",
     &read_place<&Config::log_file>,
     [](const Config& config) { return valid_path(config.log_file); }},
}};

/// Checks a `Config` that a program filled in, against the limits of the variables.
inline Result<void> validate(const Config& config) {
  if (!config.error.empty()) return Error{config.error, EINVAL};
  if (!config.enabled()) {
    return Error{
        "there is nowhere to write: set SIDEBAND_DIR, SIDEBAND_URL or SIDEBAND_LISTEN, or their "
        "Config fields",
        EINVAL};
  }
  for (const Variable& variable : kVariables) {
    if (variable.valid(config)) continue;
    return Error{concat("Config::", variable.field, " is not valid: expected ", variable.allowed),
                 EINVAL};
  }
  return {};
}

}  // namespace sideband::detail
