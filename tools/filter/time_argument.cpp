#include "filter/time_argument.hpp"

#include <algorithm>
#include <chrono>

#include "sideband/detail/config/values.hpp"

namespace sideband::tool {
namespace {

/// Up to the year 2255, nanoseconds fit.
constexpr std::chrono::seconds kLatestSecond{9'000'000'000};
/// A smaller number is taken for a duration, and not for a Unix time.
constexpr std::chrono::seconds kEarliestSecond{100'000'000};

bool skip_one_of(std::string_view& text, std::string_view letters) {
  if (text.empty() || letters.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<unsigned> take_digits(std::string_view& text, std::size_t count, unsigned limit) {
  const auto number = parse_unsigned(text.substr(0, count));
  if (text.size() < count || !number || *number > limit) return std::nullopt;
  text.remove_prefix(count);
  return static_cast<unsigned>(*number);
}

/// Removes `.DIGITS`, if that starts `text`. A double would lose the nanoseconds of a date.
Nanos take_fraction(std::string_view& text) {
  Nanos fraction{};
  if (!skip_one_of(text, ".")) return fraction;
  for (Nanos place = std::chrono::milliseconds{100}; const auto digit = take_digits(text, 1, 9);
       place /= 10) {
    fraction += place * *digit;
  }
  return fraction;
}

/// `HH:MM`, with or without seconds.
std::optional<Nanos> take_time_of_day(std::string_view& text) {
  const auto hour = take_digits(text, 2, 23);
  const auto minute = skip_one_of(text, ":") ? take_digits(text, 2, 59) : std::nullopt;
  const auto second = skip_one_of(text, ":") ? take_digits(text, 2, 60) : 0U;
  if (!hour || !minute || !second) return std::nullopt;
  return std::chrono::seconds{*hour * 3600 + *minute * 60 + *second} + take_fraction(text);
}

/// How far the zone is ahead of UTC.
std::optional<Nanos> parse_zone(std::string_view text) {
  if (text.empty() || is_one_of(lowercase(text), "z utc")) return Nanos{};
  const int sign = text.starts_with('-') ? -1 : 1;
  const auto hours = skip_one_of(text, "+-") ? take_digits(text, 2, 23) : std::nullopt;
  const auto minutes = skip_one_of(text, ":") || !text.empty() ? take_digits(text, 2, 59) : 0U;
  if (!hours || !minutes || !text.empty()) return std::nullopt;
  return sign * std::chrono::minutes{*hours * 60 + *minutes};
}

std::optional<Nanos> parse_date(std::string_view text) {
  const auto year = take_digits(text, 4, 2254);
  const auto month = skip_one_of(text, "-") ? take_digits(text, 2, 12) : std::nullopt;
  const auto day = skip_one_of(text, "-") ? take_digits(text, 2, 31) : std::nullopt;
  if (!year || !month || !day || *year < 1970) return std::nullopt;
  const std::chrono::year_month_day date{std::chrono::year{static_cast<int>(*year)},
                                         std::chrono::month{*month}, std::chrono::day{*day}};
  const auto time = skip_one_of(text, "Tt ") ? take_time_of_day(text) : Nanos{};
  const auto zone = parse_zone(trim(text));
  if (!date.ok() || !time || !zone) return std::nullopt;
  return std::chrono::sys_days{date}.time_since_epoch() + *time - *zone;
}

/// As in the name of a recording: `20260131T235959Z`.
std::optional<Nanos> parse_compact_date(std::string_view text) {
  if (text.size() < 15 || text[8] != 'T') return std::nullopt;
  return parse_date(concat(text.substr(0, 4), "-", text.substr(4, 2), "-", text.substr(6, 5), ":",
                           text.substr(11, 2), ":", text.substr(13)));
}

std::optional<Nanos> parse_unix_time(std::string_view text) {
  const std::string_view whole = text.substr(0, text.find('.'));
  text.remove_prefix(whole.size());
  const Nanos fraction = take_fraction(text);
  const std::chrono::seconds seconds{static_cast<std::int64_t>(parse_unsigned(whole).value_or(0))};
  if (!text.empty() || seconds < kEarliestSecond || seconds > kLatestSecond) return std::nullopt;
  return seconds + fraction;
}

}  // namespace

Nanos TimeArgument::within(const TimeRange& recording) const noexcept {
  if (base == Base::epoch) return offset;
  if (base == Base::end) return recording.to - offset;
  return recording.from + std::min(offset, Nanos::max() - recording.from);
}

std::optional<TimeArgument> parse_time_argument(std::string_view typed) {
  typed = unquote(typed);
  for (const std::optional<Nanos>& time :
       {parse_date(typed), parse_compact_date(typed), parse_unix_time(typed)}) {
    if (time) return TimeArgument{TimeArgument::Base::epoch, *time, std::string{typed}};
  }
  std::string_view length = typed;
  skip_one_of(length, "+-");
  const auto offset = parse_duration(length);
  if (!offset || *offset >= kEarliestSecond) return std::nullopt;
  return TimeArgument{typed.starts_with('-') ? TimeArgument::Base::end : TimeArgument::Base::start,
                      *offset, std::string{typed}};
}

}  // namespace sideband::tool
