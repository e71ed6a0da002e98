#pragma once

#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/label_keys.hpp"
#include "sideband/detail/config/values.hpp"
#include "sideband/detail/format/gzip.hpp"
#include "sideband/detail/sinks/upload/batch_converter.hpp"
#include "sideband/detail/sinks/upload/protocol.hpp"

// OTLP over HTTP: OpenTelemetry's profiles, as opentelemetry-proto 1.10 and 1.11 lay them out.

namespace sideband::detail {

/// Encodes an `ExportProfilesServiceRequest`.
class OtlpRequest {
 public:
  static std::string encode(const BatchConverter& batch, const SampleRange& range,
                            Profile&& profile) {
    OtlpRequest request{profile};
    request.add_code();
    const std::string scope =
        field(1,
              field(1, "sideband") + field(2, valid_utf8(batch.source().process.agent_version))) +
        field(2, request.profile_message(batch, range));
    return field(1, field(1, resource(batch, range)) + field(2, scope)) +
           field(2, request.dictionary());
  }

 private:
  using Number = std::pair<std::uint32_t, std::uint64_t>;

  /// A table of the dictionary: distinct entries, of which the first means "unset".
  class Table {
   public:
    explicit Table(std::uint32_t number, const std::string& unset = {}) : number_{number} {
      index(unset);
    }

    std::uint32_t index(const std::string& entry) {
      const std::size_t count = indexes_.size();
      std::int64_t& position = indexes_[entry];
      if (indexes_.size() > count) {
        position = static_cast<std::int64_t>(count);
        bytes_ += field(number_, entry);
      }
      return static_cast<std::uint32_t>(position);
    }

    [[nodiscard]] const std::string& bytes() const noexcept { return bytes_; }

   private:
    std::uint32_t number_;
    std::map<std::string, std::int64_t> indexes_;
    std::string bytes_;
  };

  explicit OtlpRequest(const Profile& profile) : profile_{&profile} {}

  /// A length-delimited field. It is written even if `content` is empty.
  static std::string field(std::uint32_t number, Bytes content) {
    std::string bytes;
    protozero::pbf_writer{bytes}.add_bytes(number, content.empty() ? "" : content.data(),
                                           content.size());
    return bytes;
  }

  /// Varint fields, without those that are zero.
  static std::string numbers(std::initializer_list<Number> fields) {
    std::string bytes;
    for (const auto& [number, value] : fields) {
      if (value != 0) protozero::pbf_writer{bytes}.add_uint64(number, value);
    }
    return bytes;
  }

  static std::string packed(std::uint32_t number, const std::vector<std::uint64_t>& values) {
    std::string bytes;
    protozero::pbf_writer{bytes}.add_packed_uint64(number, values.begin(), values.end());
    return bytes;
  }

  /// An `AnyValue`. The text is inline, because Pyroscope does not look it up in the dictionary.
  static std::string text_value(std::string_view text) {
    return field(1, utf8_prefix(text, kMaxExportedLabelLength));
  }

  /// Pyroscope adds these labels itself, and refuses a profile that has one twice.
  static std::string resource_name(const std::string& name) {
    const bool taken = name.starts_with("__") || is_one_of(name, "service_name thread.name");
    return concat(taken ? "label_" : "", valid_utf8(name));
  }

  static std::string resource(const BatchConverter& batch, const SampleRange& range) {
    const Extension& source = batch.source();
    std::map<std::string, std::string> values{
        {"service.name", text_value(batch.service(range))},
        {"sideband.instance", text_value(source.instance)},
        {"sideband.scope", text_value(range.host_scope ? key::kHost : key::kSelf)}};
    if (range.host_scope) values["sideband.sampled_by"] = text_value(source.process.service);
    for (const ServiceLabel& label : source.process.labels) {
      values.emplace(resource_name(label.key), text_value(label.value));
    }
    values.emplace("service.instance.id", text_value(source.instance));
    values.emplace("host.name", text_value(source.host.hostname));
    if (!range.host_scope) values.emplace("process.pid", numbers({{3, source.process.pid}}));
    std::string bytes;
    for (const auto& [name, value] : values) bytes += field(1, field(1, name) + field(2, value));
    return bytes;
  }

  std::uint32_t string(std::string_view text) { return strings_.index(valid_utf8(text)); }
  std::uint32_t string(StringId id) { return string(profile_->at(id)); }

  std::uint32_t attribute(std::string_view name, std::string_view value) {
    return attributes_.index(numbers({{1, string(name)}}) + field(2, text_value(value)));
  }

  std::string value_type(const ValueType& type) {
    return numbers({{1, string(type.type)}, {2, string(type.unit)}});
  }

  std::uint32_t add_mapping(const Mapping& mapping) {
    std::string entry = numbers({{1, mapping.start},
                                 {2, mapping.limit},
                                 {3, mapping.file_offset},
                                 {4, string(mapping.file)}});
    if (mapping.build_id != StringId{}) {
      entry +=
          packed(5, {attribute("process.executable.build_id.gnu", profile_->at(mapping.build_id))});
    }
    return mappings_.index(entry);
  }

  void add_code() {
    const Profile& profile = *profile_;
    std::vector<std::uint32_t> mappings{0};
    for (const Mapping& mapping : profile.mappings) mappings.push_back(add_mapping(mapping));
    std::vector<std::uint32_t> functions{0};
    for (const Function& function : profile.functions) {
      functions.push_back(functions_.index(numbers({{1, string(function.name)},
                                                    {2, string(function.system_name)},
                                                    {3, string(function.file)}})));
    }
    for (const Location& location : profile.locations) {
      const std::uint32_t mapping = raw(location.mapping);
      std::string entry = numbers({{1, mappings[mapping]}, {2, location.address}});
      for (const Line& line : location.lines) {
        entry += field(3, numbers({{1, functions[raw(line.function)]},
                                   {2, static_cast<std::uint64_t>(line.line)},
                                   {3, static_cast<std::uint64_t>(line.column)}}));
      }
      const bool user =
          mapping == 0 || profile.extension->mapping_kinds[mapping - 1] == CodeKind::user;
      entry += packed(4, {attribute("profile.frame.type", user ? "native" : "kernel")});
      location_indexes_.push_back(locations_.index(entry));
    }
  }

  /// Renames a sample's label that would be mistaken for the thread's name or for an attribute of
  /// the resource.
  static std::string attribute_name(const std::string& name) {
    if (name == key::kThreadName) return "thread.name";
    const bool taken =
        name.starts_with("sideband.") || name.starts_with("__") ||
        is_one_of(
            name,
            "thread.name service.name service_name service.instance.id host.name process.pid");
    return concat(taken ? "label_" : "", name);
  }

  /// Zeros stand for an id that is missing.
  static std::string link(std::string_view trace, std::string_view span) {
    const auto binary = [](std::string_view digits, std::size_t size) {
      std::string bytes(size, '\0');
      for (std::size_t at = 0; at < size && digits.size() == 2 * size; ++at)
        bytes[at] = static_cast<char>(parse_unsigned(digits.substr(2 * at, 2), 16).value_or(0));
      return bytes;
    };
    return field(1, binary(trace, 16)) + field(2, binary(span, 8));
  }

  std::uint32_t link_of(const Sample& sample) {
    return links_.index(
        link(profile_->label(sample, key::kTraceId), profile_->label(sample, key::kSpanId)));
  }

  /// Readers multiply each value by the `period`, so the value is the sample's weight in periods.
  /// What rounding leaves over is carried to the next sample, which keeps the total right.
  std::string samples(std::uint64_t period) {
    std::uint64_t carried = period / 2;
    std::string bytes;
    for (const Sample& sample : profile_->samples) {
      carried += static_cast<std::uint64_t>(sample.values.back());
      const std::uint64_t count = carried / period;
      carried %= period;
      if (count == 0) continue;
      std::vector<std::uint64_t> stack;
      stack.reserve(sample.locations.size());
      for (const LocationId id : sample.locations) stack.push_back(location_indexes_[raw(id) - 1]);
      std::vector<std::uint64_t> labels;
      for (const SampleLabel& label : sample.labels) {
        const std::string& name = profile_->at(label.key);
        if (!is_trace_link(name, profile_->at(label.text)))
          labels.push_back(attribute(attribute_name(name), profile_->at(label.text)));
      }
      bytes += field(2, numbers({{1, stacks_.index(packed(1, stack))}}) + packed(2, labels) +
                            numbers({{3, link_of(sample)}}) + packed(4, {count}));
    }
    return bytes;
  }

  std::string profile_message(const BatchConverter& batch, const SampleRange& range) {
    const Profile& profile = *profile_;
    const ProfileKind& kind = batch.kind();
    const bool periodic = kind.periodic;
    const auto period = static_cast<std::uint64_t>(periodic ? profile.period : 1);
    std::string bytes =
        field(1, value_type(periodic ? profile.sample_types.front() : profile.sample_types.back()));
    bytes += samples(period);
    protozero::pbf_writer{bytes}.add_fixed64(3, static_cast<std::uint64_t>(profile.time.count()));
    bytes += numbers({{4, static_cast<std::uint64_t>(profile.duration.count())}});
    // Pyroscope takes a profile's name from the type of its period, and Parca needs one.
    bytes +=
        field(5, periodic ? value_type(profile.period_type)
                          : numbers({{1, string(kind.pyroscope_name)},
                                     {2, string(kind.period_type.value_or(kind.weight()).unit)}}));
    bytes += numbers({{6, period}});
    // The profile's id is the same on every try, so that a receiver can recognize a repeat.
    const Extension& source = batch.source();
    return bytes +
           field(7, content_key(concat(source.instance, bytes_of(source.sequence),
                                       bytes_of(range.host_scope), bytes_of(profile.time))));
  }

  [[nodiscard]] std::string dictionary() const {
    return concat(mappings_.bytes(), locations_.bytes(), functions_.bytes(), links_.bytes(),
                  strings_.bytes(), attributes_.bytes(), stacks_.bytes());
  }

  const Profile* profile_;
  Table mappings_{1};
  Table locations_{2};
  Table functions_{3};
  Table links_{4, link({}, {})};
  Table strings_{5};
  Table attributes_{6};
  Table stacks_{7};
  std::vector<std::uint32_t> location_indexes_;
};

/// The text of a `google.rpc.Status`, or of a partial success: both have it in field 2.
inline std::string otlp_message(Bytes message) {
  try {
    protozero::pbf_reader reader{message.data(), message.size()};
    return reader.next(2, protozero::pbf_wire_type::length_delimited) ? reader.get_string() : "";
  } catch (const protozero::exception&) {
    return {};
  }
}

inline std::string otlp_error_message(const Reply& reply) {
  const bool binary = find_header(reply.headers, "content-type").ends_with("protobuf");
  return binary ? otlp_message(reply.body) : reply.body;
}

/// OTLP's "partial success" has status 200, and counts the profiles that were rejected.
inline std::optional<std::string> otlp_rejection(const Reply& reply) {
  using Wire = protozero::pbf_wire_type;
  try {
    protozero::pbf_reader reader{reply.body};
    if (!reader.next(1, Wire::length_delimited)) return std::nullopt;
    const std::string partial = reader.get_bytes();
    protozero::pbf_reader fields{partial};
    if (!fields.next(1, Wire::varint) || fields.get_int64() <= 0) return std::nullopt;
    return otlp_message(partial);
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

inline Headers otlp_headers(bool use_gzip) {
  Headers headers{{"Content-Type", "application/x-protobuf"}};
  if (use_gzip) headers.emplace_back("Content-Encoding", "gzip");
  return headers;
}

inline std::string otlp_body(const BatchConverter& /*batch*/, const SampleRange& /*range*/,
                             std::string encoded, bool use_gzip) {
  return use_gzip ? gzip(std::move(encoded)) : std::move(encoded);
}

inline constexpr Protocol kOtlpProtocol{
    .id = UploadProtocol::otlp,
    .path = "/v1development/profiles",
    .headers = &otlp_headers,
    // Pyroscope applies its limits after converting from OTLP, which makes a profile several times
    // larger. So these are lower than for its own protocol.
    .encoding = ProfileEncoding{.max_samples = 2'000,
                                .max_bytes = std::size_t{1} << 19U,
                                .encode = &OtlpRequest::encode,
                                .make_body = &otlp_body},
    .rejection = &otlp_rejection,
    .error_message = &otlp_error_message,
};

}  // namespace sideband::detail
