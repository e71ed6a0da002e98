#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "cli/describe.hpp"
#include "cli/other_commands.hpp"
#include "cli/reading_commands.hpp"
#include "commands/commands.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/time_namespace.hpp"
#include "sideband/detail/os/version.hpp"
#include "util/output_file.hpp"

namespace sideband::tool {
namespace {

int print(const std::string& text) {
  const auto written = write_standard_output(text);
  return raw(written ? ExitStatus::done : fail(written.error()));
}

/// The arguments in reverse order, as CLI11 takes them. `help COMMAND` becomes `COMMAND --help`.
std::vector<std::string> words_for_parser(int count, char** arguments) {
  std::vector<std::string> words{arguments + std::min(count, 1), arguments + count};
  std::reverse(words.begin(), words.end());
  if (!words.empty() && words.back() == "help") {
    words.pop_back();
    words.insert(words.begin(), "--help");
  }
  return words;
}

int run(int count, char** arguments) {
  CLI::App app{"Sideband profiles Linux services and the host's BPF programs.", "sideband"};
  app.set_version_flag("--version", concat("sideband ", kVersion));
  app.require_subcommand(0, 1);
  RecordOptions record;
  ReportOptions report;
  ExportOptions exported;
  ImportOptions imported;
  DiffOptions diff;
  ProgsOptions progs;
  AnnotateOptions annotate;
  TopOptions top;
  Variables host;
  CollectOptions collect;
  ControlOptions control;
  UploadOptions upload;
  ProbeOptions probe;
  DoctorOptions doctor;
  std::string shell;
  std::map<const CLI::App*, std::function<int()>> actions;
  actions[add_record(app, record)] = [&] { return run_record(record); };
  actions[add_report(app, report)] = [&] { return raw(run_report(report)); };
  actions[add_export(app, exported)] = [&] { return raw(run_export(exported)); };
  actions[add_import(app, imported)] = [&] { return raw(run_import(imported)); };
  actions[add_diff(app, diff)] = [&] { return raw(run_diff(diff)); };
  actions[add_progs(app, progs)] = [&] { return raw(run_progs(progs)); };
  actions[add_annotate(app, annotate)] = [&] { return raw(run_annotate(annotate)); };
  actions[add_top(app, top)] = [&] { return raw(run_top(top)); };
  actions[add_host(app, host)] = [&] { return raw(run_host(host)); };
  actions[add_collect(app, collect)] = [&] { return raw(run_collect(collect)); };
  actions[add_control(app, control)] = [&] { return raw(run_control(control)); };
  actions[add_upload(app, upload)] = [&] { return raw(run_upload(upload)); };
  actions[add_probe(app, probe)] = [&] { return raw(run_probe(probe)); };
  actions[add_doctor(app, doctor)] = [&] { return raw(run_doctor(doctor)); };
  actions[add_completion(app, shell)] = [&] {
    return print((shell == "zsh" ? zsh_completion : bash_completion)(describe_usage(app)));
  };
  actions[app.add_subcommand("manual", "Print the manual page, as roff")] = [&] {
    return print(manual_page(describe_usage(app)));
  };
  try {
    app.parse(words_for_parser(count, arguments));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::string chosen =
        app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name();
    const std::string cause =
        dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr
            ? explain_unknown(describe_usage(app), chosen, app.remaining(true))
            : error.what();
    print_message(concat(cause, cause.ends_with('?') ? " See" : "; see", " sideband ", chosen,
                         chosen.empty() ? "" : " ", "--help"));
    return raw(ExitStatus::wrong_usage);
  }
  if (app.get_subcommands().empty()) {
    static_cast<void>(std::fputs(app.help().c_str(), stderr));
    return raw(ExitStatus::wrong_usage);
  }
  return actions.at(app.get_subcommands().front())();
}

/// For an exception that nothing else has caught. It is also the handler for `std::terminate`,
/// since destructors that allocate throw when memory has run out.
[[noreturn]] void give_up() noexcept {
  remove_unfinished_output();
  try {
    if (const std::exception_ptr failure = std::current_exception())
      std::rethrow_exception(failure);
    std::abort();
  } catch (const std::bad_alloc&) {
    static_cast<void>(std::fputs(
        "sideband: out of memory; --from and --to select less of a recording\n", stderr));
  } catch (const std::exception& failure) {
    print_message(failure.what());
  }
  std::_Exit(raw(ExitStatus::failed));
}

}  // namespace
}  // namespace sideband::tool

int main(int count, char** arguments) {
  std::set_terminate(&sideband::tool::give_up);
  try {
    sideband::detail::read_time_namespace_offsets();
    return sideband::tool::run(count, arguments);
  } catch (const std::exception&) {
    sideband::tool::give_up();
  }
}
