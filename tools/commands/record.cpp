#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include <sys/resource.h>
#include "commands/commands.hpp"
#include "live/descendants.hpp"
#include "live/machine_checks.hpp"
#include "reading/recording_reader.hpp"
#include "reading/recordings.hpp"
#include "sideband/config.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/file.hpp"
#include "sideband/detail/os/process_view.hpp"
#include "sideband/detail/perf/event.hpp"
#include "util/child_process.hpp"
#include "util/numbers.hpp"
#include "util/stop_signals.hpp"

namespace sideband::tool {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

void prepend(const char* name, const std::string& entry) {
  const std::string old = variable(name);
  ::setenv(name, concat(entry, old.empty() ? "" : ":", old).c_str(), 1);
}

/// The library is found relative to this program, so an installation can be moved.
Result<void> set_up_preload() {
  std::error_code problem;
  const fs::path bin = fs::read_symlink("/proc/self/exe", problem).parent_path();
  fs::path library =
      (bin / SIDEBAND_BIN_TO_LIB / "libsideband-record-before-libasan.so").lexically_normal();
  if (!fs::exists(library, problem)) {
    return Error{concat("cannot find ", library.native(), "; install it beside the tool")};
  }
  if (library.native().find_first_of(":;") != std::string::npos) {
    return Error{concat("the loader cannot preload ", library.native(), ": it has a ':' or ';'")};
  }
  if (library.native().find(' ') != std::string::npos) {  // LD_PRELOAD would split it there.
    prepend("LD_LIBRARY_PATH", library.parent_path());
    library = library.filename();
  }
  prepend("LD_PRELOAD", library);
  return {};
}

Result<void> prepare_folder(const std::string& dir) {
  if (const auto made = make_folders(dir, 0750); !made) return made.error();
  if (::access(concat(dir, "/.").c_str(), W_OK) == 0) return {};
  return system_error(concat("cannot write to ", dir), errno);
}

std::vector<RecordingPath> recordings_in(const std::string& dir) {
  auto files = find_recordings({dir});
  return files ? std::move(*files) : std::vector<RecordingPath>{};
}

/// The CPU time of the processes in a recording.
Nanos cpu_time_in(const std::string& path) {
  Nanos sum{};
  auto reader = RecordingReader::open(path);
  if (!reader) return sum;
  while (const auto frame = reader->next_frame()) {
    const auto head = decode<BatchHead>(frame->content);
    if (!head || !head->extension || head->extension->kind != kMainKind) continue;
    sum += head->extension->health.process_user_cpu + head->extension->health.process_system_cpu;
  }
  return sum;
}

/// A program without an agent of its own is found only by looking, and may end before that.
void warn_of_missed_programs(Nanos recorded) {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  const Nanos charged = std::chrono::seconds{usage.ru_utime.tv_sec + usage.ru_stime.tv_sec} +
                        std::chrono::microseconds{usage.ru_utime.tv_usec + usage.ru_stime.tv_usec};
  if (charged - recorded < std::max<Nanos>(charged / 5, std::chrono::milliseconds{100})) return;
  print_message(concat("warning: ", format_time(charged - recorded), " of the command's ",
                       format_time(charged),
                       " of CPU time is not in the recording, most likely in programs that ended "
                       "before they could be profiled"));
}

/// What became of a command's descendants.
struct Aftermath {
  bool may_have_missed = false;
  std::size_t survivors = 0;
};

void describe_outcome(const std::string& dir, const std::vector<RecordingPath>& before,
                      const Aftermath& after) {
  std::set<std::string> old;
  for (const RecordingPath& file : before) old.insert(file.path);
  std::size_t added = 0;
  std::size_t earlier = 0;
  Nanos recorded{};
  for (const RecordingPath& file : recordings_in(dir)) {
    ++(old.contains(file.path) ? earlier : added);
    if (after.may_have_missed && !old.contains(file.path)) recorded += cpu_time_in(file.path);
  }
  const bool plain = dir.find_first_of(" \t\"$`\\*?;&|<>()") == std::string::npos;
  const std::string next = concat("; next: sideband report ", plain ? dir : concat("'", dir, "'"));
  if (after.survivors != 0) {
    return print_message(concat("the command has left ",
                                counted(after.survivors, "process", "processes"),
                                " running, and the recording goes on", next));
  }
  if (added == 0) {
    return print_message(
        "nothing was recorded: the program may be setuid, or have ended before its first sample, "
        "or within its first second by a signal or _exit");
  }
  if (after.may_have_missed) warn_of_missed_programs(recorded);
  print_message(
      concat("recorded ", counted(added, "file", "files"),
             earlier == 0 ? "" : concat(", beside ", std::to_string(earlier), " from earlier runs"),
             next));
}

Result<int> record_process(const Config& config, const RecordOptions& options) {
  const std::string group =
      read_field(ProcessView{static_cast<TaskId>(options.process)}.path("status"), "Tgid");
  const auto process =
      static_cast<TaskId>(parse_unsigned(group).value_or(static_cast<unsigned>(options.process)));
  const StopSignals stop;
  const auto agent = observe_process(config, process, /*skips_agents=*/false);
  if (!agent)
    return Error{concat("cannot profile process ", std::to_string(options.process), ": ",
                        agent.error().message)};
  const Instant start = now();
  if (options.duration == Nanos::max())
    print_message("recording until the process ends; Ctrl-C stops sooner");
  for (Nanos left{}; (left = options.duration - (now() - start)) > Nanos{};) {
    const auto task = ProcessView{process}.stat();
    // Its main thread may have ended before the others.
    const auto threads = ProcessView{process}.threads();
    if (!task || (task->state == 'Z' && (!threads || threads->size() <= 1)) ||
        stop.wait(std::min<Nanos>(left, std::chrono::milliseconds{50})))
      break;
  }
  return 0;
}

/// An error with a negative code stands for that exit status.
Result<int> record_command(const Config& config, const RecordOptions& options, Aftermath& after) {
  constexpr int kCannotExecute = 126;
  constexpr int kNotFound = 127;
  if (const auto ready = set_up_preload(); !ready) return ready.error();
  // The program's children may start in other folders.
  ::setenv("SIDEBAND_DIR", absolute_path(config.dir).c_str(), 1);
  if (config.probes.empty() && config.sampler != SamplerMode::timer &&
      try_event(/*with_kernel=*/false))
    ::setenv("_SIDEBAND_RECORD_USES_PERF", "1", 1);

  Config outside = config;
  outside.probes.clear();
  Descendants descendants{std::move(outside)};
  auto status = run_and_wait(
      options.command, [&](int child) { return descendants.look(static_cast<TaskId>(child)); });
  after = {descendants.has_met_outsider(), descendants.count_survivors()};
  if (status) return status;
  return Error{status.error().message,
               status.error().code == ENOENT ? -kNotFound : -kCannotExecute};
}

}  // namespace

int run_record(const RecordOptions& options) {
  if (options.command.empty() && options.process == 0)
    return raw(fail({"record needs a command after --, or -p PID"}, ExitStatus::wrong_usage));
  // The interval is short so that the recording can be followed while the program runs.
  set_variables(options.variables,
                {{"SIDEBAND_DIR", "sideband-recordings"}, {"SIDEBAND_INTERVAL", "1s"}});
  const Config config = Config::from_env();
  if (!config.error.empty()) return raw(fail({config.error}, ExitStatus::wrong_usage));
  if (config.dir.empty())
    return raw(fail({"SIDEBAND_DIR is off; name a folder with -o"}, ExitStatus::wrong_usage));
  if (options.variables.contains("SIDEBAND_PROBES") && !check_probe_syntax(config.probes))
    return raw(ExitStatus::wrong_usage);
  if (const auto ready = config.url.empty() ? Result<void>{} : check_destination(config); !ready)
    return raw(fail(ready.error()));
  if (options.process != 0 && !config.probes.empty())
    return raw(fail({"probes need an agent inside the process; unset SIDEBAND_PROBES"},
                    ExitStatus::wrong_usage));
  if (const auto ready = prepare_folder(config.dir); !ready) return raw(fail(ready.error()));

  const std::vector<RecordingPath> before = recordings_in(config.dir);
  Aftermath after;
  const auto status = options.process != 0 ? record_process(config, options)
                                           : record_command(config, options, after);
  if (!status) {
    print_message(status.error().message);
    return status.error().code < 0 ? -status.error().code : raw(ExitStatus::failed);
  }
  describe_outcome(config.dir, before, after);
  return *status;
}

}  // namespace sideband::tool
