#include "import/gperftools.hpp"

#include <cmath>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "model/kinds.hpp"
#include "sideband/detail/format/decode.hpp"
#include "sideband/detail/format/profile_builder.hpp"
#include "sideband/detail/os/procfs.hpp"

namespace sideband::tool {

namespace {

/// Both formats have stacks of addresses, and then the process's /proc/self/maps.
class LegacyBuilder {
 public:
  void add_types(const ProfileKind& kind) {
    for (const SampleType& type : {kind.count, kind.weight()})
      profile().sample_types.push_back({builder_.string(type.name), builder_.string(type.unit)});
  }

  /// `addresses` has the leaf first, and is inside the instructions.
  void add_sample(const std::vector<std::uint64_t>& addresses, std::vector<std::int64_t> values) {
    Sample& sample = profile().samples.emplace_back(Sample{{}, std::move(values), {}});
    for (const std::uint64_t address : addresses)
      sample.locations.push_back(builder_.location({}, address, {}, {}));
  }

  Profile& profile() noexcept { return builder_.profile(); }

  ForeignProfile finish(std::string_view maps) && {
    std::map<MappingId, std::uint64_t> inodes;
    std::map<std::uint64_t, MappingId> by_end;
    while (!maps.empty()) {
      const auto area = parse_memory_area(trim(take_until(maps, '\n')));
      if (!area || !area->executable || area->path.empty()) continue;
      const MappingId id = builder_.mapping(
          {{}, area->start, area->end, area->offset, builder_.string(area->path)}, CodeKind::user);
      inodes[by_end[area->end] = id] = area->inode;
    }
    for (Location& location : profile().locations) {
      const auto found = by_end.upper_bound(location.address);
      if (found != by_end.end() && profile().at(found->second).start <= location.address)
        location.mapping = found->second;
    }
    return {std::move(profile()), std::move(inodes)};
  }

 private:
  ProfileBuilder builder_;
};

/// Removes the next number from `text`, and all that is before it.
std::optional<std::uint64_t> take_number(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return parse_unsigned(digits);
}

/// Appends the count and size that a line begins with. One block was sampled in each `period`
/// bytes.
bool take_blocks(std::string_view& text, double period, std::vector<std::int64_t>& values) {
  constexpr std::uint64_t kMax = std::uint64_t{1} << 48U;
  const auto count = take_number(text);
  const auto size = take_number(text);
  if (!count || !size || *count > kMax || *size > kMax) return false;
  const double mean =
      static_cast<double>(*size) / static_cast<double>(std::max<std::uint64_t>(*count, 1));
  const double scale = period > 1 && mean > 0 ? -1 / std::expm1(-mean / period) : 1;
  for (const std::uint64_t value : {*count, *size})
    values.push_back(
        static_cast<std::int64_t>(std::min(static_cast<double>(value) * scale, 0x1p58)));
  return true;
}

}  // namespace

Result<ForeignProfile> parse_gperftools_cpu(Bytes bytes) {
  constexpr std::uint64_t kMaxNumber = std::uint64_t{1} << 26U;
  ByteReader reader{bytes};
  reader.take(3, 8);
  const auto micros = reader.read<std::uint64_t>();
  reader.take(8);
  if (micros == 0 || micros > kMaxNumber) return Error{"its header is damaged"};
  LegacyBuilder builder;
  builder.add_types(kCpuKind);
  const std::int64_t period = builder.profile().period = static_cast<std::int64_t>(micros) * 1000;
  for (std::vector<std::uint64_t> stack;; stack.clear()) {
    const auto count = reader.read<std::uint64_t>();
    ByteReader addresses{reader.take(reader.read<std::uint64_t>(), 8)};
    if (!reader.ok() || count > kMaxNumber)
      return Error{
          "it is torn or damaged; gperftools lists the program's files only when the program "
          "exits"};
    if (count == 0) return std::move(builder).finish(reader.rest());
    while (!addresses.rest().empty())
      stack.push_back(addresses.read<std::uint64_t>() - (stack.empty() ? 0 : 1));
    // Some versions record the interrupted instruction twice.
    if (stack.size() > 1 && stack[1] + 1 == stack[0]) stack.erase(stack.begin() + 1);
    const auto samples = static_cast<std::int64_t>(count);
    builder.add_sample(stack, {samples, samples * period});
  }
}

Result<ForeignProfile> parse_gperftools_heap(std::string_view text) {
  const std::string_view header = take_until(text, '\n');
  if (header.find("@ heap/") != std::string_view::npos)
    return Error{"it is Go's text form of a heap profile; fetch it without debug=1"};
  if (text.find("MAPPED_LIBRARIES") == std::string_view::npos)
    return Error{"it is torn or damaged: the list of libraries is missing"};
  const bool is_sampled = header.find("heap_v2/") != std::string_view::npos;
  const std::uint64_t period =
      is_sampled ? parse_unsigned(trim(header.substr(header.rfind('/') + 1))).value_or(0) : 0;
  LegacyBuilder builder;
  builder.add_types(*find_kind(BatchKind::heap));
  // A sampled profile repeats the live blocks in place of all.
  if (!is_sampled) builder.add_types(*find_kind(BatchKind::alloc));
  builder.profile().period = static_cast<std::int64_t>(std::min<std::uint64_t>(period, UINT32_MAX));
  while (!text.empty()) {
    std::string_view line = trim(take_until(text, '\n'));
    if (line.starts_with("MAPPED_LIBRARIES")) break;
    if (line.empty()) continue;
    std::string_view counts = take_until(line, '@');
    std::vector<std::int64_t> values;
    while (values.size() < builder.profile().sample_types.size()) {
      if (!take_blocks(counts, static_cast<double>(period), values))
        return Error{"it is torn or damaged"};
    }
    std::vector<std::uint64_t> stack;
    for (const std::string_view word : split(line, ' ')) {
      if (const auto address =
              word.starts_with("0x") ? parse_unsigned(word.substr(2), 16) : std::nullopt)
        stack.push_back(*address - 1);
    }
    builder.add_sample(stack, std::move(values));
  }
  return std::move(builder).finish(text);
}

}  // namespace sideband::tool
