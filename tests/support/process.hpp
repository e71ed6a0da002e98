#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdio>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace sideband::test {

namespace fs = std::filesystem;

/// A folder that any user may write, removed with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::string path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

  /// Returns the copy's path.
  [[nodiscard]] std::string copy_in(const fs::path& file, const std::string& name = "") const;

 private:
  fs::path path_;
};

struct Launch {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment = {};  ///< Added to ours.
  bool unprivileged = false;                            ///< Root becomes `nobody`.
  std::vector<long> denied_calls = {};                  ///< They fail with EPERM.
  std::map<int, rlim_t> limits = {};
  std::string folder = {};
  bool denial_kills = false;  ///< In place of EPERM.
};

struct Outcome {
  int status = -1;  ///< As a shell gives it.
  std::string out;
  std::string err;
  long peak_kib = 0;
  double cpu_millis = 0;  ///< With that of the children that it has waited for.
};

/// A running program. It is killed if it is not finished, or if the test dies.
class Process {
 public:
  explicit Process(const Launch& launch);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Without its line break; empty at the end.
  std::string read_line();
  /// Sends a line, and returns the one that answers it.
  std::string ask(const std::string& line);
  /// What it has written to standard error so far.
  [[nodiscard]] std::string errors() const;
  /// Ends its input, and waits for it.
  Outcome finish();

 private:
  pid_t pid_ = -1;
  int input_ = -1;
  std::FILE* output_ = nullptr;
  int errors_ = -1;
};

inline Outcome run(const Launch& launch) { return Process{launch}.finish(); }

std::string read_whole(const std::string& path);
void write_whole(const std::string& path, const std::string& bytes);

}  // namespace sideband::test
