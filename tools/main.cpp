#include <CLI/CLI.hpp>
#include <exception>
#include <string>

#include "commands/commands.hpp"
#include "sideband/os/bytes.hpp"
#include "sideband/os/version.hpp"

namespace sideband::tool {
namespace {

void add_paths(CLI::App& command, std::vector<std::string>& paths) {
  command.add_option("PATH", paths, "Recordings, or folders to search for them")
      ->type_name("")
      ->required();
}

CLI::App* add_record(CLI::App& app, RecordOptions& options) {
  CLI::App* const command = app.add_subcommand("record", "Run a program under the agent");
  const auto add_setting = [&](const char* flags, const char* type, const std::string& variable,
                               const char* help) {
    const auto store = [&options, variable](const std::string& value) {
      options.variables[variable] = value;
    };
    command->add_option_function<std::string>(flags, store, help)->type_name(type);
  };
  add_setting("-o,--output", "DIR", "SIDEBAND_DIR", "Where recordings go [sideband-recordings]");
  add_setting("--hz", "N", "SIDEBAND_HZ", "Samples per CPU second [99]");
  add_setting("--interval", "TIME", "SIDEBAND_INTERVAL", "Length of a batch [1s]");
  add_setting("--bpf", "MODE", "SIDEBAND_BPF", "auto, host, self or off [auto]");
  add_setting("--service", "NAME", "SIDEBAND_SERVICE", "The service's name [the program's]");
  command->add_option("COMMAND", options.command, "The program and its arguments, after --")
      ->type_name("")
      ->required();
  command->positionals_at_end();
  command->footer("SIDEBAND_* variables apply too. The exit status is the program's.");
  return command;
}

CLI::App* add_report(CLI::App& app, ReportOptions& options) {
  CLI::App* const command = app.add_subcommand("report", "Show where the time went");
  add_paths(*command, options.paths);
  const auto store_top = [&options](const std::string& value) {
    options.top = parse_unsigned(value);
    if (!options.top) throw CLI::ValidationError{"--top", concat(value, " is not a whole number")};
  };
  command->add_option_function<std::string>("-n,--top", store_top, "Rows in each table; 0 for all")
      ->type_name("N");
  command->add_flag("--json", options.json, "Print all tables as JSON");
  return command;
}

void add_export(CLI::App& app, ExportOptions& options) {
  CLI::App* const command = app.add_subcommand("export", "Merge recordings and convert them");
  add_paths(*command, options.paths);
  command->add_option("-o,--output", options.output, "The file to write; - for standard output")
      ->type_name("FILE")
      ->required();
  command->add_option("-f,--format", options.format, "[folded for *.folded and *.txt, else pprof]")
      ->transform(CLI::IsMember({"pprof", "folded"}, CLI::ignore_case));
  command->add_option("--type", options.type, "Which samples [cpu]")
      ->transform(CLI::IsMember({"cpu", "off_cpu", "probe"}, CLI::ignore_case));
}

int run(int count, char** arguments) {
  CLI::App app{"Sideband profiles Linux services and the host's BPF programs.", "sideband"};
  app.set_version_flag("--version", concat("sideband ", kVersion));
  app.require_subcommand(0, 1);
  RecordOptions record_options;
  ReportOptions report_options;
  ExportOptions export_options;
  const CLI::App* const record = add_record(app, record_options);
  const CLI::App* const report = add_report(app, report_options);
  add_export(app, export_options);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto chosen = app.get_subcommands();
    say(concat(error.what(), "; see sideband ", chosen.empty() ? "" : chosen[0]->get_name() + " ",
               "--help"));
    return raw(ExitStatus::wrong_usage);
  }
  if (app.get_subcommands().empty()) {
    static_cast<void>(std::fputs(app.help().c_str(), stderr));
    return raw(ExitStatus::wrong_usage);
  }
  if (record->parsed()) return run_record(record_options);
  return raw(report->parsed() ? run_report(report_options) : run_export(export_options));
}

}  // namespace
}  // namespace sideband::tool

int main(int count, char** arguments) {
  try {
    return sideband::tool::run(count, arguments);
  } catch (const std::exception& failure) {
    sideband::tool::say(failure.what());
    return 1;
  }
}
