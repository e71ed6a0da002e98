#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/base/settings.hpp"
#include "sideband/base/values.hpp"
#include "sideband/os/result.hpp"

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
};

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

inline bool valid_folder(const std::string& path) noexcept {
  return path.size() <= 3800 && path.find('\0') == std::string::npos;
}

inline bool valid_labels(const Config& config) {
  const auto& labels = config.labels;
  return labels.size() <= 16 && std::all_of(labels.begin(), labels.end(), [&](const auto& label) {
           const std::string& key = label.first;
           const auto uses = std::count_if(labels.begin(), labels.end(),
                                           [&](const auto& other) { return other.first == key; });
           return uses == 1 && !key.empty() && key.size() <= 128 && !label.second.empty() &&
                  label.second.size() <= 1024 && !is_one_of(key, "scope thread_name thread_id");
         });
}

inline constexpr std::array<Variable, 14> kVariables{{
    {"SIDEBAND_DIR", "dir", "a folder's path of at most 3800 bytes",
     [](Config& config, std::string_view text) { return !(config.dir = text).empty(); },
     [](const Config& config) { return valid_folder(config.dir); }},
    {"SIDEBAND_SERVICE", "service", "a name of at most 256 bytes",
     [](Config& config, std::string_view text) { return !(config.service = text).empty(); },
     [](const Config& config) { return config.service.size() <= 256; }},
    {"SIDEBAND_LABELS", "labels",
     "at most 16 key=value pairs separated by commas, with keys of 1 to 128 bytes, each once and "
     "none of scope, thread_name or thread_id, and values of 1 to 1024 bytes",
     &read_labels, &valid_labels},
    {"SIDEBAND_HZ", "hz", "a whole number from 1 to 10000",
     [](Config& config, std::string_view text) { return store(config.hz, parse_rate(text)); },
     [](const Config& config) { return config.hz >= 1 && config.hz <= 10'000; }},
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
    {"SIDEBAND_BPF", "bpf", "auto, host, self or off",
     [](Config& config, std::string_view text) {
       return choose(config.bpf, text,
                     {{"auto on", BpfMode::automatic},
                      {"host", BpfMode::host},
                      {"self", BpfMode::self},
                      {"off", BpfMode::off}});
     }},
    {"SIDEBAND_CACHE_DIR", "cache_dir", "a folder's path of at most 3800 bytes, or off",
     [](Config& config, std::string_view text) {
       config.cache_dir = parse_word(text) == "off" ? "" : text;
       return true;
     },
     [](const Config& config) { return valid_folder(config.cache_dir); }},
    {"SIDEBAND_BPF_STATS", "bpf_stats", "on or off",
     [](Config& config, std::string_view text) {
       return choose(config.bpf_stats, text, {{"on", true}, {"off", false}});
     }},
    {"SIDEBAND_EVENT", "event", "cpu-clock or cycles",
     [](Config& config, std::string_view text) {
       return choose(config.event, text,
                     {{"cpu-clock cpu_clock", SampleEvent::cpu_clock},
                      {"cycles cpu-cycles", SampleEvent::cycles}});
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
}};

/// A name kept for a feature that this version lacks, so that asking for it is never silent.
struct ReservedVariable {
  std::string_view name;
  std::string_view choices = {};   ///< Space-separated; empty for free text.
  std::string_view honoured = {};  ///< The choices that describe what this version does.
};

inline constexpr std::array<ReservedVariable, 12> kReservedVariables{{
    {"SIDEBAND_URL"},
    {"SIDEBAND_PROTOCOL", "sideband pyroscope otlp", "sideband"},
    {"SIDEBAND_HEADERS"},
    {"SIDEBAND_TLS_CA"},
    {"SIDEBAND_TLS_CERT"},
    {"SIDEBAND_TLS_KEY"},
    {"SIDEBAND_SAMPLER", "auto perf timer", "auto perf"},
    {"SIDEBAND_FORK", "follow ignore", "ignore"},
    {"SIDEBAND_SYMBOLS", "names lines", "names"},
    {"SIDEBAND_OFF_CPU", "on off", "off"},
    {"SIDEBAND_PROBES"},
    {"SIDEBAND_VMLINUX"},
}};

/// Checks a `Config` that a program filled in, against the limits of the variables.
inline Result<void> validate(const Config& config) {
  if (!config.error.empty()) return Error{config.error, EINVAL};
  if (!config.enabled()) {
    return Error{"there is nowhere to write: set SIDEBAND_DIR or Config::dir", EINVAL};
  }
  for (const Variable& variable : kVariables) {
    if (variable.valid(config)) continue;
    return Error{concat("Config::", variable.field, " is not valid: expected ", variable.allowed),
                 EINVAL};
  }
  return {};
}

}  // namespace sideband::detail
