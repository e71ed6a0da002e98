#pragma once

#include <sys/file.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <utility>

#include "sideband/detail/os/cache_folder.hpp"

namespace sideband::detail {

/// Gives a role to one of the agents that share a folder. The role is a `flock` on `ROLE.lock`, so
/// the kernel frees it when the holder dies, and an agent needs only read access to stand for it.
/// For one thread.
class Election {
 public:
  enum class Outcome : std::uint8_t { won, lost, impossible };

  /// An agent that shares the application's descriptor table never takes the role, because forked
  /// children would inherit the lock. It still loses to a holder; with none, it gets `impossible`.
  Election(CacheFolder folder, std::string role, DescriptorTable table)
      : folder_{std::move(folder)}, role_{std::move(role)}, table_{table} {}

  /// Takes the role if it is free, or keeps it. The others get `name` from `holder`. Call this
  /// regularly: only here does a holder notice that the folder was deleted, and its lock with it.
  Outcome stand(std::string_view name) {
    failure_.clear();
    if (!is_linked(lock_)) {
      resign();
      auto lock = open_lock(lock_file_name());
      if (!lock) return fail(lock.error().message);
      lock_ = std::move(*lock);
    }
    if (won_) return Outcome::won;
    if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
      return errno == EWOULDBLOCK ? Outcome::lost : fail(system_error("flock", errno).message);
    }
    if (table_ != DescriptorTable::own) {
      ::flock(lock_.get(), LOCK_UN);
      return fail("close_range is not available");
    }
    won_ = true;
    ++term_;
    if (auto file = folder_.publish(holder_file_name(), {name})) holder_file_ = std::move(*file);
    return Outcome::won;
  }

  /// Why the last `stand` was impossible; empty if it was not.
  [[nodiscard]] const std::string& failure() const noexcept { return failure_; }

  /// Tells the others that an agent of this rank wants the role, until this object is destroyed.
  /// Call it regularly, and always with the same rank.
  void declare(unsigned rank) {
    if (table_ != DescriptorTable::own) return;
    if (!is_linked(rank_file_)) {
      if (auto file = open_lock(rank_file_name(rank))) rank_file_ = std::move(*file);
    }
    ::flock(rank_file_.get(), LOCK_SH | LOCK_NB);
  }

  /// Whether a living agent has declared this rank.
  [[nodiscard]] bool is_declared(unsigned rank) const {
    const auto file = folder_.open_file(rank_file_name(rank));
    return file && ::flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  }

  /// Whether the others can see that we hold the role, which needs write access to the folder.
  [[nodiscard]] bool announced() const noexcept { return static_cast<bool>(holder_file_); }

  /// Rises each time we take the role. The folder may have been emptied between two terms.
  [[nodiscard]] unsigned term() const noexcept { return term_; }

  void resign() {
    won_ = false;
    holder_file_ = {};
    lock_ = {};
  }

  /// The living holder's name; empty if there is none, or if it may not write to the folder.
  [[nodiscard]] std::string holder() const {
    const auto file = folder_.open_file(holder_file_name());
    if (!file || ::flock(file->get(), LOCK_SH | LOCK_NB) == 0) return {};
    return read_at(file->get(), 0, 512);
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

  Outcome fail(std::string cause) {
    failure_ = std::move(cause);
    return Outcome::impossible;
  }

  [[nodiscard]] std::string rank_file_name(unsigned rank) const {
    return concat(role_, ".rank", std::to_string(rank));
  }
  [[nodiscard]] std::string lock_file_name() const { return concat(role_, ".lock"); }
  [[nodiscard]] std::string holder_file_name() const { return concat(role_, ".holder"); }

  CacheFolder folder_;
  std::string role_;
  DescriptorTable table_;
  std::string failure_;
  Descriptor rank_file_;
  Descriptor lock_;
  Descriptor holder_file_;  ///< Has our name. A dead holder's file stays, but is not locked.
  bool won_ = false;
  unsigned term_ = 0;
};

}  // namespace sideband::detail
