#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/perf_sample.hpp"
#include "import/perf_survey.hpp"
#include "import/recorded_modules.hpp"
#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/jit/perf_map.hpp"
#include "sideband/detail/symbols/frame.hpp"
#include "sideband/detail/symbols/module_symbols.hpp"
#include "sideband/detail/unwind/unwinder.hpp"

namespace sideband::tool {

/// The processes of a perf.data file at each moment of it, and the user side of their stacks.
class PerfTasks {
 public:
  PerfTasks(const PerfSurvey& survey, RecordedModules& modules);
  PerfTasks(const PerfTasks&) = delete;
  PerfTasks& operator=(const PerfTasks&) = delete;

  // Records come in the order of time, which counts from 1970.
  void map(const PerfMapping& mapping, Nanos time);
  void rename(const CommRecord& comm, bool is_exec);
  void fork(const TaskRecord& task, bool copies_mappings, Nanos time);

  [[nodiscard]] std::string_view name_of(const PerfSample& sample) const;

  /// The program of the survey's process.
  [[nodiscard]] const std::string& executable() const noexcept { return executable_; }

  /// Appends the frames, leaf first. `chain` has the user's addresses of the sample's. Returns why
  /// the stack was cut, or nothing.
  std::string_view read_stack(const perf_event_attr& attr, const PerfSample& sample,
                              std::span<const std::uint64_t> chain, std::vector<Frame>& frames);

  /// From the process's perf map, if that is still here; otherwise empty.
  std::string generated_name(TaskId process, std::uint64_t address);

 private:
  struct Process {
    AddressSpace space;
    Nanos started{};
    bool has_program = false;
    std::shared_ptr<JitCode> jit = {};
  };

  Process& process(TaskId id);
  JitCode& jit_of(TaskId id);
  bool follow_chain(TaskId id, std::span<const std::uint64_t> chain);
  bool ends_at_start_of_thread();

  const PerfSurvey* survey_;
  RecordedModules* modules_;
  bool can_unwind_;
  std::shared_ptr<const Module> next_module_;  ///< The file behind the area that is being mapped.
  std::shared_ptr<ModuleRegistry> registry_;
  std::unordered_map<TaskId, Process> processes_;
  std::unordered_map<TaskId, std::string> names_;  ///< By thread.
  std::map<TaskId, std::unique_ptr<CodeFile>> perf_maps_;
  std::string executable_;
  Unwinder unwinder_;
  RuleCache rules_;
  std::map<const Module*, ModuleSymbols> symbols_;
  std::vector<CodeAddress> stack_;
};

}  // namespace sideband::tool
