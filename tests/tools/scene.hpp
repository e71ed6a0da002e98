#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/recording.hpp"

namespace sideband::test {

/// Text that would break out of a page, a folded line or a terminal.
inline const std::string kHostile = "</script><img src=x onerror=alert(1)>;\n\x1B[2J";

using tool::kCpuKind;
using tool::kProbeKind;
inline constexpr const ProfileKind& kOffCpuKind = *find_kind(BatchKind::off_cpu);

/// A made-up batch of any kind, with labels, lines and times. It lasts ten seconds.
struct Scene {
  struct Entry {
    /// Root first. `k:NAME` is the kernel's, `bpf:NAME` a program's, and `+NAME` is inlined into
    /// the frame before it. `NAME@7` is at line 7.
    std::vector<std::string> frames;
    std::int64_t count = 1;  ///< Spread evenly; the last is at `until`.
    std::map<std::string, std::string> labels = {};
    double from = 0;  ///< In seconds of the batch.
    double until = 10;
    std::int64_t millis = 10;     ///< What each stands for, unless it is a hit.
    bool counted = true;          ///< False for a wait that is still going on.
    std::int64_t waits_each = 1;  ///< That each entry stands for.
    std::int64_t bytes = 0;       ///< What each stands for, in a kind that measures bytes.
  };

  std::vector<Entry> entries;
  ProfileKind kind = kCpuKind;
  std::uint64_t sequence = 0;
  std::int64_t start_second = 0;  ///< After 2023-11-14 22:13:20 UTC.
  std::string service = "shop";
  std::uint32_t pid = 1;
  std::uint32_t program_id = 7;
  std::string bpf = "self";
  std::string program_type = "xdp";
  std::string arrangement = "threads";
  std::int64_t period_millis = 10;
  std::vector<ProbeRecord> probes = {};
  std::vector<ProcessMemory> memory = {};
  std::uint32_t rate_asked = 0;

  [[nodiscard]] Profile profile() const;
};

class SceneTest : public Test {
 protected:
  using Arguments = std::vector<std::string>;

  /// Returns the recording's path.
  std::string record(const std::vector<Scene>& scenes, const std::string& name = "a.sband");

  /// The output of a command that succeeds.
  static std::string output_of(const Arguments& arguments);
  static nlohmann::json json_of(Arguments arguments);

  Scratch scratch_;
};

}  // namespace sideband::test
