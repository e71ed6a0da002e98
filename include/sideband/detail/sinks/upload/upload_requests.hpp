#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/encode.hpp"
#include "sideband/detail/format/gzip.hpp"
#include "sideband/detail/sinks/upload/destination.hpp"
#include "sideband/detail/sinks/upload/protocols/pyroscope.hpp"
#include "sideband/detail/sinks/upload/upload_result.hpp"

namespace sideband::detail {

/// The requests that deliver one batch. They depend on nothing but the stored frame, so another
/// process, after a restart, sends the same bytes.
class UploadRequests {
 public:
  /// The first `done` requests are left out.
  static Result<UploadRequests> wrap(StoredBatch batch, const Destination& destination,
                                     std::uint32_t done) {
    UploadRequests parcel{std::move(batch), destination};
    if (parcel.protocol_ == UploadProtocol::sideband) {
      parcel.requests_.push_back({parcel.batch_.frame});
      return parcel;
    }
    const auto profile = decode_batch_frame(parcel.batch_.frame);
    if (!profile) return profile.error();
    if (profile->extension->kind > BatchKind::probe)
      return Error{"it is of an unknown kind", ENOTSUP};
    const ForeignBatch foreign{*profile, parcel.probe_arguments_};
    parcel.requests_ = parcel.requests_for(foreign, {foreign.all(false), foreign.all(true)}, 0);
    while (parcel.done_ < done && !parcel.empty()) parcel.skip();
    return parcel;
  }

  [[nodiscard]] bool empty() const noexcept { return requests_.empty(); }
  [[nodiscard]] const std::string& body() const noexcept { return requests_.front().body; }

  /// How many requests a later `wrap` may leave out.
  [[nodiscard]] std::uint32_t done() const noexcept { return done_; }

  [[nodiscard]] Headers headers() const {
    if (protocol_ == UploadProtocol::sideband)
      return {{"Content-Type", std::string{kBatchMediaType}}};
    if (protocol_ == UploadProtocol::pyroscope) {
      return {{"Content-Type", "application/proto"}, {"Connect-Protocol-Version", "1"}};
    }
    Headers headers{{"Content-Type", "application/x-protobuf"}};
    if (gzip_) headers.emplace_back("Content-Encoding", "gzip");
    return headers;
  }

  /// Whether the batch itself has arrived, and the present request only adds programs' parts.
  [[nodiscard]] bool only_parts_left() const noexcept { return parts_offered_; }

  /// Goes on to the next request.
  void skip() {
    if (requests_.front().ends_original) ++done_;
    requests_.pop_front();
  }

  /// The same after a success, to which our collector may add that it lacks some parts.
  void accept(const Reply& reply) {
    skip();
    if (protocol_ != UploadProtocol::sideband || std::exchange(parts_offered_, true)) return;
    std::vector<std::string_view> missing =
        split(find_header(reply.headers, kMissingPartsHeader), ',');
    std::string body = batch_.frame;
    for (const auto& part : batch_.parts) {
      const bool fits = body.size() + part->frame.size() <= kMaxUploadSize;
      if (fits && std::erase(missing, hex_bytes(part->key)) != 0) body += part->frame;
    }
    if (body.size() > batch_.frame.size()) requests_.push_back({std::move(body)});
  }

  /// Replaces the present request with two smaller ones, if it can be divided.
  bool halve() {
    const Request& whole = requests_.front();
    if (whole.slice.end - whole.slice.begin < 2 || whole.halvings >= kMaxHalvings) return false;
    const auto profile = decode_batch_frame(batch_.frame);
    if (!profile) return false;
    const auto [first, second] = halves(whole.slice);
    std::deque<Request> smaller =
        requests_for(ForeignBatch{*profile, probe_arguments_}, {first, second}, whole.halvings + 1);
    for (Request& request : smaller) request.ends_original = false;
    smaller.back().ends_original = whole.ends_original;
    requests_.pop_front();
    std::move(smaller.rbegin(), smaller.rend(), std::front_inserter(requests_));
    return true;
  }

 private:
  // Pyroscope's defaults are 16,000 samples and bursts of 2 MiB, before compression and after its
  // conversion from OTLP, which makes a profile several times larger.
  struct Limits {
    std::size_t samples;
    std::size_t bytes;
  };
  static constexpr Limits kPyroscopeLimits{12'000, std::size_t{1} << 20U};
  static constexpr Limits kOtlpLimits{2'000, std::size_t{1} << 19U};
  static constexpr unsigned kMaxHalvings = 5;

  struct Request {
    std::string body;
    Slice slice = {};
    unsigned halvings = 0;
    bool ends_original = true;
  };

  UploadRequests(StoredBatch batch, const Destination& destination)
      : batch_{std::move(batch)},
        protocol_{destination.protocol()},
        gzip_{destination.gzip()},
        probe_arguments_{destination.takes_probe_arguments()} {}

  static std::pair<Slice, Slice> halves(const Slice& slice) noexcept {
    const std::size_t middle = slice.begin + (slice.end - slice.begin) / 2;
    return {{slice.host, slice.begin, middle}, {slice.host, middle, slice.end}};
  }

  std::deque<Request> requests_for(const ForeignBatch& batch, std::deque<Slice> slices,
                                   unsigned halvings) {
    const bool otlp = protocol_ == UploadProtocol::otlp;
    const Limits limits = otlp ? kOtlpLimits : kPyroscopeLimits;
    std::deque<Request> requests;
    while (!slices.empty()) {
      const Slice slice = slices.front();
      slices.pop_front();
      const std::size_t count = slice.end - slice.begin;
      if (count == 0) continue;
      std::uint32_t& slot = next_slots_[slice.host ? 1 : 0];
      std::string plain = count <= limits.samples ? encode_slice(batch, slice, slot) : "";
      if (plain.empty() || (plain.size() > limits.bytes && count > 1)) {
        const auto [first, second] = halves(slice);
        slices.insert(slices.begin(), {first, second});
        continue;
      }
      ++slot;
      if (!otlp || gzip_) plain = gzip(std::move(plain));
      requests.push_back(
          {otlp ? std::move(plain) : pyroscope_request(batch, slice, plain), slice, halvings});
    }
    return requests;
  }

  [[nodiscard]] std::string encode_slice(const ForeignBatch& batch, const Slice& slice,
                                         std::uint32_t slot) const {
    Profile profile = batch.profile(slice, slot);
    if (protocol_ == UploadProtocol::otlp) return OtlpRequest::encode(batch, slice, profile);
    name_labels_for_pyroscope(profile, pyroscope_labels(batch, slice));
    profile.extension.reset();
    return encode(profile);
  }

  StoredBatch batch_;
  UploadProtocol protocol_;
  bool gzip_;
  bool probe_arguments_;
  std::deque<Request> requests_;
  std::array<std::uint32_t, 2> next_slots_{};
  std::uint32_t done_ = 0;
  bool parts_offered_ = false;
};

}  // namespace sideband::detail
