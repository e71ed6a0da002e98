#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sideband/detail/config/headers.hpp"
#include "sideband/detail/os/bytes.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

struct Reply {
  int status = 0;
  Headers headers = {};
  std::string body = {};  ///< Its first 64 KiB.
  bool reusable = false;  ///< Whether the connection may carry another request.

  [[nodiscard]] bool successful() const noexcept { return status >= 200 && status < 300; }
};

/// A date such as `Sun, 06 Nov 1994 08:49:37 GMT`, in seconds since 1970. `strptime` would read the
/// month in the application's locale, and `timegm` takes a lock that a forked child could inherit.
inline std::optional<std::chrono::seconds> parse_http_date(std::string_view text) {
  namespace chrono = std::chrono;
  const std::vector<std::string_view> words = split(text, ' ');
  if (words.size() != 6 || words[2].size() != 3 || words[5] != "GMT") return std::nullopt;
  const std::size_t month = std::string_view{"JanFebMarAprMayJunJulAugSepOctNovDec"}.find(words[2]);
  const auto day = parse_unsigned(words[1]);
  const auto year = parse_unsigned(words[3]);
  if (month == std::string_view::npos || !day || *day > 31 || !year || *year > 2200)
    return std::nullopt;
  std::uint64_t seconds = 0;
  std::string_view clock = words[4];
  for (int field = 0; field < 3; ++field) {
    const auto number = parse_unsigned(take_until(clock, ':'));
    if (!number || *number > 60) return std::nullopt;
    seconds = seconds * 60 + *number;
  }
  const chrono::year_month_day date{chrono::year{static_cast<int>(*year)},
                                    chrono::month{static_cast<unsigned>(month / 3 + 1)},
                                    chrono::day{static_cast<unsigned>(*day)}};
  if (!date.ok()) return std::nullopt;
  return chrono::sys_days{date}.time_since_epoch() +
         chrono::seconds{static_cast<std::int64_t>(seconds)};
}

/// The delay that the `Retry-After` header asks for, capped at an hour.
inline std::optional<Nanos> retry_after(const Reply& reply) {
  using std::chrono::seconds;
  constexpr seconds kMaxDelay{3600};
  const std::string_view text = find_header(reply.headers, "retry-after");
  if (const auto number = parse_unsigned(text)) {
    return seconds{static_cast<std::int64_t>(std::min<std::uint64_t>(*number, kMaxDelay.count()))};
  }
  const auto date = parse_http_date(text);
  if (!date) return std::nullopt;
  // Our clock may differ from the server's, so count from its `Date` header if there is one.
  const seconds server_time =
      parse_http_date(find_header(reply.headers, "date"))
          .value_or(std::chrono::floor<seconds>(wall_now().time_since_epoch()));
  return std::clamp(*date - server_time, seconds{}, kMaxDelay);
}

/// Reads one HTTP/1.1 reply from pieces of any size.
class ReplyParser {
 public:
  enum class Method : std::uint8_t { post, connect };

  explicit ReplyParser(Method method = Method::post) noexcept : method_{method} {}

  Result<void> feed(Bytes bytes) {
    received_ += bytes.size();
    while (!bytes.empty() && !done()) {
      if (state_ == State::content || state_ == State::chunk) {
        take_content(bytes);
      } else if (!take_line(bytes)) {
        return Error{"the reply is not valid HTTP/1.1", EBADMSG};
      }
    }
    if (received_ > kMaxReplyLength) return Error{"the reply is longer than 4 MiB", EMSGSIZE};
    reply_.reusable = done() && keep_alive_ && bytes.empty();
    return {};
  }

  [[nodiscard]] bool done() const noexcept { return state_ == State::done; }
  [[nodiscard]] bool started() const noexcept { return received_ != 0; }

  /// Whether the status and all headers have arrived. They count even if the body never does.
  [[nodiscard]] bool has_headers() const noexcept { return state_ > State::headers; }

  Reply take() && { return std::move(reply_); }

 private:
  enum class State : std::uint8_t {
    status,
    headers,
    content,
    chunk_size,
    chunk,
    chunk_end,
    trailers,
    done
  };

  static constexpr std::size_t kMaxLineLength = 16384;
  static constexpr std::size_t kMaxKeptLength = 65536;
  static constexpr std::size_t kMaxReplyLength = std::size_t{4} << 20U;

  void take_content(Bytes& bytes) {
    const Bytes piece = bytes.substr(0, left_);
    bytes.remove_prefix(piece.size());
    reply_.body += piece.substr(0, kMaxKeptLength - reply_.body.size());
    left_ -= piece.size();
    if (left_ == 0) state_ = state_ == State::chunk ? State::chunk_end : State::done;
  }

  bool take_line(Bytes& bytes) {
    const bool whole = bytes.find('\n') != Bytes::npos;
    line_ += take_until(bytes, '\n');
    // Fail at the first bytes of another protocol, which may never send a line break.
    const bool not_http =
        state_ == State::status && !Bytes{"HTTP/1."}.starts_with(Bytes{line_}.substr(0, 7));
    if (not_http || line_.size() > kMaxLineLength) return false;
    return !whole || read_line(trim(std::exchange(line_, {})));
  }

  bool read_line(std::string_view line) {
    switch (state_) {
      case State::status: return read_status(line);
      case State::headers: return line.empty() ? end_headers() : read_header(line);
      case State::chunk_size: {
        const auto size = parse_unsigned(trim(take_until(line, ';')), 16);
        left_ = size.value_or(0);
        state_ = left_ == 0 ? State::trailers : State::chunk;
        return size.has_value();
      }
      case State::chunk_end: state_ = State::chunk_size; return line.empty();
      default: state_ = line.empty() ? State::done : state_; return true;
    }
  }

  bool read_status(std::string_view line) {
    keep_alive_ = take_until(line, ' ') == "HTTP/1.1";
    const std::uint64_t status = parse_unsigned(take_until(line, ' ')).value_or(0);
    if (status < 100 || status > 599) return false;
    reply_ = {static_cast<int>(status)};
    state_ = State::headers;
    return true;
  }

  bool read_header(std::string_view line) {
    header_bytes_ += line.size() + sizeof(Headers::value_type);
    const std::string_view name = take_until(line, ':');
    reply_.headers.emplace_back(name, trim(line));
    return header_bytes_ <= kMaxKeptLength;
  }

  bool end_headers() {
    const auto has = [&](std::string_view name, std::string_view word) {
      return lowercase(find_header(reply_.headers, name)).find(word) != std::string::npos;
    };
    const std::string_view length = find_header(reply_.headers, "content-length");
    keep_alive_ = keep_alive_ && !has("connection", "close");
    if (reply_.status < 200) {
      state_ = State::status;
    } else if (method_ == Method::connect || reply_.status == 204 || reply_.status == 304) {
      state_ = State::done;
    } else if (has("transfer-encoding", "chunked")) {
      state_ = State::chunk_size;
    } else {
      // Without a length the content ends with the connection.
      const auto size = length.empty() ? UINT64_MAX : parse_unsigned(length);
      if (!size) return false;
      left_ = *size;
      state_ = left_ == 0 ? State::done : State::content;
    }
    return true;
  }

  Method method_;
  State state_ = State::status;
  Reply reply_;
  std::string line_;
  std::uint64_t left_ = 0;
  std::size_t received_ = 0;
  std::size_t header_bytes_ = 0;
  bool keep_alive_ = false;
};

}  // namespace sideband::detail
