#include "live/descendants.hpp"

#include <elf.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/elf/image.hpp"
#include "sideband/detail/os/process_view.hpp"

namespace sideband::tool {

namespace {

constexpr std::size_t kMaxAgents = 16;
/// By then the loader has run the stub, and an agent that the program brings has started.
constexpr Nanos kStartTime = std::chrono::milliseconds{50};

constexpr const char* kMarkVariable = "_SIDEBAND_RECORDER";

bool has_agent(const ProcessView& process) {
  const auto threads = process.threads();
  return threads && std::any_of(threads->begin(), threads->end(), [](const ListedThread& thread) {
           return owner_of(thread) == Owner::agent;
         });
}

enum class Stub : std::uint8_t { absent, loaded, declined };

Stub find_stub(const ProcessView& process) {
  Stub found = Stub::absent;
  const std::string maps = read_file(process.path("maps"));
  for (const std::string_view line : split(maps, '\n')) {
    if (!line.ends_with("/libsideband-record.so")) continue;
    if (line.find(" -w-p ") != std::string_view::npos) return Stub::declined;
    found = Stub::loaded;
  }
  return found;
}

}  // namespace

Result<RunningAgent::Handle> observe_process(Config config, TaskId process, bool skips_agents) {
  const ProcessView view{process};
  if (view.path("").empty())
    return Error{"/proc shows another pid namespace than this one; mount its own", ENOENT};
  const auto maps = open_for_reading(view.path("maps"));
  if (!maps && maps.error().code == ENOENT) return Error{"there is no such process", ESRCH};
  if (!maps) {
    return Error{
        "it is another user's, or has changed its privileges; run as root, or grant CAP_SYS_PTRACE "
        "and CAP_PERFMON",
        EACCES};
  }
  if (read_at(maps->get(), 0, 1).empty())
    return Error{"it has ended, or is a thread of the kernel's", ESRCH};
  if (config.service.empty())
    config.service = base_name(without_deleted_mark(read_link(view.path("exe")))).substr(0, 256);
  return observe(config, static_cast<int>(process), skips_agents);
}

Descendants::Descendants(Config config) : config_{std::move(config)} {
  ::setenv(kMarkVariable, std::to_string(::getpid()).c_str(), 1);
}

Nanos Descendants::look(TaskId command) {
  if (listed_.empty()) processes_.try_emplace(command);
  find_new();
  for (auto& [id, process] : processes_) look_at(id, process);
  return std::clamp<Nanos>(now() - started_, std::chrono::milliseconds{2}, kStartTime);
}

std::size_t Descendants::count_survivors() {
  std::size_t count = 0;
  // A daemon may fork again and end between the listing and the counting.
  for (int round = 0; round < 3 && count == 0; ++round) {
    find_new();
    for (const auto& [id, process] : processes_)
      count += find_stub(ProcessView{id}) == Stub::loaded ? 1U : 0U;
  }
  return count;
}

void Descendants::find_new() {
  const auto names = list_folder("/proc");
  if (!names) return;
  std::set<TaskId> listed;
  std::map<TaskId, TaskId> parents;
  for (const std::string& name : *names) {
    const auto id = static_cast<TaskId>(parse_unsigned(name).value_or(0));
    listed.insert(id);
    if (id == TaskId{} || listed_.contains(id) || processes_.contains(id)) continue;
    if (const auto task = ProcessView{id}.stat()) parents[id] = task->parent;
  }
  // Ids wrap around, so a child may come before its parent.
  const auto add_children = [&] {
    while (std::erase_if(parents, [&](const auto& child) {
             const auto parent = processes_.find(child.second);
             if (parent == processes_.end()) return processes_.contains(child.first);
             processes_.emplace(child.first, Descendant{.agent = parent->second.agent});
             return true;
           }) != 0) {
    }
  };
  add_children();
  for (const auto& [id, parent] : parents) {
    if (!listed_.empty() && !parents.contains(parent)) adopt_orphan(id);
  }
  add_children();
  std::erase_if(processes_, [&](const auto& entry) { return !listed.contains(entry.first); });
  listed_ = std::move(listed);
}

/// Its line of parents is lost, so any agent that is running may cover it already.
void Descendants::adopt_orphan(TaskId id) {
  const std::string mark =
      concat(kMarkVariable, "=", std::to_string(::getpid()), std::string_view{"\0", 1});
  const std::string variables = read_file(ProcessView{id}.path("environ"));
  // A daemon may write its title over its environment.
  const bool is_ours = variables.find(kMarkVariable) != std::string::npos
                           ? variables.find(mark) != std::string::npos
                           : find_stub(ProcessView{id}) == Stub::loaded;
  if (!is_ours) return;
  std::erase_if(agents_, [](const auto& agent) { return agent.expired(); });
  processes_[id].agent = agents_.empty() ? nullptr : agents_.back().lock();
}

void Descendants::look_at(TaskId id, Descendant& process) {
  if (process.agent) return;
  const ProcessView view{id};
  struct stat status {};
  if (::stat(view.path("exe").c_str(), &status) != 0) return;
  const FileIdentity program{status.st_dev, status.st_ino};
  if (process.program != program) {
    const auto task = view.stat();
    const bool is_fork = !task || task->forked_only;
    process = {program, now(), is_fork};
  }
  if (process.is_settled) return;

  const Stub stub = find_stub(view);
  if (now() < process.since + kStartTime) {
    const auto image = ElfImage::from_path(view.path("exe"));
    const bool is_static = image && !image->section(".interp") &&
                           !base_name(read_link(view.path("exe"))).starts_with("ld-");
    if (!image || image->section(".note.sideband") || (!is_static && stub != Stub::declined))
      return;
  }
  // The stub runs after the constructors of the program's libraries, which may take long.
  if (has_agent(view)) process.is_settled = true;
  if (stub == Stub::loaded)
    process.is_settled = process.is_settled || now() > process.since + std::chrono::seconds{5};
  if (process.is_settled || stub == Stub::loaded) return;

  process.is_settled = has_met_outsider_ = true;
  std::erase_if(agents_, [](const auto& agent) { return agent.expired(); });
  auto agent = agents_.size() < kMaxAgents
                   ? observe_process(config_, id, /*skips_agents=*/true)
                   : Error{"16 others are being profiled from outside already"};
  if (agent) return agents_.push_back(process.agent = std::move(*agent));
  const auto task = view.stat();
  if (!task || task->state == 'Z' || agent.error().code == ESRCH) return;
  const std::string warning =
      concat("warning: ", task->name,
             " is not profiled. It can have no agent of its own, since it is static, has another C "
             "library or a sanitizer, or has lost LD_PRELOAD. And from outside: ",
             agent.error().message);
  if (warnings_.insert(warning).second) print_message(warning);
}

}  // namespace sideband::tool
