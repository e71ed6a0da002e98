#pragma once

#include <cstddef>
#include <cstdint>

#include "sideband/detail/format/batch_frame.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Decodes a batch without its samples and locations. It makes every check that `decode_batch`
/// makes, at a fraction of the cost.
inline Result<Profile> decode_batch_outline(Bytes content) {
  if (const auto known = check_version(content); !known) return known.error();
  return guard_decoding([&]() -> Result<Profile> {
    constexpr std::uint32_t kSamples = 2;
    constexpr std::uint32_t kLocations = 4;
    MessageReader decoder;
    Profile batch;
    std::size_t samples = 0;
    std::size_t locations = 0;
    for (protozero::pbf_reader reader{content.data(), content.size()}; reader.next();) {
      if (reader.tag() == kSamples || reader.tag() == kLocations) {
        ++(reader.tag() == kSamples ? samples : locations);
        reader.skip();
      } else {
        decoder.read_field(reader, batch);
      }
    }
    BatchChecker checker{batch, samples, locations};
    const auto check_table = [&](std::uint32_t number, auto entry) {
      for (protozero::pbf_reader reader{content.data(), content.size()}; reader.next(number);) {
        decoder.read_entry(reader, entry);
        checker.check_next(entry);
      }
    };
    check_table(kLocations, Location{});
    check_table(kSamples, Sample{});
    if (const auto checked = checker.outcome(); !checked) return checked.error();
    return batch;
  });
}

}  // namespace sideband::tool
