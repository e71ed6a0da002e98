#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <utility>

#include "reading/recording_reader.hpp"
#include "util/console.hpp"

namespace sideband::tool {

/// Decodes a file's batches on two threads. Each thread visits the batches that it decoded, since
/// they are in its CPU's cache. The visits are still in the file's order, and never overlap.
class ParallelDecoder {
 public:
  using Visit = std::function<void(Profile& batch, std::uint64_t offset)>;

  static void run(RecordingReader& reader, const Visit& visit) {
    ParallelDecoder decoders{reader, visit};
    // If no thread can be started, this thread does all the work, and `get` finds none left.
    auto second = std::async(std::launch::async | std::launch::deferred, [&] { decoders.work(); });
    decoders.work();
    second.get();
  }

 private:
  ParallelDecoder(RecordingReader& reader, const Visit& visit) noexcept
      : reader_{&reader}, visit_{&visit} {}

  void work() {
    try {
      std::string content;
      for (Profile reusable; take_one(content, reusable);) {
      }
    } catch (const std::exception&) {
      const std::lock_guard lock{visiting_};
      failed_ = true;
      turn_changed_.notify_all();
      throw;
    }
  }

  bool take_one(std::string& content, Profile& reusable) {
    constexpr std::size_t kLargeContent = std::size_t{4} << 20U;
    std::unique_lock reading{reading_};
    const auto frame = reader_->next_frame();
    if (!frame) return false;
    const std::uint64_t ticket = tickets_++;
    // Two large batches at once would double the peak of memory.
    const bool shared = frame->content.size() < kLargeContent;
    if (shared) {
      content = frame->content;
      reading.unlock();
    }
    auto batch = decode_batch(shared ? content : frame->content, std::exchange(reusable, {}));

    std::unique_lock visiting{visiting_};
    turn_changed_.wait(visiting, [&] { return turn_ == ticket || failed_; });
    if (failed_) return false;
    if (reader_->admit(*frame, batch)) (*visit_)(*batch, frame->offset);
    ++turn_;
    turn_changed_.notify_all();
    if (batch && shared) reusable = std::move(*batch);
    return true;
  }

  RecordingReader* reader_;
  const Visit* visit_;
  std::mutex reading_;
  std::uint64_t tickets_ = 0;
  std::mutex visiting_;
  std::condition_variable turn_changed_;
  std::uint64_t turn_ = 0;
  bool failed_ = false;
};

}  // namespace sideband::tool
