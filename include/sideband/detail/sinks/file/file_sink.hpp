#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/output/sink.hpp"
#include "sideband/detail/sinks/file/recording_writer.hpp"

namespace sideband::detail {

/// Writes batches to the recordings in `SIDEBAND_DIR`.
class FileSink final : public Sink {
 public:
  explicit FileSink(std::string dir) : dir_{std::move(dir)} {}

  [[nodiscard]] std::string place() const override { return dir_; }

  Result<void> open(SinkContext& context) override {
    const Config& config = context.control.config();
    Log& log = context.control.log();
    writer_.emplace(RecordingFolder{dir_, config.service, context.writer, config.max_disk},
                    FileWriter{config.io, context.table, log}, log);
    writer_->prepare();
    context.recovered_samples = writer_->has_recovered();
    return {};
  }

  void write(const EncodedBatch& batch, const Health& /*health*/, Done done) override {
    const Result<void> outcome = writer_->write(batch);
    if (done) done(outcome);
  }

  [[nodiscard]] bool wants_checkpoints() const override { return true; }
  void checkpoint(const StoredBatch& checkpoint) override { writer_->checkpoint(checkpoint); }

  void close() override {
    if (writer_) writer_->finish();
    writer_.reset();
  }

  [[nodiscard]] std::string_view io_name() const override { return writer_->io_name(); }
  SampleLoss take_lost() override { return writer_->take_lost(); }

 private:
  std::string dir_;
  std::optional<RecordingWriter> writer_;
};

inline Result<SinkFactory> file_sink(const Config& config) {
  if (config.dir.empty()) return SinkFactory{};
  return SinkFactory{[dir = config.dir] { return std::unique_ptr<Sink>{new FileSink{dir}}; }};
}

}  // namespace sideband::detail
