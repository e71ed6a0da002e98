// repeat RECORDING COUNT: writes so many batches to standard output, as one agent's: the
// recording's own, but for its first and last, over and over at later times.

#include <cstdio>
#include <cstdlib>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "reading/recording_reader.hpp"
#include "sideband/detail/format/encode.hpp"

namespace sideband::detail {
namespace {

int repeat(const std::string& path, std::uint64_t count) {
  auto reader = RecordingReader::open(path);
  auto frames = FrameWriter::create();
  if (!reader || !frames) return 1;
  std::vector<Profile> batches;
  while (auto batch = reader->next()) batches.push_back(std::move(*batch));
  if (batches.size() < 3) return 1;
  Nanos time = batches.front().time;
  for (std::uint64_t sequence = 0; sequence < count; ++sequence) {
    Profile& batch = batches[1 + sequence % (batches.size() - 2)];
    batch.time = std::exchange(time, time + batch.duration);
    batch.extension->sequence = sequence;
    const auto frame = frames->batch(encode(batch));
    if (!frame || std::fwrite(frame->data(), frame->size(), 1, stdout) != 1) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace sideband::detail

int main(int /*count*/, char** arguments) {
  return sideband::detail::repeat(arguments[1], std::strtoul(arguments[2], nullptr, 10));
}
