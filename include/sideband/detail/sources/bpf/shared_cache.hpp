#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/decode.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/frame_scanner.hpp"
#include "sideband/detail/os/cache_folder.hpp"
#include "sideband/detail/os/procfs.hpp"
#include "sideband/detail/sources/bpf/election.hpp"

namespace sideband::detail {

struct SharedProgram {
  std::shared_ptr<Program> program;
  std::optional<ProcessRef> loader;
};

/// Program info that a privileged agent shares with the others: one immutable file for each
/// program, `BOOT-ID.prog`, renamed to `BOOT-ID.gone` when the program is unloaded.
class SharedCache {
 public:
  static constexpr const char* kPublisherRole = "publisher";

  explicit SharedCache(std::string path) : folder_{std::move(path)}, boot_id_{read_boot_id()} {}

  [[nodiscard]] const CacheFolder& folder() const noexcept { return folder_; }

  /// Without a publisher nobody marks unloaded programs, so an entry's addresses may be stale.
  [[nodiscard]] bool has_publisher() const {
    return !Election{folder_, kPublisherRole, DescriptorTable::own}.holder().empty();
  }

  /// Fails with `ENOENT` if there is no entry.
  [[nodiscard]] Result<SharedProgram> read(ProgramId id) const {
    auto file = folder_.open_file(name_of(id, kLoaded));
    if (!file && file.error().code == ENOENT) file = folder_.open_file(name_of(id, kGone));
    if (!file) return file.error();
    auto scanner = FrameScanner::of(std::move(*file), folder_.path());
    const auto frame = scanner ? scanner->next() : std::nullopt;
    auto entry = frame ? decode<CacheEntry>(frame->content) : Error{};
    if (!entry || entry->boot_id != boot_id_ || entry->info.id != id ||
        !has_contiguous_functions(entry->info)) {
      return Error{concat(folder_.path(), " has a damaged entry"), EBADMSG};
    }
    auto program = std::make_shared<Program>();
    program->info = std::move(entry->info);
    program->lines = std::move(entry->lines);
    program->btf = std::move(entry->btf.bytes);
    program->machine_code = std::move(entry->machine_code.bytes);
    program->instructions = std::move(entry->instructions.bytes);
    return SharedProgram{std::move(program), std::move(entry->loader)};
  }

  /// Who loaded the program, if the cache has an entry with its id and its tag.
  [[nodiscard]] std::optional<ProcessRef> loader_of(const ProgramInfo& info) const {
    const auto shared = read(info.id);
    return shared && shared->program->info.tag == info.tag ? shared->loader : std::nullopt;
  }

  /// The programs that are not marked as unloaded, sorted.
  [[nodiscard]] std::vector<ProgramId> loaded() const { return ids(kLoaded); }
  [[nodiscard]] std::vector<ProgramId> gone() const { return ids(kGone); }

  Result<void> publish(const Program& program, const std::optional<ProcessRef>& loader,
                       FrameWriter& frames) const {
    const auto frame = frames.batch(encode(CacheEntry{boot_id_,
                                                      program.info,
                                                      program.lines,
                                                      {program.btf},
                                                      {program.machine_code},
                                                      {program.instructions},
                                                      loader}));
    const auto file =
        frame ? folder_.publish(name_of(program.info.id, kLoaded), {*frame}) : frame.error();
    if (!file) return file.error();
    return {};
  }

  void mark_gone(ProgramId id) const { folder_.rename(name_of(id, kLoaded), name_of(id, kGone)); }
  void remove_gone(ProgramId id) const { folder_.remove(name_of(id, kGone)); }

  /// Removes other boots' entries, and the unfinished files that a killed publisher left.
  void remove_leftovers() const {
    folder_.remove_unfinished(kLoaded);
    for (const std::string& name : folder_.names()) {
      const bool entry = name.ends_with(kLoaded) || name.ends_with(kGone);
      const bool named_by_boot = name.size() > boot_id_.size() && name[boot_id_.size()] == '-';
      if (named_by_boot && entry && !name.starts_with(boot_id_)) folder_.remove(name);
    }
  }

 private:
  static constexpr std::string_view kLoaded = ".prog";
  static constexpr std::string_view kGone = ".gone";

  static bool has_contiguous_functions(const ProgramInfo& info) noexcept {
    std::uint64_t end = 0;
    for (const BpfFunction& function : info.functions) {
      if (raw(function.code_offset) != end) return false;
      end += function.size;
    }
    return end <= UINT32_MAX;
  }

  [[nodiscard]] std::string name_of(ProgramId id, std::string_view suffix) const {
    return concat(boot_id_, "-", std::to_string(raw(id)), suffix);
  }

  [[nodiscard]] std::vector<ProgramId> ids(std::string_view suffix) const {
    std::vector<ProgramId> found;
    for (const std::string& name : folder_.names()) {
      if (!name.starts_with(boot_id_ + "-") || !name.ends_with(suffix)) continue;
      std::string_view number = std::string_view{name}.substr(boot_id_.size() + 1);
      if (const auto id = parse_unsigned(take_until(number, '.')))
        found.push_back(static_cast<ProgramId>(*id));
    }
    std::sort(found.begin(), found.end());
    return found;
  }

  CacheFolder folder_;
  std::string boot_id_;
};

}  // namespace sideband::detail
