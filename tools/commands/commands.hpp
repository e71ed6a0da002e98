#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "filter/selection.hpp"
#include "model/kinds.hpp"
#include "sideband/detail/config/settings.hpp"
#include "sideband/detail/os/clock.hpp"
#include "util/console.hpp"

// Each command's options, as main.cpp reads them from the command line.

namespace sideband::tool {

/// `SIDEBAND_*` variables and their values.
using Variables = std::map<std::string, std::string>;

/// Sets the environment. Flags override it, and `defaults` fill in only what it lacks.
void set_variables(const Variables& flags, const Variables& defaults);

struct RecordOptions {
  Variables variables;
  std::vector<std::string> command;
  int process = 0;  ///< In place of a command.
  Nanos duration = Nanos::max();
};

/// Returns the program's exit status as a shell would give it.
int run_record(const RecordOptions& options);

struct ReportOptions {
  std::vector<std::string> paths;
  Selection selection;
  ProfileKind type = kCpuKind;
  std::vector<std::string> by;
  std::optional<std::size_t> top;
  bool full_names = false;
  bool json = false;
};

ExitStatus run_report(const ReportOptions& options);

struct ExportOptions {
  std::vector<std::string> paths;
  std::string format;  ///< Empty to go by the output's name.
  Selection selection;
  std::optional<ProfileKind> type;  ///< By default a page has all, and the rest CPU time.
  std::string output;
  bool source = false;
  std::vector<std::string> source_dirs;
  std::string binary;  ///< For a compiler's format.
};

ExitStatus run_export(const ExportOptions& options);

struct ImportOptions {
  std::vector<std::string> files;
  std::string dir;
  std::string service;  ///< Empty for the program's name.
  SymbolOptions symbols;
};

ExitStatus run_import(const ImportOptions& options);

struct DiffOptions {
  std::string before;
  std::string after;  ///< Empty to compare two times of `before`.
  Selection selection;
  std::optional<Selection> before_times;  ///< They replace those of `selection`.
  std::optional<Selection> after_times;
  ProfileKind type = kCpuKind;
  std::string normalize;  ///< Empty for the type's default.
  std::optional<std::size_t> top;
  std::string html;
  bool full_names = false;
  bool json = false;
};

ExitStatus run_diff(const DiffOptions& options);

struct ProgsOptions {
  std::vector<std::string> paths;  ///< None for the programs that are loaded now.
  Selection selection;
  Nanos sample = std::chrono::seconds{1};
  bool json = false;
};

ExitStatus run_progs(const ProgsOptions& options);

struct AnnotateOptions {
  std::string name;  ///< Of a BPF program or a function.
  std::vector<std::string> paths;
  Selection selection;
  ProfileKind type = kCpuKind;
  std::vector<std::string> source_dirs;
  bool source = false;
  bool xlated = false;
  bool json = false;
};

ExitStatus run_annotate(const AnnotateOptions& options);

struct TopOptions {
  std::string path;  ///< Empty to sample the host.
  Selection selection;
  std::optional<ProfileKind> type;  ///< To show functions, and not BPF programs.
  Nanos interval = std::chrono::seconds{1};
  std::string sort = "cpu";
  std::string filter;
  bool once = false;
  bool json = false;
};

ExitStatus run_top(const TopOptions& options);

ExitStatus run_host(const Variables& variables);

struct ProbeOptions {
  std::vector<std::string> definitions;  ///< None for those of the environment.
  std::string program;
  SymbolOptions symbols;
  bool json = false;
};

ExitStatus run_probe(const ProbeOptions& options);

/// Prints each syntax error with its position. False if there is any.
bool check_probe_syntax(const std::string& definitions);

struct DoctorOptions {
  bool json = false;
};

ExitStatus run_doctor(const DoctorOptions& options);

struct CollectOptions {
  std::string listen = "127.0.0.1:7460";
  std::string dir;
  std::uint64_t max_disk = std::uint64_t{10} << 30U;
  std::string token_file;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
};

ExitStatus run_collect(const CollectOptions& options);

struct ControlOptions {
  std::string address;
  std::vector<std::string> words;  ///< `health`, `flush`, or `set` and its settings.
  std::optional<std::string> duration;
  std::optional<std::string> token_file;
};
ExitStatus run_control(const ControlOptions& options);

struct UploadOptions {
  Variables variables;
  std::vector<std::string> paths;
  Selection selection;
  Nanos retry_for = std::chrono::seconds{30};
};

ExitStatus run_upload(const UploadOptions& options);

}  // namespace sideband::tool
