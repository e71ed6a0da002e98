#include "sideband/detail/sinks/upload/upload_requests.hpp"

#include <zlib.h>

#include "sideband/detail/format/stored_batches.hpp"
#include "sideband/detail/sinks/upload/upload_result.hpp"
#include "support/recording.hpp"

namespace sideband::test {
namespace {

Destination destination_for(UploadProtocol protocol) {
  auto destination = Destination::from({.url = "http://127.0.0.1:4040", .protocol = protocol});
  if (!destination) throw std::runtime_error{destination.error().message};
  return std::move(*destination);
}

/// Compressed bytes depend on the version of zlib, so this returns the profile in `body`
/// expanded, after Pyroscope's labels.
std::string without_gzip(std::string body, UploadProtocol protocol) {
  std::string plain;
  if (protocol == UploadProtocol::sideband) return body;
  if (protocol == UploadProtocol::pyroscope) {
    protozero::pbf_reader request{body};
    request.next(1);
    protozero::pbf_reader series = request.get_message();
    while (series.next() && series.tag() == 1) plain += series.get_bytes();
    protozero::pbf_reader sample = series.get_message();
    sample.next(1);
    body = sample.get_bytes();
  }
  std::string expanded(std::size_t{2} << 20U, '\0');
  z_stream stream{};
  ::inflateInit2_(&stream, 15 + 16, ZLIB_VERSION, sizeof stream);
  stream.next_in = reinterpret_cast<Bytef*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  stream.next_out = reinterpret_cast<Bytef*>(expanded.data());
  stream.avail_out = static_cast<uInt>(expanded.size());
  ::inflate(&stream, Z_FINISH);
  ::inflateEnd(&stream);
  return plain.append(expanded, 0, stream.total_out);
}

std::vector<std::string> request_bodies(const StoredBatch& batch, UploadProtocol protocol,
                                        std::uint32_t finished = 0) {
  std::vector<std::string> bodies;
  auto requests = UploadRequests::create(batch, destination_for(protocol), finished);
  for (; requests && !requests->empty(); requests->pop()) bodies.push_back(requests->body());
  return bodies;
}

/// "REQUESTS HASH", without the request that may end a batch and tells of problems.
std::string request_digest(const std::vector<StoredBatch>& batches, UploadProtocol protocol) {
  std::size_t count = 0;
  std::string hash;
  for (const StoredBatch& batch : batches) {
    std::vector<std::string> bodies = request_bodies(batch, protocol);
    if (!bodies.empty() &&
        Matches(HasSubstr("sideband_problems"))(without_gzip(bodies.back(), protocol)))
      bodies.pop_back();
    for (const std::string& body : bodies) {
      hash = content_key(hash.append(without_gzip(body, protocol)));
      ++count;
    }
  }
  return concat(std::to_string(count), " ", hex_bytes(hash.substr(0, 8)));
}

std::vector<StoredBatch> batches_of_recording(const std::string& path) {
  std::vector<StoredBatch> batches;
  for (auto file = StoredBatches::open(path); file && file->advance();)
    batches.push_back(file->take());
  return batches;
}

/// `model` with more samples than one OTLP request holds, and more keys, combinations of labels and
/// thread names than are kept. Many of their weights are equal.
StoredBatch batch_past_every_limit(const StoredBatch& model) {
  Profile batch = *decode_batch_frame(model.frame);
  const auto string = [&](const std::string& text) {
    batch.strings.push_back(text);
    return static_cast<StringId>(batch.strings.size() - 1);
  };
  Sample sample = batch.samples.at(0);
  for (unsigned index = 0; index < 2400; ++index) {
    sample.values = {1, 10'000'000 * std::int64_t{1 + index % 40 / 35}};
    sample.labels = {{string("thread_name"), string(std::string(1 + index % 40, 't'))},
                     {string("key." + std::to_string(index % 40)),
                      string(std::string(index % 3, '\0') + std::to_string(index % 600))}};
    batch.samples.push_back(sample);
  }
  return {*FrameWriter::create()->batch(encode(batch))};
}

std::vector<StoredBatch> batches_of_every_kind() {
  return batches_of_recording(source_path("tests/data/format-1-all-kinds.sband"));
}

// A process that adopts a spool skips as many requests as its predecessor had finished, and servers
// recognize a repeat by its content. So 0.2.0 makes as many, and bytes do not vary.
TEST(UploadRequests, AreThoseOfTheLastRelease) {
  const std::vector<StoredBatch> recorded = batches_of_every_kind();
  ASSERT_THAT(recorded, Not(IsEmpty()));
  EXPECT_EQ(request_digest(recorded, UploadProtocol::sideband), "12 911a749a7c677b43");
  EXPECT_EQ(request_digest(recorded, UploadProtocol::pyroscope), "11 ea77abc290861c20");
  EXPECT_EQ(request_digest(recorded, UploadProtocol::otlp), "11 f0e287bdb32491ef");
  const StoredBatch large = batch_past_every_limit(recorded[0]);
  EXPECT_EQ(request_digest({large}, UploadProtocol::pyroscope), "2 65a94a35bd2a2c92");
  EXPECT_EQ(request_digest({large}, UploadProtocol::otlp), "3 6b4d156d94e1dfee");
}

TEST(UploadRequests, ResumeAfterTheFinishedOnesAndCountAHalvedOneOnce) {
  const StoredBatch batch = batch_past_every_limit(batches_of_every_kind().at(0));
  const std::vector<std::string> all = request_bodies(batch, UploadProtocol::otlp);
  ASSERT_GE(all.size(), 2U);
  EXPECT_TRUE(request_bodies(batch, UploadProtocol::otlp, 1) ==
              std::vector(all.begin() + 1, all.end()));

  auto requests = UploadRequests::create(batch, destination_for(UploadProtocol::otlp), 0);
  ASSERT_TRUE(requests && requests->halve());
  requests->pop();
  EXPECT_EQ(requests->finished_count(), 0U);
  requests->pop();
  EXPECT_EQ(requests->finished_count(), 1U);
  EXPECT_TRUE(requests->body() == all[1]);
}

TEST(UploadRequests, OfAnUnknownKindGoOnlyToOurCollector) {
  Profile profile = FakeBatch{}.profile();
  profile.extension->kind = static_cast<BatchKind>(1000);
  const StoredBatch batch{frame_of(profile)};
  EXPECT_THAT(request_bodies(batch, UploadProtocol::sideband), ElementsAre(batch.frame));
  EXPECT_EQ(UploadRequests::create(batch, destination_for(UploadProtocol::otlp), 0).error().code,
            ENOTSUP);
}

TEST(UploadProtocols, RetryTheStatusesThatTheDocsList) {
  const auto retried = [](UploadProtocol protocol) {
    std::vector<int> statuses;
    for (const int status : {301, 400, 401, 407, 408, 413, 429, 500, 502, 504, 505}) {
      if (classify(destination_for(protocol), {status}).kind == UploadResult::Kind::retry)
        statuses.push_back(status);
    }
    return statuses;
  };
  for (const auto protocol :
       {UploadProtocol::sideband, UploadProtocol::pyroscope, UploadProtocol::otlp})
    EXPECT_THAT(retried(protocol), ElementsAre(301, 401, 407, 408, 429, 500, 502, 504, 505));
}

TEST(UploadProtocols, OtlpFailuresAreDecoded) {
  const Reply reply{400, {{"Content-Type", "application/x-protobuf"}}, "\x08\x03\x12\x07too odd"};
  EXPECT_EQ(classify(destination_for(UploadProtocol::otlp), reply).cause.message,
            "status 400: too odd");
}

}  // namespace
}  // namespace sideband::test
