#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "load/merge.hpp"
#include "sideband/detail/format/model.hpp"
#include "support/testing.hpp"

namespace sideband::test {

/// One distinct stack of a recording.
struct Stack {
  std::string text;  ///< `;root;...;leaf;`
  std::string thread;
  bool host = false;
  std::int64_t samples = 0;
  double millis = 0;
  std::string pid;

  [[nodiscard]] bool has(const std::string& part) const {
    return text.find(part) != std::string::npos;
  }
  [[nodiscard]] bool truncated() const { return text.starts_with(";[truncated];"); }
};

/// A recording as the tool merges it, to ask questions of.
class Recording {
 public:
  explicit Recording(const std::string& path);

  [[nodiscard]] const tool::MergedProfile& merged() const { return merged_; }
  [[nodiscard]] const Health& health() const { return merged_.health; }
  [[nodiscard]] const std::vector<Stack>& stacks() const { return stacks_; }

  [[nodiscard]] std::int64_t count(const std::function<bool(const Stack&)>& wanted) const;
  /// The samples whose stack's text contains `part`.
  [[nodiscard]] std::int64_t count(const std::string& part) const;
  /// The CPU time that those stand for.
  [[nodiscard]] double millis(const std::string& part) const;
  [[nodiscard]] std::map<std::string, double> millis_by_pid(const std::string& part) const;
  /// `count(part)` as a percentage of `count(whole)`.
  [[nodiscard]] double share(const std::string& part, const std::string& whole = ";") const;
  /// The percentage of samples whose stack is not truncated.
  [[nodiscard]] double whole() const { return 100 - share(";[truncated];"); }

  /// The hottest stacks and the health, for a failure's message.
  [[nodiscard]] std::string describe() const;

 private:
  tool::MergedProfile merged_;
  std::vector<Stack> stacks_;
};

std::uint64_t count_of(const std::vector<ReasonCount>& counts, const std::string& reason);

/// The batches in a file or folder, and their programs' parts.
struct Stored {
  std::vector<Profile> batches;
  std::vector<Part> parts;
  std::uint64_t damaged_bytes = 0;
};
Stored read_stored(const std::string& path);

/// A made-up batch, for tests of the format and the tool.
struct FakeBatch {
  struct Entry {
    std::vector<std::string> frames;  ///< Root first. Those that start with `bpf:` are program 7's.
    std::int64_t samples = 1;         ///< Of 10 ms each, spread evenly over the batch.
    bool host = false;
  };

  std::vector<Entry> entries = {{{"main", "work"}, 10}};
  std::string instance = "one";
  std::uint64_t sequence = 0;
  std::int64_t start_second = 0;  ///< It lasts ten.
  std::string bpf = "off";
  std::string boot_id = "boot";

  [[nodiscard]] Profile profile() const;
  [[nodiscard]] std::string frame() const;
};

std::string frame_of(const Profile& profile);

}  // namespace sideband::test
