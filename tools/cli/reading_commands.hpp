#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>
#include "cli/flags.hpp"
#include "cli/selection_flags.hpp"

// The command lines of the commands that show recordings.

namespace sideband::tool {

inline CLI::Option* add_source_dirs(CLI::App& command, std::vector<std::string>& folders) {
  return add_repeatable(
      command, "--source-dir", "DIR",
      [&folders](const std::string& folder) {
        if (std::error_code problem; !std::filesystem::is_directory(folder, problem))
          throw CLI::ValidationError{concat("--source-dir ", folder, " is not a folder")};
        folders.push_back(folder);
      },
      "Where to look for source files; may be repeated");
}

inline CLI::App* add_report(CLI::App& app, ReportOptions& options) {
  CLI::App* const command = app.add_subcommand("report", "Show where the time went");
  add_paths(*command, options.paths);
  add_type(*command, options.type);
  const auto store_by = [&options](const std::string& value) {
    if (value == "label:") throw CLI::ValidationError{"--by", "label: needs a key"};
    options.by.push_back(value);
  };
  add_repeatable(*command, "--by", "{thread,program,service,pid,scope,label:KEY}", store_by,
                 "Add a table of groups; any other word is a label's key");
  add_rows(*command, options.top);
  command->add_flag("--full-names", options.full_names, "Never shorten a name");
  command->add_flag("--json", options.json, "Print all tables as JSON");
  add_selection(*command, options.selection);
  return command;
}

inline CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App* const command = app.add_subcommand("export", "Merge recordings and convert them");
  add_paths(*command, options.paths);
  command->add_option("-o,--output", options.output, "The file to write; - for standard output")
      ->type_name("FILE")
      ->required();
  command
      ->add_option("-f,--format", options.format,
                   "[html for *.html, folded for *.folded and *.txt, else pprof]")
      ->transform(
          CLI::IsMember({"pprof", "folded", "html", "llvm-sample", "bolt"}, CLI::ignore_case));
  add_type_option(
      *command, [&options](const ProfileKind& kind) { options.type = kind; },
      "Which samples [all in a page, else cpu]");
  command->add_flag("--source", options.source,
                    "Put the hottest functions' source and machine code in the page");
  add_source_dirs(*command, options.source_dirs)->needs("--source");
  command
      ->add_option("--binary", options.binary,
                   "For llvm-sample and bolt: the program to optimize [the hottest]")
      ->type_name("FILE")
      ->check(CLI::ExistingFile.description(""));
  add_selection(*command, options.selection);
  return command;
}

inline CLI::App* add_diff(CLI::App& app, DiffOptions& options) {
  CLI::App* const command = app.add_subcommand("diff", "Show what grew and what shrank");
  command->add_option("BEFORE", options.before, "A recording or folder")->type_name("")->required();
  command->add_option("AFTER", options.after, "Another; none to compare two times of the first")
      ->type_name("");
  add_time_range(*command, "--before", options.before_times, "The time to take from BEFORE");
  add_time_range(*command, "--after", options.after_times, "The time to take from AFTER");
  add_type(*command, options.type);
  command
      ->add_option("--normalize", options.normalize,
                   "Compare shares of each total, amounts per second, or amounts [share; for the "
                   "heap, none]")
      ->transform(CLI::IsMember({"share", "time", "none"}, CLI::ignore_case));
  add_rows(*command, options.top);
  command->add_flag("--full-names", options.full_names, "Never shorten a name");
  command->add_flag("--json", options.json, "Print all tables as JSON");
  command->add_option("--html", options.html, "Also write a differential flame graph")
      ->type_name("FILE");
  add_selection(*command, options.selection);
  return command;
}

inline CLI::App* add_progs(CLI::App& app, ProgsOptions& options) {
  CLI::App* const command =
      app.add_subcommand("progs", "List BPF programs, loaded now or recorded");
  command->add_option("PATH", options.paths, "Recordings or folders; none for this host now")
      ->type_name("");
  add_duration(*command, "--sample", options.sample, {},
               "Without PATH: how long to measure CPU; 0 to skip [1s]");
  command->add_flag("--json", options.json, "Print JSON, with bpftool's keys");
  add_selection(*command, options.selection, command->get_option("PATH"));
  return command;
}

inline CLI::App* add_annotate(CLI::App& app, AnnotateOptions& options) {
  CLI::App* const command = app.add_subcommand(
      "annotate", "Show the source and code of a function or BPF program, with samples");
  command->add_option("NAME", options.name, "A function, or a BPF program's name, id or tag")
      ->type_name("")
      ->required();
  add_paths(*command, options.paths);
  command->add_flag("--source", options.source, "Show source lines alone");
  command->add_flag("--xlated", options.xlated, "Show BPF instructions in place of machine code")
      ->excludes("--source");
  add_source_dirs(*command, options.source_dirs);
  add_type(*command, options.type);
  command->add_flag("--json", options.json, "Print JSON");
  add_selection(*command, options.selection);
  return command;
}

inline CLI::App* add_top(CLI::App& app, TopOptions& options) {
  CLI::App* const command =
      app.add_subcommand("top", "Watch BPF programs by CPU time, or a service's functions");
  command
      ->add_option("PATH", options.path,
                   "A folder that an agent is writing; none to sample this host")
      ->type_name("");
  add_type_option(
      *command, [&options](const ProfileKind& kind) { options.type = kind; },
      "Show the functions of these samples, and not BPF programs")
      ->needs("PATH");
  command->add_flag("--once", options.once, "Print one plain snapshot");
  add_duration(*command, "--interval", options.interval, std::chrono::milliseconds{100},
               "Time between updates [1s]");
  command->add_option("--sort", options.sort, "The order of rows [cpu]")
      ->transform(CLI::IsMember({"cpu", "runs", "name", "id"}, CLI::ignore_case));
  command->add_option("--filter", options.filter,
                      "Only programs whose id, type, name or loader contains this");
  command->add_flag("--json", options.json, "Print snapshots as JSON");
  add_selection(*command, options.selection, command->get_option("PATH"));
  return command;
}

}  // namespace sideband::tool
