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

/// Decodes a file's batches on two threads. Each visits those that it decoded, while they are in
/// its cache, but in the file's order and never at the same time.
class ParallelDecoder {
 public:
  using Visit = std::function<void(Profile& batch, std::uint64_t offset)>;

  static void run(RecordingReader& reader, const Visit& visit) {
    ParallelDecoder decoders{reader, visit};
    // If no thread can be started, `get` runs it, and it finds nothing left.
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
      for (Profile spent; take_one(content, spent);) {
      }
    } catch (const std::exception&) {
      const std::lock_guard lock{visiting_};
      failed_ = true;
      turn_over_.notify_all();
      throw;
    }
  }

  bool take_one(std::string& content, Profile& spent) {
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
    auto batch = decode_batch(shared ? content : frame->content, std::exchange(spent, {}));

    std::unique_lock visiting{visiting_};
    turn_over_.wait(visiting, [&] { return turn_ == ticket || failed_; });
    if (failed_) return false;
    if (reader_->admit(*frame, batch)) (*visit_)(*batch, frame->offset);
    ++turn_;
    turn_over_.notify_all();
    if (batch && shared) spent = std::move(*batch);
    return true;
  }

  RecordingReader* reader_;
  const Visit* visit_;
  std::mutex reading_;
  std::uint64_t tickets_ = 0;
  std::mutex visiting_;
  std::condition_variable turn_over_;
  std::uint64_t turn_ = 0;
  bool failed_ = false;
};

}  // namespace sideband::tool
