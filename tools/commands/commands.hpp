#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "console.hpp"

// Each command's options, as main.cpp reads them from the command line.

namespace sideband::tool {

struct RecordOptions {
  /// `SIDEBAND_*` variables that flags have set.
  std::map<std::string, std::string> variables;
  std::vector<std::string> command;
};

/// Returns the program's exit status as a shell would give it.
int run_record(const RecordOptions& options);

struct ReportOptions {
  std::vector<std::string> paths;
  std::optional<std::size_t> top;
  bool json = false;
};

ExitStatus run_report(const ReportOptions& options);

struct ExportOptions {
  std::vector<std::string> paths;
  std::string format;  ///< Empty to go by the output's name.
  std::string type = "cpu";
  std::string output;
};

ExitStatus run_export(const ExportOptions& options);

}  // namespace sideband::tool
