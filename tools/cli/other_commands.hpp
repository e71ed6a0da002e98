#pragma once

#include <CLI/CLI.hpp>

#include <string>

#include "cli/flags.hpp"
#include "cli/selection_flags.hpp"

// The command lines of the commands that record, send and check. reading_commands.hpp has the rest.

namespace sideband::tool {

inline CLI::App* add_record(CLI::App& app, RecordOptions& options) {
  CLI::App* const command = app.add_subcommand("record", "Profile a program, or a running process");
  Variables& set = options.variables;
  add_setting(*command, set, "-o,--output", "DIR", "SIDEBAND_DIR",
              "Where recordings go [sideband-recordings]");
  add_setting(*command, set, "--hz", "N", "SIDEBAND_HZ", "Samples per CPU second [99]");
  add_setting(*command, set, "--interval", "TIME", "SIDEBAND_INTERVAL", "Length of a batch [1s]");
  add_setting(*command, set, "--service", "NAME", "SIDEBAND_SERVICE",
              "The service's name [the program's]");
  add_setting(*command, set, "--bpf", "MODE", "SIDEBAND_BPF", "auto, host, self or off [auto]");
  command
      ->add_flag_callback(
          "--no-bpf", [&set] { set["SIDEBAND_BPF"] = "off"; }, "Track no BPF programs")
      ->excludes("--bpf");
  command->add_flag_callback(
      "--off-cpu", [&set] { set["SIDEBAND_OFF_CPU"] = "on"; }, "Also record where threads wait");
  command->add_flag_callback(
      "--heap", [&set] { set["SIDEBAND_HEAP"] = "on"; },
      "Also record allocations and the live heap");
  command->add_flag_callback(
      "--locks", [&set] { set["SIDEBAND_LOCKS"] = "on"; },
      "Also record who waits for locks, and who holds them");
  command->add_flag_callback(
      "--lines", [&set] { set["SIDEBAND_SYMBOLS"] = "lines"; },
      "Also record source lines and inlined frames");
  add_repeatable(
      *command, "--probe", "DEFINITION",
      [&set](const std::string& value) { set["SIDEBAND_PROBES"] += value + "\n"; },
      "Record each call, as in name=function argument...");
  CLI::Option* const process =
      command
          ->add_option("-p,--pid", options.process,
                       "Profile this process and its children from outside")
          ->type_name("PID")
          ->check(CLI::PositiveNumber.description(""))
          ->excludes("--probe", "--heap", "--locks");
  add_duration(*command, "--duration", options.duration, std::chrono::milliseconds{10},
               "With -p: for how long [until it ends, or Ctrl-C]");
  command->get_option("--duration")->needs(process);
  command->add_option("COMMAND", options.command, "The program and its arguments, after --")
      ->type_name("")
      ->excludes(process);
  command->positionals_at_end();
  command->footer("SIDEBAND_* variables apply too. The exit status is the program's.");
  return command;
}

inline CLI::App* add_host(CLI::App& app, Variables& set) {
  CLI::App* const command =
      app.add_subcommand("host", "Profile the host's BPF programs, and fill the shared cache");
  add_setting(*command, set, "-o,--output", "DIR", "SIDEBAND_DIR",
              "Where recordings go [/var/lib/sideband]");
  add_setting(*command, set, "--cache-dir", "DIR", "SIDEBAND_CACHE_DIR",
              "The shared cache [/run/sideband]");
  command->footer("SIDEBAND_* variables apply too. It runs until SIGTERM or SIGINT.");
  return command;
}

inline CLI::App* add_collect(CLI::App& app, CollectOptions& options) {
  CLI::App* const command =
      app.add_subcommand("collect", "Receive batches and store them as recordings");
  const auto add_path = [&](const char* flags, const char* type, std::string& path,
                            const char* help) {
    // An unset shell variable must not switch a safeguard off.
    const auto not_empty = [](const std::string& value) {
      return value.empty() ? "it is empty" : "";
    };
    return command->add_option(flags, path, help)->type_name(type)->check(not_empty);
  };
  add_path("-o,--output", "DIR", options.dir, "Where recordings go")->required();
  add_path("--listen", "ADDRESS:PORT", options.listen, "[127.0.0.1:7460]");
  const auto store_cap = [&options](const std::string& value) {
    options.max_disk = parse_size(unquote(value)).value_or(0);
    if (options.max_disk < 65536)
      throw CLI::ValidationError{"--max-disk", concat(value, " is not a size of 64KiB or more")};
  };
  command
      ->add_option_function<std::string>("--max-disk", store_cap,
                                         "The oldest files go past it [10GiB]")
      ->type_name("SIZE");
  add_path("--token-file", "FILE", options.token_file, "Require the bearer token in this file");
  CLI::Option* const certificate =
      add_path("--tls-cert", "FILE", options.tls_cert, "Serve https with this certificate");
  add_path("--tls-key", "FILE", options.tls_key, "Its key")->needs(certificate);
  add_path("--tls-client-ca", "FILE", options.tls_client_ca,
           "Require client certificates from these CAs")
      ->needs(certificate);
  command->footer(
      "It runs until SIGTERM or SIGINT. GET /health, /metrics and /agents tell how it is doing.");
  return command;
}

inline CLI::App* add_control(CLI::App& app, ControlOptions& options) {
  CLI::App* const command =
      app.add_subcommand("control", "Ask a running agent, or change its settings");
  command->add_option("ADDRESS", options.address, "The service's SIDEBAND_LISTEN")
      ->type_name("")
      ->required();
  command
      ->add_option("ACTION", options.words,
                   "health, flush, or set with any of hz=N, off_cpu=on, heap=on, locks=on [health]")
      ->type_name("");
  command
      ->add_option_function<std::string>(
          "--for", [&options](const std::string& value) { options.duration = value; },
          "With set: undo it after this time [never]")
      ->type_name("TIME");
  command
      ->add_option_function<std::string>(
          "--token-file", [&options](const std::string& value) { options.token_file = value; },
          "Send this token [SIDEBAND_LISTEN_TOKEN]")
      ->type_name("FILE");
  command->footer(
      "For example: sideband control unix:/run/shop/sideband set hz=499 heap=on --for 5m");
  return command;
}

inline CLI::App* add_import(CLI::App& app, ImportOptions& options) {
  CLI::App* const command =
      app.add_subcommand("import", "Make recordings of perf.data, pprof and gperftools files");
  command->add_option("FILE", options.files, "The files; - for standard input")
      ->type_name("")
      ->required();
  command->add_option("-o,--output", options.dir, "The folder for the recordings")
      ->type_name("DIR")
      ->required();
  command->add_option("--service", options.service, "The service's name [the program's]")
      ->type_name("NAME");
  add_debug_files(*command, options.symbols);
  command->add_flag("--lines", options.symbols.lines,
                    "Store lines and inlined frames wherever debug info is found");
  command->footer("For example: sideband import -o profiles perf.data");
  return command;
}

inline CLI::App* add_upload(CLI::App& app, UploadOptions& options) {
  CLI::App* const command = app.add_subcommand("upload", "Send recordings to a collector");
  add_paths(*command, options.paths);
  add_setting(*command, options.variables, "--url", "URL", "SIDEBAND_URL",
              "The collector's base URL");
  add_setting(*command, options.variables, "--protocol", "NAME", "SIDEBAND_PROTOCOL",
              "sideband, pyroscope or otlp [sideband]");
  add_duration(*command, "--retry-for", options.retry_for, {}, "How long an outage may last [30s]");
  add_selection(*command, options.selection);
  command->footer("SIDEBAND_HEADERS, SIDEBAND_TLS_* and the proxy variables apply too.");
  return command;
}

inline CLI::App* add_doctor(CLI::App& app, DoctorOptions& options) {
  CLI::App* const command =
      app.add_subcommand("doctor", "Try what this machine and these privileges allow");
  command->add_flag("--json", options.json, "Print JSON");
  command->footer("Run it as the service runs: same user, container and SIDEBAND_* variables.");
  return command;
}

inline CLI::App* add_probe(CLI::App& app, ProbeOptions& options) {
  CLI::App* const command =
      app.add_subcommand("probe", "Show what probes would attach to, without attaching");
  command
      ->add_option("DEFINITION", options.definitions,
                   "[option=value;]...name=point [argument ...], or @FILE [SIDEBAND_PROBES]")
      ->type_name("");
  command->add_option("-x,--exec", options.program, "The service's executable")->type_name("FILE");
  add_debug_files(*command, options.symbols);
  command->add_flag("--json", options.json, "Print JSON");
  command->footer("For example: sideband probe -x ./shop 'charge=store::charge_* flags order->id'");
  return command;
}

inline CLI::App* add_completion(CLI::App& app, std::string& shell) {
  CLI::App* const command = app.add_subcommand("completion", "Print a shell's completion script");
  command->add_option("SHELL", shell, "Which shell")
      ->transform(CLI::IsMember({"bash", "zsh"}, CLI::ignore_case))
      ->required();
  return command;
}

}  // namespace sideband::tool
