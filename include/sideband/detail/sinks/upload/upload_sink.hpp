#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/output/sink.hpp"
#include "sideband/detail/sinks/upload/upload_thread.hpp"

namespace sideband::detail {

/// Uploads batches to `SIDEBAND_URL`.
class UploadSink final : public Sink {
 public:
  explicit UploadSink(Destination destination) : destination_{std::move(destination)} {}

  [[nodiscard]] std::string place() const override { return destination_.shown(); }

  Result<void> open(SinkContext& context) override {
    auto thread = UploadThread::start(context, destination_);
    if (!thread) return thread.error();
    thread_ = std::move(*thread);
    return {};
  }

  void write(const EncodedBatch& batch, const Health& health, Done done) override {
    thread_->push({batch.stored, health.uploads.dropped}, std::move(done));
  }

  void close() override { thread_.reset(); }

  [[nodiscard]] std::string_view io_name() const override { return thread_->io_name(); }
  void report(Health& health) override { health.uploads = thread_->take_health(); }

 private:
  Destination destination_;
  std::unique_ptr<UploadThread> thread_;
};

/// It fails for a file or proxy in the settings that cannot be used.
inline Result<SinkFactory> upload_sink(const Config& config) {
  if (config.url.empty()) return SinkFactory{};
  auto destination = Destination::from(config);
  if (!destination) return destination.error();
  return SinkFactory{[checked = std::move(*destination)] {
    return std::unique_ptr<Sink>{new UploadSink{checked}};
  }};
}

}  // namespace sideband::detail
