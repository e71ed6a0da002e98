#include "live/live_agent.hpp"

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "sideband/config.hpp"
#include "sideband/detail/bpf/processes.hpp"
#include "sideband/detail/bpf/program_reader.hpp"
#include "sideband/detail/output/identity.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"

namespace sideband::tool {

LiveAgent::~LiveAgent() {
  agent_.reset();
  std::error_code ignored;
  if (temporary_) std::filesystem::remove_all(folder_, ignored);
}

Result<std::unique_ptr<LiveAgent>> LiveAgent::launch(const Config& config, bool temporary) {
  auto running = std::make_unique<LiveAgent>(config.dir, temporary);
  auto agent = Agent::start(config);
  if (!agent) return agent.error();
  if (agent->health().bpf == "off") {
    return Error{"sampling the host's BPF programs needs root, or CAP_PERFMON", EPERM};
  }
  running->agent_ = std::move(*agent);
  return running;
}

Result<std::unique_ptr<LiveAgent>> LiveAgent::start(const Config& config) {
  return launch(config, false);
}

Result<std::unique_ptr<LiveAgent>> LiveAgent::start_temporary(bool counters) {
  ::setenv("SIDEBAND_HZ", "499", 0);
  if (counters) ::setenv("SIDEBAND_BPF_STATS", "on", 0);
  Config config = Config::from_env();
  config.dir = std::filesystem::temp_directory_path() / "sideband-live.XXXXXX";
  if (::mkdtemp(config.dir.data()) == nullptr) return system_error(config.dir, errno);
  config.interval = std::chrono::hours{1};
  config.max_disk = std::uint64_t{16} << 20U;
  config.bpf = BpfMode::host;
  config.url.clear();
  config.listen.clear();
  config.sampler = SamplerMode::perf;
  config.cache_dir.clear();
  config.log = LogLevel::off;  // The views show the notes in health.
  return launch(config, true);
}

Result<ProgramList> list_loaded_programs() {
  const auto ids = ProgramReader::list();
  if (!ids) {
    return Error{
        concat("listing BPF programs needs root, or CAP_SYS_ADMIN (", ids.error().message, ")")};
  }
  Holders holders;
  find_holders(holders);
  MergedProgram facts;
  facts.boot_id = read_boot_id();
  facts.host = read_host_info();
  ProgramList programs;
  ProgramReader reader;
  for (const ProgramId id : *ids) {
    const auto program = reader.read(id);
    if (!program && program.error().code != ENOENT) {
      print_message(
          concat("warning: program ", std::to_string(raw(id)), ": ", program.error().message));
    }
    if (!program) continue;
    facts.info = (*program)->info;
    facts.holders = holders[id];
    programs.add(facts);
  }
  return programs;
}

void add_cached_loaders(ProgramList& programs) {
  const std::string folder = Config::from_env().cache_dir;
  if (folder.empty()) return;
  const SharedCache cache{folder};
  for (std::size_t index = 0; index < programs.all().size(); ++index) {
    MergedProgram& program = programs[index];
    if (!program.loader) program.loader = cache.loader_of(program.info);
  }
}

}  // namespace sideband::tool
