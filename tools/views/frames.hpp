#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "load/merged_profile.hpp"
#include "model/samples.hpp"

namespace sideband::tool {

/// A function as tables and graphs show it.
struct NamedFrame {
  std::string name;
  std::string module;
  CodeKind kind = CodeKind::user;
  bool inlined = false;   ///< In at least one place.
  bool own_code = false;  ///< From neither the system's libraries nor the C++ library's templates.
};

/// The stacks of one profile, as indexes into a `FrameTable`.
class FrameStacks {
 public:
  explicit FrameStacks(std::vector<std::vector<std::uint32_t>> of_locations)
      : of_locations_{std::move(of_locations)} {}

  /// Leaf first, with inlined functions. Valid until the next call.
  const std::vector<std::uint32_t>& of(const Sample& sample);

 private:
  std::vector<std::vector<std::uint32_t>> of_locations_;
  std::vector<std::uint32_t> stack_;
};

/// Numbers the functions of one or more profiles.
class FrameTable {
 public:
  /// When two functions with the same name count as one. A comparison uses `same_kind`, since file
  /// names and program ids change between builds.
  enum class Match : std::uint8_t { same_module, same_kind };

  explicit FrameTable(Match match) noexcept : match_{match} {}

  /// Call it first if it is to number the sides of a comparison. What a rebuild changes then makes
  /// no difference: a compiler's suffixes, and the offsets of functions without a name.
  void compare(const MergedProfile& before, const MergedProfile& after);

  FrameStacks add(const MergedProfile& merged) { return add(merged.profile, merged.executables); }
  FrameStacks add(const Profile& profile, const std::set<std::string>& executables);

  [[nodiscard]] const std::vector<NamedFrame>& all() const noexcept { return frames_; }

  [[nodiscard]] std::size_t depth_of_self(const std::vector<std::uint32_t>& stack,
                                          const ProfileKind& kind) const {
    return self_depth(stack, kind.id, [this](std::uint32_t frame) { return frames_[frame].kind; });
  }

  /// The frame that gets a sample's self weight. `stack` is not empty.
  [[nodiscard]] std::uint32_t self_of(const std::vector<std::uint32_t>& stack,
                                      const ProfileKind& kind) const {
    return stack[depth_of_self(stack, kind)];
  }

 private:
  std::uint32_t add_frame(const Profile& profile, const std::set<std::string>& executables,
                          const Location& location, const Line& line);

  Match match_;
  std::optional<std::set<std::string>> common_builds_;  ///< In a comparison.
  std::vector<NamedFrame> frames_;
  std::map<std::pair<std::string, std::string>, std::uint32_t> indexes_;
};

/// Whether a file is one of the service's, and not the system's or the agent's.
bool is_own_module(const std::set<std::string>& executables, std::string_view path);

inline const char* code_kind_name(CodeKind kind) {
  if (kind == CodeKind::bpf) return "bpf";
  return kind == CodeKind::kernel ? "kernel" : "user";
}

/// For a table's column `in`.
inline std::string place_of(const NamedFrame& frame) {
  return frame.module + (frame.inlined ? ", inlined" : "");
}

}  // namespace sideband::tool
