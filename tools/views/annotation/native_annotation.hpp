#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "symbols/module_code.hpp"
#include "views/annotation/annotation.hpp"
#include "views/annotation/source_files.hpp"
#include "views/summary.hpp"

namespace sideband::tool {

/// Where a function occurs: a location, and which of its lines, since it may be inlined there.
using FunctionSite = std::pair<LocationId, std::size_t>;

/// Calls `visit(frame, site, is_self)` for each frame of a sample, leaf first. `stack` is the
/// sample's, from `frames`.
template <class Visit>
void for_each_site(const MergedProfile& merged, const FrameTable& frames, const Sample& sample,
                   const std::vector<std::uint32_t>& stack, Visit visit) {
  const std::size_t own_depth = frames.depth_of_self(stack, merged.kind);
  std::size_t depth = 0;
  for (const LocationId id : sample.locations) {
    for (std::size_t line = 0; line < merged.profile.at(id).lines.size(); ++line, ++depth)
      visit(stack[depth], FunctionSite{id, line}, depth == own_depth);
  }
}

/// Lists the source lines and the machine code of native functions.
class NativeAnnotator {
 public:
  /// The profile outlives it.
  NativeAnnotator(const MergedProfile& merged, const std::vector<std::string>& debug_dirs,
                  const std::vector<std::string>& source_dirs)
      : merged_{&merged},
        codes_{debug_dirs},
        sources_{source_dirs, SourceFiles::Places::folders_or_recorded_path} {}

  /// It has a part for each function whose code holds one of the sites.
  Annotation annotate(const NamedFrame& function, const std::map<FunctionSite, Cost>& sites,
                      CodeListing code);

 private:
  using Sites = std::vector<std::pair<FunctionSite, Cost>>;

  void add_lines(AnnotatedFunction& part, const Sites& sites);
  void add_code(AnnotatedFunction& part, const Sites& sites, ModuleCode& code, std::uint64_t start);
  void add_lines_between(AnnotatedFunction& part);
  std::string text_at(const std::string& file, std::uint32_t line);
  void add_warnings(const AnnotatedFunction& part, const ModuleCode* code,
                    std::set<std::string>& warnings);

  const MergedProfile* merged_;
  ModuleCodes codes_;
  SourceFiles sources_;
};

}  // namespace sideband::tool
