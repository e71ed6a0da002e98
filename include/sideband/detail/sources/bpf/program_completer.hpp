#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/bpf/processes.hpp"
#include "sideband/detail/bpf/program_reader.hpp"
#include "sideband/detail/capture/sample_log.hpp"
#include "sideband/detail/sources/bpf/shared_cache.hpp"

namespace sideband::detail {

/// Completes what the side band knows of programs, from the shared cache and from procfs. For the
/// output thread.
class ProgramCompleter {
 public:
  explicit ProgramCompleter(std::optional<SharedCache> cache) : cache_{std::move(cache)} {}

  /// It is not known who loaded the programs that are there at the start. So this finds the
  /// processes that hold them open.
  void find_holders_of_loaded() {
    const auto loaded = ProgramReader::list();
    if (loaded && !loaded->empty() && procfs_is_ours()) {
      cut_short_ = !find_holders(holders_, now() + kHolderTimeout);
    }
  }

  /// Gives samples in programs that we could not read their names and lines.
  void complete(SampleLog& samples) {
    samples.replace_programs([&](const Program& ours) -> std::shared_ptr<const Program> {
      const bool lacking = !ours.info.info_read || (ours.info.btf_id != 0 && ours.lines.empty());
      const auto shared = lacking ? find(ours.info) : std::nullopt;
      return shared && same_layout(shared->program->info, ours.info) ? shared->program : nullptr;
    });
  }

  void complete(std::vector<ProgramRecord>& records) {
    for (ProgramRecord& record : records) {
      if (!record.info.info_read || !is_complete(record.loader)) complete(record);
    }
  }

  /// Adds what went wrong to a batch's health. Returns a note that is new, for the log.
  std::optional<std::string> report(Health& health) {
    if (std::exchange(cut_short_, false)) add_count(health.gaps, "holders_incomplete", 1);
    if (problem_.empty()) return std::nullopt;
    add_note(health, problem_);
    return std::exchange(problem_logged_, true) ? std::nullopt : std::optional{problem_};
  }

 private:
  /// Flushes wait meanwhile, and so does the application's exit.
  static constexpr Nanos kHolderTimeout = std::chrono::milliseconds{250};

  static bool same_layout(const ProgramInfo& left, const ProgramInfo& right) {
    return std::equal(left.functions.begin(), left.functions.end(), right.functions.begin(),
                      right.functions.end(), [](const BpfFunction& one, const BpfFunction& other) {
                        return one.address == other.address && one.size == other.size;
                      });
  }

  std::optional<SharedProgram> find(const ProgramInfo& info) {
    if (!cache_) return std::nullopt;
    auto shared = cache_->read(info.id);
    if (shared)
      return shared->program->info.tag == info.tag ? std::optional{*shared} : std::nullopt;
    const int code = shared.error().code;
    if (problem_.empty() && (code == EBADMSG || code == ELOOP || code == CacheFolder::kUntrusted)) {
      problem_ = concat("part of the shared cache is ignored: ", shared.error().message);
    }
    return std::nullopt;
  }

  void complete(ProgramRecord& record) {
    if (const auto shared = find(record.info)) {
      if (!record.info.info_read) record.info = shared->program->info;
      if (shared->loader && !is_complete(record.loader)) record.loader = shared->loader;
    }
    const auto holders = holders_.find(record.info.id);
    if (!record.loader && holders != holders_.end()) record.holders = holders->second;
  }

  std::optional<SharedCache> cache_;
  Holders holders_;
  bool cut_short_ = false;
  std::string problem_;
  bool problem_logged_ = false;
};

}  // namespace sideband::detail
