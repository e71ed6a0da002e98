#include "import/perf_tasks.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/output/identity.hpp"

namespace sideband::tool {

namespace {

/// The sample's registers that the unwinder needs, if it has them all.
std::optional<Registers> registers_of(const perf_event_attr& attr, Bytes values) {
  if (values.empty() ||
      (attr.sample_regs_user & arch::kPerfRegisterMask) != arch::kPerfRegisterMask)
    return std::nullopt;
  std::array<std::uint64_t, arch::kRegisterCount> wanted{};
  ByteReader reader{values};
  for (std::size_t bit = 0, count = 0; count < wanted.size(); ++bit) {
    if ((attr.sample_regs_user >> bit & 1U) == 0) continue;
    const auto value = reader.read<std::uint64_t>();
    if ((arch::kPerfRegisterMask >> bit & 1U) != 0) wanted.at(count++) = value;
  }
  return Registers::from_sample(bytes_of(wanted));
}

}  // namespace

PerfTasks::PerfTasks(const PerfSurvey& survey, RecordedModules& modules)
    : survey_{&survey},
      modules_{&modules},
      can_unwind_{survey.host.machine == read_host_info().machine},
      registry_{std::make_shared<ModuleRegistry>(
          [this](const MemoryArea& /*area*/) { return next_module_; })} {}

PerfTasks::Process& PerfTasks::process(TaskId id) {
  const auto known = processes_.find(id);
  if (known != processes_.end()) return known->second;
  return processes_.emplace(id, Process{{registry_, ProcessView{}, {}, Instant{}}}).first->second;
}

JitCode& PerfTasks::jit_of(TaskId id) {
  std::shared_ptr<JitCode>& jit = process(id).jit;
  // To a module, process 0 means that it is a file.
  if (!jit)
    jit =
        std::make_shared<JitCode>(std::max(id, TaskId{1}), /*confirmed=*/false, nullptr, Instant{});
  return *jit;
}

void PerfTasks::map(const PerfMapping& mapping, Nanos time) {
  Process& owner = process(mapping.process);
  MemoryArea area = mapping.area;
  const bool is_vdso = area.path == "[vdso]";
  const bool is_file = area.path.starts_with('/') && !area.path.starts_with("//anon") &&
                       !area.path.starts_with("/anon_hugepage");
  if (is_file || is_vdso) {
    RecordedFile file{area.path, mapping.build_id};
    if (const auto listed = survey_->build_ids.find(area.path);
        file.build_id.empty() && listed != survey_->build_ids.end())
      file.build_id = listed->second;
    if (file.build_id.empty() && survey_->is_from_here) {
      file.inode = is_vdso && survey_->is_from_this_boot ? 1 : area.inode;
      file.generation = mapping.generation;
    }
    const bool is_main =
        is_file && !std::exchange(owner.has_program, true) && mapping.process == survey_->process;
    if (is_main) executable_ = area.path;
    next_module_ = modules_->open(file, time, is_main);
  }
  area.inode = is_file ? 1 : 0;
  owner.space.map(area, Instant{});
}

void PerfTasks::rename(const CommRecord& comm, bool is_exec) {
  names_[comm.thread] = comm.name.substr(0, 16);
  if (!is_exec) return;
  Process& replaced = process(comm.process);
  replaced = {{registry_, ProcessView{}, {}, Instant{}}, replaced.started};
}

void PerfTasks::fork(const TaskRecord& task, bool copies_mappings, Nanos time) {
  names_[task.thread] = std::string{names_[task.parent_thread]};
  if (task.process == task.parent_process || !copies_mappings) return;
  processes_.insert_or_assign(task.process,
                              Process{process(task.parent_process).space, time, true});
}

std::string_view PerfTasks::name_of(const PerfSample& sample) const {
  if (sample.thread == TaskId{}) return "swapper";
  for (const TaskId id : {sample.thread, sample.process}) {
    if (const auto known = names_.find(id); known != names_.end() && !known->second.empty())
      return known->second;
  }
  return "[unknown]";
}

/// Returns whether it ends at a root. Past code without frame pointers, a chain is garbage.
bool PerfTasks::follow_chain(TaskId id, std::span<const std::uint64_t> chain) {
  AddressSpace& space = process(id).space;
  for (const std::uint64_t& address : chain) {
    const std::uint64_t call_offset = &address == chain.data() ? 0 : 1;
    CodeAddress code = space.find(address - call_offset, Instant{});
    if (code.module == nullptr && space.is_generated(code.address, Instant{}))
      code = jit_of(id).find(code.address, Instant{});
    if (code.module == nullptr && !stack_.empty()) break;
    stack_.push_back(code);
  }
  if (!can_unwind_ || stack_.empty() || stack_.back().module == nullptr ||
      !stack_.back().module->image)
    return false;
  rules_.trim();
  const bool is_leaf = stack_.size() == 1;
  const Rule::Kind last =
      rules_.find(*stack_.back().module, {stack_.back().address + (is_leaf ? 0 : 1), is_leaf}).kind;
  return last == Rule::Kind::outermost || ends_at_start_of_thread();
}

/// The C library has no frame pointers, so a chain goes no further than its first function there.
bool PerfTasks::ends_at_start_of_thread() {
  if (stack_.size() < 2 || base_name(stack_.back().module->path) != "libc.so.6") return false;
  const auto name_of_code = [&](const CodeAddress& code) -> std::string_view {
    if (code.module == nullptr || !code.module->image) return {};
    return symbols_.try_emplace(code.module, *code.module, code.module->debug_dirs)
        .first->second.name_at(code.address)
        .name;
  };
  return name_of_code(stack_.back()) == "start_thread" || name_of_code(stack_.end()[-2]) == "main";
}

std::string_view PerfTasks::read_stack(const perf_event_attr& attr, const PerfSample& sample,
                                       std::span<const std::uint64_t> chain,
                                       std::vector<Frame>& frames) {
  stack_.clear();
  std::string_view cut;
  const bool has_chain = (attr.sample_type & PERF_SAMPLE_CALLCHAIN) != 0;
  if (const auto registers = can_unwind_ && !sample.stack.empty()
                                 ? registers_of(attr, sample.registers)
                                 : std::nullopt) {
    const auto outcome =
        unwinder_.unwind({*registers, sample.stack, sample.stack_filled_copy, Instant{}},
                         process(sample.process).space, stack_,
                         [&]() -> JitCode& { return jit_of(sample.process); });
    if (outcome) cut = *outcome == Cut::stack_size ? "perf_stack_size" : reason(*outcome);
  } else if (!has_chain) {
    follow_chain(sample.process, chain);
    cut = "no_call_graph";
  } else if (!chain.empty() && !follow_chain(sample.process, chain)) {
    cut = attr.exclude_callchain_user != 0 ? reason(Cut::stack_unreadable) : "frame_pointers";
  }
  for (const CodeAddress& code : stack_) frames.push_back(Frame::native(code.module, code.address));
  return cut;
}

std::string PerfTasks::generated_name(TaskId process_id, std::uint64_t address) {
  const auto [entry, is_new] = perf_maps_.try_emplace(process_id);
  if (is_new && survey_->is_from_this_boot) {
    auto file = open_regular_file(concat("/tmp/perf-", std::to_string(raw(process_id)), ".map"),
                                  O_NOFOLLOW);
    // An earlier process may have had the same id. The times of the recording are rough.
    const WallTime earliest{std::max(process(process_id).started, survey_->host.boot_time) -
                            std::chrono::minutes{1}};
    struct stat status {};
    if (file && ::fstat(file->get(), &status) == 0 &&
        WallTime{to_nanos(status.st_mtim)} >= earliest) {
      entry->second = std::make_unique<PerfMap>(std::move(*file));
      for (bool has_more = true; has_more;)
        has_more = entry->second->read_on([](const CodeEntry& /*function*/) {});
    }
  }
  const CodeEntry* const function =
      entry->second ? entry->second->index().find(address, Instant::max()) : nullptr;
  return function != nullptr ? entry->second->name(*function) : "";
}

}  // namespace sideband::tool
