#include "views/frames.hpp"

#include <algorithm>
#include <array>

#include "sideband/detail/elf/demangle.hpp"
#include "sideband/detail/elf/module.hpp"

namespace sideband::tool {
namespace {

std::string module_label(std::string_view path, CodeKind kind) {
  if (kind == CodeKind::kernel && path.starts_with("[kernel")) return "kernel";
  if (kind == CodeKind::bpf && path.ends_with(']') &&
      path.rfind(" id ") != std::string_view::npos) {
    path.remove_suffix(1);
    return concat("BPF", path.substr(path.rfind(" id ")));
  }
  return std::string{base_name(path)};
}

/// These are linked into the program itself.
bool is_of_go_or_rust(std::string_view name) {
  constexpr std::array<std::string_view, 26> kPackages{
      "bufio",   "bytes",   "compress", "context", "crypto",  "database", "encoding",
      "fmt",     "hash",    "internal", "io",      "log",     "maps",     "math",
      "net",     "os",      "reflect",  "regexp",  "runtime", "slices",   "sort",
      "strconv", "strings", "sync",     "syscall", "time"};
  if (name.starts_with("core::") || name.starts_with("alloc::")) return true;
  const std::size_t end = name.find_first_of("./");
  // A compiler's copy of a C function is named like `sort.part.0` or `hash.cold`.
  const std::string_view suffix = name.substr(name.rfind('.') + 1);
  return end != std::string_view::npos && suffix != "cold" && !parse_unsigned(suffix) &&
         std::find(kPackages.begin(), kPackages.end(), name.substr(0, end)) != kPackages.end();
}

/// Whether a function is the application's own code. An inlined function's name may lack its
/// namespace, so its source file is checked too.
bool is_own_code(const std::set<std::string>& executables, std::string_view path,
                 const std::string& name, std::string_view source) {
  if (path == kGeneratedCode) return name != kGeneratedCode;
  if (!is_own_module(executables, path)) return false;
  const std::string brief = brief_name(name);
  return !brief.starts_with("std::") && !brief.starts_with("__gnu_cxx::") && brief != "_start" &&
         !name.ends_with("@plt") && !brief.starts_with("sideband::") &&
         !source.starts_with("/usr/include/") && !is_of_go_or_rust(name);
}

}  // namespace

bool is_own_module(const std::set<std::string>& executables, std::string_view path) {
  const bool system = !path.starts_with('/') || path.starts_with("/usr/lib") ||
                      path.starts_with("/lib/") || path.starts_with("/lib64/") ||
                      base_name(path).starts_with("libsideband");
  return !system || (!path.empty() && executables.contains(std::string{path}));
}

const std::vector<std::uint32_t>& FrameStacks::of(const Sample& sample) {
  stack_.clear();
  for (const LocationId id : sample.locations) {
    for (const std::uint32_t frame : of_locations_[raw(id) - 1]) stack_.push_back(frame);
  }
  return stack_;
}

void FrameTable::compare(const MergedProfile& before, const MergedProfile& after) {
  std::set<std::string> earlier;
  for (const Mapping& mapping : before.profile.mappings)
    earlier.insert(before.profile.at(mapping.build_id));
  std::set<std::string>& common = common_builds_.emplace();
  for (const Mapping& mapping : after.profile.mappings) {
    if (earlier.contains(after.profile.at(mapping.build_id)))
      common.insert(after.profile.at(mapping.build_id));
  }
  common.erase("");
}

FrameStacks FrameTable::add(const Profile& profile, const std::set<std::string>& executables) {
  std::vector<std::vector<std::uint32_t>> of_locations;
  for (const Location& location : profile.locations) {
    std::vector<std::uint32_t>& frames = of_locations.emplace_back();
    for (const Line& line : location.lines)
      frames.push_back(add_frame(profile, executables, location, line));
  }
  return FrameStacks{std::move(of_locations)};
}

std::uint32_t FrameTable::add_frame(const Profile& profile,
                                    const std::set<std::string>& executables,
                                    const Location& location, const Line& line) {
  const std::string& path =
      profile.at(location.mapping == MappingId{} ? StringId{} : profile.at(location.mapping).file);
  const Function& function = profile.at(line.function);
  std::string name = profile.at(function.name);
  if (common_builds_ && path != kGeneratedCode) {
    const bool is_rebuilt =
        location.mapping != MappingId{} &&
        !common_builds_->contains(profile.at(profile.at(location.mapping).build_id));
    name = is_rebuilt && name.starts_with(concat(base_name(path), "+0x")) ? unknown_code_name(path)
                                                                          : source_name(name);
  }
  const CodeKind kind = code_kind(profile, location.id);
  const bool by_module = match_ == Match::same_module;
  const auto [entry, is_new] = indexes_.try_emplace({name, by_module ? path : code_kind_name(kind)},
                                                    static_cast<std::uint32_t>(frames_.size()));
  if (is_new) {
    frames_.push_back({name, by_module || kind != CodeKind::bpf ? module_label(path, kind) : "BPF",
                       kind, false,
                       kind == CodeKind::user &&
                           is_own_code(executables, path, name, profile.at(function.file))});
  }
  if (&line != &location.lines.back()) frames_[entry->second].inlined = true;
  return entry->second;
}

}  // namespace sideband::tool
