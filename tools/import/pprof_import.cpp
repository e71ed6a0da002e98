#include <zlib.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "import/gperftools.hpp"
#include "import/import.hpp"
#include "import/perf_kernel.hpp"
#include "import/recorded_modules.hpp"
#include "model/kinds.hpp"
#include "reading/file_kinds.hpp"
#include "sideband/detail/format/decode.hpp"

namespace sideband::tool {

namespace {

constexpr std::size_t kMaxBytes = std::size_t{128} << 20U;

Result<std::string> gunzip(Bytes bytes) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  if (::inflateInit2_(&stream, kGzipWindow, ZLIB_VERSION, sizeof stream) != Z_OK)
    throw std::bad_alloc{};
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
  stream.avail_in = static_cast<uInt>(bytes.size());
  std::string plain;
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= kMaxBytes) {
    plain.resize(stream.total_out + 65536);
    stream.next_out = reinterpret_cast<Bytef*>(plain.data() + stream.total_out);
    stream.avail_out = 65536;
    status = ::inflate(&stream, Z_NO_FLUSH);
  }
  plain.resize(stream.total_out);
  ::inflateEnd(&stream);
  if (status == Z_STREAM_END) return plain;
  return Error{status == Z_OK ? "it expands past the limit of 128 MiB"
                              : "its gzip stream is torn or damaged"};
}

Result<ForeignProfile> parse(Bytes bytes) {
  if (bytes.size() > kMaxBytes) return Error{"it is larger than the limit of 128 MiB"};
  const auto expanded = foreign_kind(bytes) == ForeignKind::gzip ? gunzip(bytes) : std::string{};
  if (!expanded) return expanded.error();
  if (!expanded->empty()) bytes = *expanded;
  const ForeignKind kind = foreign_kind(bytes);
  if (kind == ForeignKind::perf) return Error{"it is a gzipped perf.data file; unpack it first"};
  if (kind == ForeignKind::gperftools_cpu) return parse_gperftools_cpu(bytes);
  if (kind == ForeignKind::gperftools_heap) return parse_gperftools_heap(bytes);
  auto profile = decode<Profile>(bytes);
  if (!profile && profile.error().code == E2BIG) return profile.error();
  if (!profile || profile->sample_types.empty() || profile->strings.empty())
    return Error{"it is no perf.data, pprof or gperftools profile, or it is damaged"};
  return ForeignProfile{std::move(*profile)};
}

/// Makes one batch for each kind of value that a profile has.
class PprofImport {
 public:
  PprofImport(const ForeignProfile& foreign, const ForeignFile& file, const SymbolOptions& symbols,
              const ImportSink& sink)
      : foreign_{foreign}, from_{foreign.profile}, file_{file}, sink_{sink}, modules_{symbols} {
    for (const Mapping& mapping : from_.mappings) mappings_[mapping.id] = &mapping;
    for (const Location& location : from_.locations) locations_[location.id] = &location;
    for (const Function& function : from_.functions) functions_[function.id] = &function;
  }

  Result<void> run() {
    // Go's profiles of waiters and of holders look the same.
    const bool of_holders = base_name(file_.name).find("mutex") != std::string_view::npos;
    bool has_any = false;
    for (const ProfileKind& kind : kProfileKinds) {
      const auto weight = column(kind.weight());
      if (!weight || kind.id == (of_holders ? BatchKind::lock_wait : BatchKind::lock_holder))
        continue;
      if (auto added = add_batch(kind, column(kind.count), *weight); !added) return added;
      has_any = true;
    }
    if (has_any) return {};
    const ValueType& type = from_.sample_types.back();
    return Error{concat("it measures ", text(type.type), " in ", text(type.unit),
                        ", and not CPU time, memory or waiting")};
  }

 private:
  static constexpr std::int64_t kMaxValue = std::int64_t{1} << 58U;

  [[nodiscard]] std::string_view text(StringId id) const noexcept {
    return raw(id) < from_.strings.size() ? std::string_view{from_.at(id)} : std::string_view{};
  }

  [[nodiscard]] std::optional<std::size_t> column(const SampleType& wanted) const {
    for (std::size_t index = 0; index < from_.sample_types.size(); ++index) {
      const ValueType& type = from_.sample_types[index];
      if (text(type.type) == wanted.name && text(type.unit) == wanted.unit) return index;
    }
    return std::nullopt;
  }

  Result<void> add_batch(const ProfileKind& kind, std::optional<std::size_t> count,
                         std::size_t weight) {
    builder_ = {};
    copies_.clear();
    builder_.set_kind(kind);
    Profile& batch = builder_.profile();
    Health& health = builder_.extension().health;
    batch.period = std::clamp<std::int64_t>(from_.period, 0, kMaxValue);
    for (const Sample& sample : from_.samples) {
      if (sample.values.size() != from_.sample_types.size())
        return Error{"it is damaged: a sample lacks values"};
      const std::int64_t value = sample.values[weight];
      const std::int64_t number =
          count ? sample.values[*count] : value / std::max<std::int64_t>(batch.period, 1);
      if (value < 0 || number < 0)
        return Error{
            "it has negative values, as a difference of two profiles has; import those, and use "
            "sideband diff"};
      if (value == 0 && number == 0) continue;
      const std::uint32_t index = builder_.sample(copy_stack(sample), copy_labels(sample));
      std::vector<std::int64_t>& values = batch.samples[index].values;
      values.front() = saturating_sum(values.front(), number);
      if (kind.value) values.back() = saturating_sum(values.back(), value);
      health.samples += kind.periodic ? static_cast<std::uint64_t>(number) : 1;
      if (kind.periodic) add_time(health.sampled_cpu, Nanos{value});
    }
    describe(kind);
    sink_.add({std::move(batch), {}}, symbolizer_);
    return {};
  }

  void describe(const ProfileKind& kind) {
    Profile& batch = builder_.profile();
    Extension& extension = builder_.extension();
    batch.duration = std::clamp(from_.duration, Nanos{}, Nanos{kMaxValue});
    batch.time =
        from_.time > Nanos{} ? from_.time : std::max(file_.written - batch.duration, Nanos{});
    extension.health.sampler = foreign_.inodes.empty() ? "pprof" : "gperftools";
    extension.health.bpf = "off";
    if (kind.periodic)
      extension.health.rate_asked =
          static_cast<std::uint32_t>(1'000'000'000 / std::max<std::int64_t>(batch.period, 1));
    extension.process.executable = from_.mappings.empty() ? "" : text(from_.mappings.front().file);
    extension.process.service =
        base_name(extension.process.executable.empty() ? file_.name : extension.process.executable);
  }

  std::vector<SampleLabel> copy_labels(const Sample& sample) {
    std::vector<SampleLabel> labels{{builder_.string(key::kScope), builder_.string(key::kSelf)}};
    for (const SampleLabel& label : sample.labels) {
      const std::string_view name = text(label.key);
      const std::string_view value = text(label.text);
      if (name == key::kScope && (value == key::kSelf || value == key::kHost)) {
        labels.front().text = builder_.string(value);
        continue;
      }
      labels.push_back(
          {builder_.string(name == key::kScope || name.empty() ? unreserved_label_key(name) : name),
           builder_.string(value), label.number, builder_.string(text(label.unit))});
    }
    return labels;
  }

  std::vector<LocationId> copy_stack(const Sample& sample) {
    static const Location unknown;
    std::vector<LocationId> stack;
    stack.reserve(sample.locations.size());
    for (const LocationId id : sample.locations) {
      LocationId& copy = copies_[id];
      const auto original = locations_.find(id);
      if (copy == LocationId{})
        copy = copy_location(original != locations_.end() ? *original->second : unknown);
      stack.push_back(copy);
    }
    return stack;
  }

  /// The module that a location is in, and its address there.
  CodeAddress locate(const Location& location) {
    const auto found = mappings_.find(location.mapping);
    if (found == mappings_.end() || text(found->second->file).empty())
      return {nullptr, location.address};
    const Mapping& mapping = *found->second;
    const auto inode = foreign_.inodes.find(mapping.id);
    const auto module =
        modules_.open({std::string{text(mapping.file)}, std::string{text(mapping.build_id)},
                       inode != foreign_.inodes.end() ? inode->second : 0},
                      file_.written);
    const std::uint64_t offset = location.address - mapping.start + mapping.file_offset;
    if (!module->image) return {module.get(), offset};
    for (const Segment& segment : module->image->segments()) {
      if (segment.executable && offset - segment.offset < segment.size)
        return {module.get(), offset - segment.offset + segment.address};
    }
    return {nullptr, location.address};
  }

  LocationId copy_location(const Location& location) {
    std::vector<Line> lines;
    for (Line line : location.lines) {
      const auto found = functions_.find(line.function);
      if (found == functions_.end()) continue;
      const Function& function = *found->second;
      const std::string_view name =
          text(function.name != StringId{} ? function.name : function.system_name);
      line.function =
          builder_.function(demangle(std::string{name}),
                            function.system_name != StringId{} ? text(function.system_name) : name,
                            text(function.file), function.start_line);
      lines.push_back(line);
    }
    const CodeAddress code = locate(location);
    const bool has_lines = !lines.empty() && lines.back().line != 0;
    if (lines.empty()) {
      modules_.warn_if_missing(code.module, sink_);
      const Symbol symbol = symbolizer_.resolve(Frame::native(code.module, code.address));
      lines.push_back({builder_.function(symbol.name, symbol.system_name, "")});
    }
    if (code.module == nullptr) return builder_.location({}, code.address, lines, {});
    const CodeRange range = module_range(*code.module, code.address);
    const Mapping mapping{{},
                          range.start,
                          range.end,
                          range.file_offset,
                          builder_.string(range.file),
                          builder_.string(range.build_id),
                          true,
                          has_lines,
                          has_lines,
                          has_lines};
    return builder_.location(builder_.mapping(mapping, CodeKind::user), code.address, lines, {});
  }

  const ForeignProfile& foreign_;
  const Profile& from_;
  const ForeignFile& file_;
  const ImportSink& sink_;
  RecordedModules modules_;
  Symbolizer symbolizer_{PerfKernel::no_symbols(), {}};
  std::unordered_map<MappingId, const Mapping*> mappings_;
  std::unordered_map<LocationId, const Location*> locations_;
  std::unordered_map<FunctionId, const Function*> functions_;
  ProfileBuilder builder_;
  std::unordered_map<LocationId, LocationId> copies_;
};

}  // namespace

Result<void> import_pprof(const ForeignFile& file, const SymbolOptions& symbols,
                          const ImportSink& sink) {
  const auto foreign = parse(file.bytes);
  return foreign ? PprofImport{*foreign, file, symbols, sink}.run() : foreign.error();
}

}  // namespace sideband::tool
