#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "sideband/detail/elf/address_space.hpp"
#include "sideband/detail/jit/jit_dump.hpp"
#include "sideband/detail/jit/perf_map.hpp"

namespace sideband::detail {

/// The code that one process generates, as its perf map and its jitdump describe it. Each function
/// that is sampled becomes a module. For one thread.
class JitCode {
 public:
  /// A name that has turned up for an address only after it was sampled.
  struct Finding {
    std::uint64_t address;
    std::string name;
    Instant since;  ///< `Instant::min()` unless it has replaced other code.
  };

  /// A child has its `parent`'s code as it was at the fork. No file is read for a process that is
  /// not `confirmed`.
  JitCode(TaskId process, bool confirmed, std::shared_ptr<JitCode> parent, Instant forked_at)
      : process_{process},
        view_{confirmed ? ProcessView{process} : ProcessView{}},
        parent_{std::move(parent)},
        forked_at_{forked_at} {
    if (!confirmed) return;
    const std::string status = read_file(view_.path("status"));
    const std::string ids = find_field(status, "NSpid");
    inner_id_ = ids.empty() ? std::to_string(raw(process)) : ids.substr(ids.rfind('\t') + 1);
    user_ =
        parse_unsigned(find_field(status, "Uid").substr(0, find_field(status, "Uid").find('\t')));
    const auto task = view_.stat();
    started_ = task ? from_boot_time(task->started) : forked_at;
    // The JVM writes its map as it exits, when its root folder is about to be out of reach.
    for (const std::string& path : {view_.path("root/tmp"), std::string{"/tmp"}}) {
      auto folder = Descriptor::adopt(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), path);
      if (!folder) continue;
      temporary_folder_ = std::move(*folder);
      break;
    }
  }

  [[nodiscard]] TaskId process() const noexcept { return process_; }

  /// Call it before each stack, in the order of their times. It ends the life of earlier results.
  void prepare(const AddressSpace& space, Instant time) {
    sampled_at_ = time;
    if (time <= prepared_at_) return;
    prepared_at_ = now();
    if (!dump_) open_dump(space);
    read_on();
    // What is known of code without a name, such as its unwind rules, must not outlive it by much.
    if (read_at_ > unnamed_since_ + std::chrono::seconds{5}) {
      unnamed_ = make_module({});
      unnamed_since_ = read_at_;
    }
    if (functions_.size() >= kMaxSampled) functions_.clear();
    if (parent_ && parent_->read_at_ < forked_at_) parent_->read_on();
  }

  CodeAddress find(std::uint64_t address, Instant time) {
    const Module* const function = find_function(address, time);
    // Those without a name matter most.
    if (sampled_.size() < (function == nullptr ? kMaxSampled : kMaxSampled / 2) ||
        sampled_.contains(address))
      sampled_[address] = {time, function != nullptr ? hash_of(function->function) : 0};
    return {function != nullptr ? function : unnamed_.get(), address};
  }

  /// Up to `size` bytes of code, from the jitdump or else from the process's memory as it is now.
  [[nodiscard]] std::string read(std::uint64_t address, std::size_t size, Instant time) const {
    const CodeEntry* const entry = dump_ ? dump_->index().find(address, time) : nullptr;
    if (entry == nullptr || entry->code == 0) return view_.memory(address, size);
    return dump_->read(entry->code + address - entry->start,
                       std::min(size, entry->start + entry->size - address));
  }

  /// Reads what is new in the files. Returns whether there is more.
  bool read_on() {
    read_at_ = now();
    steps_left_ = kMaxSteps;
    if (!map_ || map_->is_deleted()) open_map();
    bool has_more = false;
    for (CodeFile* const file : {dump_.get(), map_.get()}) {
      if (file != nullptr)
        has_more |=
            file->read_on([&](const CodeEntry& entry) { name_earlier_samples(*file, entry); });
    }
    return has_more;
  }

  /// A perf map has no times, so its lines are dated by reading it often.
  [[nodiscard]] bool wants_frequent_reading() const noexcept {
    return map_ && sampled_at_ > now() - std::chrono::seconds{1};
  }

  std::vector<Finding> take_findings() noexcept {
    found_bytes_ = 0;
    return std::exchange(findings_, {});
  }

  bool take_overflow() noexcept {
    const bool in_dump = dump_ && dump_->index().take_overflow();
    return (map_ && map_->index().take_overflow()) || in_dump;
  }

 private:
  static constexpr std::size_t kMaxSampled = 65536;
  static constexpr std::size_t kMaxSteps = 1'000'000;  ///< Through `sampled_`, in one reading.
  static constexpr std::size_t kMaxFoundBytes = std::size_t{8} << 20U;

  struct Sampled {
    Instant last;
    std::size_t name;  ///< Its hash; 0 if it has none.
  };

  static std::size_t hash_of(std::string_view name) noexcept {
    return std::hash<std::string_view>{}(name) | 1U;
  }

  [[nodiscard]] std::shared_ptr<const Module> make_module(std::string name) const {
    auto module = std::make_shared<Module>();
    module->id = next_module_id();
    module->path = kGeneratedCode;
    module->process = process_;
    module->function = std::move(name);
    return module;
  }

  const Module* find_function(std::uint64_t address, Instant time) {
    constexpr int kMaxAncestors = 8;
    const JitCode* owner = this;
    for (int level = 0; owner != nullptr && level < kMaxAncestors; ++level) {
      for (CodeFile* const file : {owner->dump_.get(), owner->map_.get()}) {
        const CodeEntry* const entry =
            file != nullptr ? file->index().find(address, time) : nullptr;
        if (entry == nullptr || (owner != this && entry->made_after > time)) continue;
        std::shared_ptr<const Module>& known =
            functions_[{file, file->version(), entry->record, entry->start}];
        if (!known) known = make_module(file->name(*entry));
        return known->function.empty() ? nullptr : known.get();
      }
      time = std::min(time, owner->forked_at_);
      owner = owner->parent_.get();
    }
    return nullptr;
  }

  /// A writer may hold its records back for long, and the JVM writes its map only when asked.
  void name_earlier_samples(const CodeFile& file, const CodeEntry& entry) {
    std::string name;
    for (auto at = sampled_.lower_bound(entry.start);
         at != sampled_.end() && entry.contains(at->first) && steps_left_ != 0;
         ++at, --steps_left_) {
      Sampled& sampled = at->second;
      // An earlier version of the file may have had another function there.
      const Instant since = sampled.name != 0 && file.version() != 0
                                ? std::max(entry.latest, file.last_version_at())
                                : entry.latest;
      if (since != Instant::min() ? sampled.last < since : sampled.name != 0) continue;
      if (name.empty()) name = file.name(entry);
      if (name.empty() || found_bytes_ >= kMaxFoundBytes) return;
      if (std::exchange(sampled.name, hash_of(name)) == hash_of(name)) continue;
      found_bytes_ += sizeof(Finding) + name.size();
      findings_.push_back({at->first, name, since});
    }
  }

  /// Anyone can write to the folder, and an earlier process may have had the same id.
  void open_map() {
    constexpr Nanos kClockTick = std::chrono::milliseconds{20};
    auto file =
        open_regular_file(concat("perf-", inner_id_, ".map"), O_NOFOLLOW, temporary_folder_.get());
    struct stat status {};
    if (!file || ::fstat(file->get(), &status) != 0 ||
        (status.st_uid != user_.value_or(::geteuid()) && status.st_uid != 0) ||
        WallTime{to_nanos(status.st_mtim)} < to_wall(started_) - kClockTick)
      return;
    map_ = std::make_unique<PerfMap>(std::move(*file));
    functions_.clear();
  }

  /// Its writer maps it as code, so that a profiler learns its path.
  void open_dump(const AddressSpace& space) {
    const Module* const mapped =
        inner_id_.empty() ? nullptr : space.module_named(concat("jit-", inner_id_, ".dump"));
    if (mapped == nullptr) return;
    for (const std::string& path : {view_.path(concat("root", mapped->path)), mapped->path}) {
      auto file = open_regular_file(path);
      const auto identity = file ? FileIdentity::of(file->get()) : std::nullopt;
      if (!identity || identity->inode != mapped->inode) continue;
      dump_ = std::make_unique<JitDump>(std::move(*file));
      return;
    }
  }

  TaskId process_;
  ProcessView view_;
  std::shared_ptr<JitCode> parent_;
  Instant forked_at_;
  std::string inner_id_;  ///< In its own pid namespace.
  std::optional<std::uint64_t> user_;
  Instant started_;
  Descriptor temporary_folder_;

  std::unique_ptr<CodeFile> map_;
  std::unique_ptr<CodeFile> dump_;
  Instant read_at_;
  Instant prepared_at_;
  Instant sampled_at_;
  std::map<std::tuple<const CodeFile*, std::uint32_t, std::uint64_t, std::uint64_t>,
           std::shared_ptr<const Module>>
      functions_;
  std::shared_ptr<const Module> unnamed_ = make_module({});
  Instant unnamed_since_;
  std::map<std::uint64_t, Sampled> sampled_;
  std::vector<Finding> findings_;
  std::size_t found_bytes_ = 0;
  std::size_t steps_left_ = 0;
};

}  // namespace sideband::detail
