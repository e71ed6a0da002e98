#pragma once

#include <protozero/pbf_writer.hpp>

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/gzip.hpp"
#include "sideband/detail/sinks/upload/batch_converter.hpp"
#include "sideband/detail/sinks/upload/protocol.hpp"

// Pyroscope's Push API: a `push.v1.PushRequest` that holds a compressed pprof profile.

namespace sideband::detail {

/// The sample labels that Pyroscope gets under their own keys.
inline bool is_pyroscope_sample_key(std::string_view name) noexcept {
  return name == key::kThreadName || is_trace_key(name);
}

/// A name that every version of Pyroscope takes, and that means nothing special to it.
inline std::string pyroscope_label_name(std::string_view label_key) {
  std::string name{label_key.substr(0, 128)};
  for (char& letter : name) {
    if (!is_alphanumeric(letter)) letter = '_';
  }
  const bool special = name.empty() || name.starts_with("__") ||
                       (name[0] >= '0' && name[0] <= '9') || name == key::kScope ||
                       is_pyroscope_sample_key(name) ||
                       is_one_of(name, "service_name instance_id sampled_by profile_id");
  return special ? "label_" + name : name;
}

/// Gives the samples' labels names that Pyroscope takes, and that are not among `taken`.
inline void name_labels_for_pyroscope(Profile& profile, std::map<std::string, std::string> taken) {
  std::vector<std::uint32_t> renamed(profile.strings.size());  // String indexes; 0 until known.
  for (Sample& sample : profile.samples) {
    for (SampleLabel& label : sample.labels) {
      if (is_pyroscope_sample_key(profile.at(label.key))) continue;
      std::uint32_t& index = renamed[raw(label.key)];
      if (index == 0) {
        std::string name = pyroscope_label_name(profile.at(label.key));
        while (taken.contains(name)) name += '_';
        taken[name] = "";
        index = static_cast<std::uint32_t>(profile.strings.size());
        profile.strings.push_back(std::move(name));
      }
      label.key = static_cast<StringId>(index);
    }
  }
}

/// The labels of the whole request.
inline std::map<std::string, std::string> pyroscope_labels(const BatchConverter& batch,
                                                           const SampleRange& range) {
  const Extension& source = batch.source();
  std::map<std::string, std::string> labels;
  for (const ServiceLabel& label : source.process.labels) {
    std::string name = pyroscope_label_name(label.key);
    while (labels.contains(name)) name += '_';
    labels[name] = label.value;
  }
  // `insert` overwrites nothing, so a user's own `hostname` or `pid` wins.
  labels.insert(
      {{"__name__", std::string{batch.kind().pyroscope_name}},
       {"service_name", batch.service(range)},
       {std::string{key::kScope}, std::string{range.host_scope ? key::kHost : key::kSelf}},
       {"hostname", source.host.hostname},
       {"pid", std::to_string(source.process.pid)},
       {"instance_id", source.instance.substr(0, 16)}});
  // Otherwise Pyroscope takes allocations for totals since the start, and subtracts the last ones.
  if (batch.kind().id == BatchKind::alloc) labels["__delta__"] = "false";
  if (range.host_scope) labels["sampled_by"] = source.process.service;
  return labels;
}

inline std::string pyroscope_pprof(const BatchConverter& batch, const SampleRange& range,
                                   Profile&& profile) {
  name_labels_for_pyroscope(profile, pyroscope_labels(batch, range));
  profile.extension.reset();
  return encode(profile);
}

/// One series with one profile. With more, the one status would not say which of them had failed.
/// The profile is always compressed, and the request around it never is.
inline std::string pyroscope_body(const BatchConverter& batch, const SampleRange& range,
                                  std::string pprof, bool /*use_gzip*/) {
  std::string request;
  {
    protozero::pbf_writer message{request};
    protozero::pbf_writer series{message, 1};
    for (const auto& [name, value] : pyroscope_labels(batch, range)) {
      if (value.empty()) continue;
      protozero::pbf_writer pair{series, 1};
      pair.add_string(1, name);
      pair.add_string(2, utf8_prefix(value, kMaxExportedLabelLength));
    }
    protozero::pbf_writer{series, 2}.add_bytes(1, gzip(std::move(pprof)));
  }
  return request;
}

inline Headers pyroscope_headers(bool /*use_gzip*/) {
  return {{"Content-Type", "application/proto"}, {"Connect-Protocol-Version", "1"}};
}

inline constexpr Protocol kPyroscopeProtocol{
    .id = UploadProtocol::pyroscope,
    .path = "/push.v1.PusherService/Push",
    .headers = &pyroscope_headers,
    // By default Pyroscope allows 16,000 samples, and bursts of 2 MiB before compression.
    .encoding = ProfileEncoding{.max_samples = 12'000,
                                .max_bytes = std::size_t{1} << 20U,
                                .encode = &pyroscope_pprof,
                                .make_body = &pyroscope_body},
};

}  // namespace sideband::detail
