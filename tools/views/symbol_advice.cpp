#include "views/symbol_advice.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "model/samples.hpp"
#include "sideband/detail/elf/module.hpp"
#include "util/numbers.hpp"

namespace sideband::tool {

namespace {

/// The Debian package that has the file on this machine; empty if there is none.
std::string package_of(const std::string& path) {
  const std::string folder = "/var/lib/dpkg/info";
  const auto names = list_folder(folder);
  if (!names || !path.starts_with("/usr/")) return {};
  // A package may list it under /lib or /bin, which are links into /usr.
  const std::string line = concat("\n", path, "\n");
  const std::string short_line = concat("\n", path.substr(4), "\n");
  for (const std::string& name : *names) {
    const std::string files = name.ends_with(".list") ? read_file(concat(folder, "/", name)) : "";
    if (files.find(line) != std::string::npos || files.find(short_line) != std::string::npos)
      return name.substr(0, std::min(name.find(':'), name.rfind('.')));
  }
  return {};
}

std::string how_to_name(const std::string& path) {
  if (path == kGeneratedCode)
    return "generated code without names; have its runtime write a perf map or a jitdump, as node "
           "--perf-basic-prof does";
  const std::string package = package_of(path);
  const bool has_dbg = package == "libc6" || package.starts_with("python3.");
  const std::string debug_package =
      has_dbg ? concat(package.substr(0, package.find("-minimal")), "-dbg")
              : concat(package, "-dbgsym");
  return concat(
      "code of ", base_name(path), " that has no symbols; ",
      package.empty() ? "" : concat("install the package ", debug_package, ", or "),
      "pass its debug file with --debug-dir, or set DEBUGINFOD_URLS to a server that has it");
}

}  // namespace

std::vector<std::string> symbol_advice(const Profile& profile) {
  constexpr double kNotablePercent = 10;
  Amount total;
  std::map<std::string, Amount> unnamed;
  for (const Sample& sample : profile.samples) {
    total += amount_of(sample);
    const auto leaf =
        std::find_if(sample.locations.begin(), sample.locations.end(),
                     [&](LocationId id) { return code_kind(profile, id) == CodeKind::user; });
    if (leaf == sample.locations.end() || profile.at(*leaf).mapping == MappingId{}) continue;
    const std::string& path = profile.at(profile.at(profile.at(*leaf).mapping).file);
    const std::string& name = profile.name(*leaf);
    if (path.starts_with('[')
            ? name == kGeneratedCode
            : name == unknown_code_name(path) || name.starts_with(concat(base_name(path), "+0x")))
      unnamed[path] += amount_of(sample);
  }
  std::vector<std::string> found;
  for (const auto& [path, amount] : unnamed) {
    const double share = percent(amount.weight, total.weight);
    if (share >= kNotablePercent)
      found.push_back(concat(format_percent(share), " of the samples are in ", how_to_name(path)));
  }
  return found;
}

}  // namespace sideband::tool
