#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/program_list.hpp"

namespace sideband::tool {

/// The programs, most costly first, then by id.
std::vector<const MergedProgram*> by_cost(const ProgramList& programs);

/// "NAME (pid N)", or as much of it as is known.
std::string process_label(const ProcessRef& process);

/// `sampled` is for how long the programs were sampled, if they were.
std::string programs_text(const ProgramList& programs, std::optional<Nanos> sampled,
                          bool whole_host = true);
std::string programs_json(const ProgramList& programs, std::optional<Nanos> sampled);

}  // namespace sideband::tool
