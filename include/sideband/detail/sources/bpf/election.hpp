#pragma once

#include <sys/file.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>

#include "sideband/detail/sources/bpf/cache_folder.hpp"

namespace sideband::detail {

/// Gives a role to one of the agents that share a folder. It is a `flock`, so the kernel frees it
/// when the holder dies, and reading the folder is enough to stand. For one thread.
class Election {
 public:
  enum class Outcome : std::uint8_t { won, lost, impossible };

  /// Forked children would inherit a lock in the host's descriptor table, so an agent that shares
  /// that table gives way to a holder, but never holds the role against others.
  Election(CacheFolder folder, std::string role, DescriptorTable table)
      : folder_{std::move(folder)}, role_{std::move(role)}, table_{table} {}

  /// Takes the role if it is free, or keeps it. `name` is what the others are told.
  Outcome stand(std::string_view name) {
    if (!is_linked(lock_)) {
      resign();
      auto lock = open_lock(lock_name());
      if (!lock) return give_up(lock.error().message);
      lock_ = std::move(*lock);
    }
    if (won_) return Outcome::won;
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
      return errno == EWOULDBLOCK ? Outcome::lost : give_up(system_error("flock", errno).message);
    }
    if (table_ != DescriptorTable::own) {
      ::flock(lock_.get(), LOCK_UN);
      return give_up("close_range is not available");
    }
    won_ = true;
    ++term_;
    if (auto card = folder_.publish(card_name(), name)) card_ = std::move(*card);
    return Outcome::won;
  }

  /// Why the last `stand` was impossible.
  [[nodiscard]] const std::string& obstacle() const noexcept { return obstacle_; }

  /// Tells the others, for as long as we live, that an agent of this rank wants the role.
  void declare(unsigned rank) {
    if (table_ != DescriptorTable::own) return;
    if (!is_linked(declaration_)) {
      if (auto file = open_lock(rank_name(rank))) declaration_ = std::move(*file);
    }
    ::flock(declaration_.get(), LOCK_SH | LOCK_NB);
  }

  [[nodiscard]] bool is_declared(unsigned rank) const {
    const auto file = folder_.open_file(rank_name(rank));
    return file && ::flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  }

  /// Whether the others can see that we hold the role, which takes write access.
  [[nodiscard]] bool announced() const noexcept { return static_cast<bool>(card_); }

  /// Rises with each win. The folder may have been emptied in between.
  [[nodiscard]] unsigned term() const noexcept { return term_; }

  void resign() {
    won_ = false;
    card_ = {};
    lock_ = {};
  }

  /// The living holder's name; empty if there is none, or if it may not write to the folder.
  [[nodiscard]] std::string holder() const {
    const auto card = folder_.open_file(card_name());
    if (!card || ::flock(card->get(), LOCK_SH | LOCK_NB) == 0) return {};
    return read_at(card->get(), 0, 512);
  }

 private:
  static bool is_linked(const Descriptor& file) noexcept {
    struct stat status {};
    return ::fstat(file.get(), &status) == 0 && status.st_nlink != 0;
  }

  [[nodiscard]] Result<Descriptor> open_lock(const std::string& name) const {
    folder_.create();
    auto file = folder_.open_file(name);
    return file ? std::move(file) : folder_.open_file(name, O_RDONLY | O_CREAT);
  }

  Outcome give_up(std::string cause) {
    obstacle_ = std::move(cause);
    return Outcome::impossible;
  }

  [[nodiscard]] std::string rank_name(unsigned rank) const {
    return concat(role_, ".rank", std::to_string(rank));
  }
  [[nodiscard]] std::string lock_name() const { return concat(role_, ".lock"); }
  [[nodiscard]] std::string card_name() const { return concat(role_, ".holder"); }

  CacheFolder folder_;
  std::string role_;
  DescriptorTable table_;
  std::string obstacle_;
  Descriptor declaration_;
  Descriptor lock_;
  Descriptor card_;  ///< Locked too, which tells it from a dead holder's.
  bool won_ = false;
  unsigned term_ = 0;
};

}  // namespace sideband::detail
