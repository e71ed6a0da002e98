#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <string>
#include <utility>

#include "sideband/detail/format/batch_frame.hpp"
#include "sideband/detail/format/kinds.hpp"
#include "sideband/detail/sinks/upload/batch_converter.hpp"
#include "sideband/detail/sinks/upload/destination.hpp"
#include "sideband/detail/sinks/upload/health_profile.hpp"

namespace sideband::detail {

/// The requests that deliver one batch, in order. They are made from the stored frame alone, so a
/// process that takes the batch over after a restart sends the same bytes.
class UploadRequests {
 public:
  /// `finished` is what `finished_count` last returned in the process that had the batch before.
  static Result<UploadRequests> create(StoredBatch batch, const Destination& destination,
                                       std::uint32_t finished) {
    UploadRequests self{std::move(batch), destination};
    if (!self.protocol_->encoding) {
      // This is sent even if it was finished, since only its reply says which parts are missing.
      self.requests_.push_back({self.batch_.frame});
      return self;
    }
    const auto profile = decode_batch_frame(self.batch_.frame);
    if (!profile) return profile.error();
    self.kind_ = find_kind(profile->extension->kind);
    if (self.kind_ == nullptr) return Error{"it is of an unknown kind", ENOTSUP};
    if (self.kind_->pyroscope_name.empty()) return self;
    const BatchConverter converter{*profile, *self.kind_, self.send_probe_arguments_};
    for (const bool host_scope : {false, true})
      self.encode(converter, converter.all(host_scope), 0, self.requests_);
    self.add_health(*profile);
    while (self.finished_count_ < finished && !self.empty()) self.pop();
    return self;
  }

  [[nodiscard]] bool empty() const noexcept { return requests_.empty(); }

  /// The current request's. There must be one.
  [[nodiscard]] const std::string& body() const noexcept { return requests_.front().body; }

  /// The protocol's own, without the user's.
  [[nodiscard]] Headers headers() const { return protocol_->headers(use_gzip_); }

  /// How many requests were accepted or dropped. One that was halved counts once, after all of its
  /// pieces, because a later `create` does not know of the halving.
  [[nodiscard]] std::uint32_t finished_count() const noexcept { return finished_count_; }

  /// Whether the batch itself has arrived, and the current request only adds programs' parts.
  [[nodiscard]] bool only_parts_left() const noexcept { return only_parts_left_; }

  /// Goes on to the next request.
  void pop() {
    if (requests_.front().is_last_piece) ++finished_count_;
    requests_.pop_front();
  }

  /// Goes on after a success. The reply may ask for programs' parts, which adds one request.
  void accept(const Reply& reply) {
    pop();
    if (!empty() || only_parts_left_ || protocol_->missing_parts == nullptr) return;
    only_parts_left_ = true;
    std::string body = protocol_->missing_parts(batch_, reply);
    if (!body.empty()) requests_.push_back({std::move(body)});
  }

  /// Replaces the current request with two smaller ones. False if it cannot be divided.
  bool halve() {
    const Request& whole = requests_.front();
    if (whole.range.size() < 2 || whole.halvings >= kMaxHalvings) return false;
    const auto profile = decode_batch_frame(batch_.frame);
    if (!profile) return false;
    const BatchConverter converter{*profile, *kind_, send_probe_arguments_};
    std::list<Request> pieces;
    encode(converter, whole.range.first_half(), whole.halvings + 1, pieces);
    encode(converter, whole.range.second_half(), whole.halvings + 1, pieces);
    for (Request& piece : pieces) piece.is_last_piece = false;
    pieces.back().is_last_piece = whole.is_last_piece;
    requests_.pop_front();
    requests_.splice(requests_.begin(), pieces);
    return true;
  }

 private:
  static constexpr unsigned kMaxHalvings = 5;

  struct Request {
    std::string body;
    SampleRange range = {};  ///< Empty unless the protocol has an encoding.
    unsigned halvings = 0;
    bool is_last_piece = true;  ///< Of a request that `create` made.
  };

  UploadRequests(StoredBatch batch, const Destination& destination)
      : batch_{std::move(batch)},
        protocol_{&destination.protocol()},
        use_gzip_{destination.uses_gzip()},
        send_probe_arguments_{destination.takes_probe_arguments()} {}

  /// It comes last, so that spools count the same requests in all releases.
  void add_health(const Profile& batch) {
    const Profile problems = health_profile(batch);
    const BatchConverter converter{problems, kHealthKind, /*send_probe_arguments=*/false};
    const SampleRange all = converter.all(/*host_scope=*/false);
    if (all.size() == 0) return;
    const ProfileEncoding& encoding = *protocol_->encoding;
    requests_.push_back({encoding.make_body(
        converter, all, encoding.encode(converter, all, converter.profile(all, 0)), use_gzip_)});
  }

  /// Appends the requests for `range`, which it halves until each is within the protocol's limits.
  // NOLINTNEXTLINE(misc-no-recursion): each level halves the range.
  void encode(const BatchConverter& converter, const SampleRange& range, unsigned halvings,
              std::list<Request>& requests) {
    if (range.size() == 0) return;
    const ProfileEncoding& encoding = *protocol_->encoding;
    if (range.size() <= encoding.max_samples) {
      std::uint32_t& index = profile_counts_[range.host_scope ? 1 : 0];
      std::string encoded = encoding.encode(converter, range, converter.profile(range, index));
      if (encoded.size() <= encoding.max_bytes || range.size() == 1) {
        ++index;
        requests.push_back(
            {encoding.make_body(converter, range, std::move(encoded), use_gzip_), range, halvings});
        return;
      }
    }
    encode(converter, range.first_half(), halvings, requests);
    encode(converter, range.second_half(), halvings, requests);
  }

  StoredBatch batch_;
  const Protocol* protocol_;
  const ProfileKind* kind_ = nullptr;  ///< Null unless the protocol has an encoding.
  bool use_gzip_;
  bool send_probe_arguments_;
  std::list<Request> requests_;
  std::array<std::uint32_t, 2> profile_counts_{};  ///< How many were made for each scope.
  std::uint32_t finished_count_ = 0;
  bool only_parts_left_ = false;
};

}  // namespace sideband::detail
