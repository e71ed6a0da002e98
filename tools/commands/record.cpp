#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include "commands/commands.hpp"
#include "live/machine_checks.hpp"
#include "reading/recordings.hpp"
#include "sideband/config.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/file.hpp"
#include "util/child_process.hpp"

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
  fs::path library = (bin / SIDEBAND_BIN_TO_LIB / "libsideband-preload.so").lexically_normal();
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

void describe_outcome(const std::string& dir, const std::vector<RecordingPath>& before) {
  std::set<std::string> old;
  for (const RecordingPath& file : before) old.insert(file.path);
  std::size_t added = 0;
  std::size_t earlier = 0;
  for (const RecordingPath& file : recordings_in(dir))
    ++(old.contains(file.path) ? earlier : added);
  if (added == 0) {
    return print_message(
        "nothing was recorded: the program may be static or setuid, or have ended before its first "
        "sample, or within its first second by a signal or _exit");
  }
  const bool plain = dir.find_first_of(" \t\"$`\\*?;&|<>()") == std::string::npos;
  print_message(
      concat("recorded ", counted(added, "file", "files"),
             earlier == 0 ? "" : concat(", beside ", std::to_string(earlier), " from earlier runs"),
             "; next: sideband report ", plain ? dir : concat("'", dir, "'")));
}

}  // namespace

int run_record(const RecordOptions& options) {
  constexpr int kCannotExecute = 126;
  constexpr int kNotFound = 127;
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
  if (const auto ready = set_up_preload(); !ready) return raw(fail(ready.error()));
  if (const auto ready = prepare_folder(config.dir); !ready) return raw(fail(ready.error()));
  // The program's children may start in other folders.
  ::setenv("SIDEBAND_DIR", absolute_path(config.dir).c_str(), 1);

  const std::vector<RecordingPath> before = recordings_in(config.dir);
  const auto status = run_and_wait(options.command);
  if (!status) {
    print_message(status.error().message);
    return status.error().code == ENOENT ? kNotFound : kCannotExecute;
  }
  describe_outcome(config.dir, before);
  return *status;
}

}  // namespace sideband::tool
