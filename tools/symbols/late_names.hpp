#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "reading/recordings.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// The names of generated code that an agent learnt only after it had written its samples.
class LateNames {
 public:
  /// The files are searched at the first call of `find`.
  explicit LateNames(std::vector<RecordingPath> files) : unread_{std::move(files)} {}

  /// Null unless a location of generated code in `batch` should get another name.
  const std::string* find(const Profile& batch, const Location& location);

 private:
  struct Entry {
    Nanos since;
    std::uint64_t last_batch;
    std::string name;
  };

  std::vector<RecordingPath> unread_;
  /// By instance, pid and address.
  std::map<std::tuple<std::string, std::uint64_t, std::uint64_t>, std::vector<Entry>> entries_;
};

}  // namespace sideband::tool
