#pragma once

#include <protozero/pbf_writer.hpp>

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/config/values.hpp"
#include "sideband/detail/sinks/upload/foreign_profile.hpp"

// Pyroscope's `push.v1.PushRequest`.

namespace sideband::detail {

/// A name that every version of Pyroscope takes, and that means nothing special to it.
inline std::string pyroscope_label_name(std::string_view key) {
  std::string name{key.substr(0, 128)};
  for (char& letter : name) {
    if (!is_alphanumeric(letter)) letter = '_';
  }
  const bool special =
      name.empty() || name.starts_with("__") || (name[0] >= '0' && name[0] <= '9') ||
      is_one_of(
          name,
          "service_name instance_id scope sampled_by thread_name span_id trace_id profile_id");
  return special ? "label_" + name : name;
}

inline std::string_view pyroscope_type(BatchKind kind) noexcept {
  if (kind == BatchKind::cpu) return "process_cpu";
  return kind == BatchKind::off_cpu ? "off_cpu" : "probe";
}

/// Gives the samples' labels names that Pyroscope takes, and that the series does not have.
inline void name_labels_for_pyroscope(Profile& profile, std::map<std::string, std::string> taken) {
  std::map<StringId, StringId> renamed;
  for (Sample& sample : profile.samples) {
    for (SampleLabel& label : sample.labels) {
      if (is_one_of(profile.at(label.key), "thread_name span_id trace_id")) continue;
      const auto [entry, is_new] =
          renamed.try_emplace(label.key, static_cast<StringId>(profile.strings.size()));
      if (is_new) {
        std::string name = pyroscope_label_name(profile.at(label.key));
        while (!taken.emplace(name, "").second) name += '_';
        profile.strings.push_back(std::move(name));
      }
      label.key = entry->second;
    }
  }
}

inline std::map<std::string, std::string> pyroscope_labels(const ForeignBatch& batch,
                                                           const Slice& slice) {
  const Extension& source = batch.source();
  std::map<std::string, std::string> labels;
  for (const ServiceLabel& label : source.process.labels) {
    std::string name = pyroscope_label_name(label.key);
    while (labels.contains(name)) name += '_';
    labels[name] = label.value;
  }
  // A user's own `hostname` or `pid` stays.
  labels.insert({{"__name__", std::string{pyroscope_type(source.kind)}},
                 {"service_name", batch.service(slice)},
                 {"scope", std::string{slice.host ? key::kHost : key::kSelf}},
                 {"hostname", source.host.hostname},
                 {"pid", std::to_string(source.process.pid)},
                 {"instance_id", source.instance.substr(0, 16)}});
  if (slice.host) labels["sampled_by"] = source.process.service;
  return labels;
}

/// One series with one profile, since the members of a request would fail apart under one status.
inline std::string pyroscope_request(const ForeignBatch& batch, const Slice& slice,
                                     const std::string& pprof) {
  std::string request;
  {
    protozero::pbf_writer message{request};
    protozero::pbf_writer series{message, 1};
    for (const auto& [name, value] : pyroscope_labels(batch, slice)) {
      if (value.empty()) continue;
      protozero::pbf_writer pair{series, 1};
      pair.add_string(1, name);
      pair.add_string(2, utf8_prefix(value, kMaxExportedLabelLength));
    }
    protozero::pbf_writer{series, 2}.add_bytes(1, pprof);
  }
  return request;
}

}  // namespace sideband::detail
