#include "views/kind_words.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "util/numbers.hpp"

namespace sideband::tool {

namespace {

std::string counted_by_plural(std::int64_t count, std::string_view plural) {
  const std::string_view singular =
      plural.substr(0, plural.size() - (plural.ends_with('s') ? 1 : 0));
  return counted(static_cast<std::uint64_t>(count), singular, plural);
}

std::string capitalized(std::string_view text) {
  std::string result{text};
  result[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(result[0])));
  return result;
}

}  // namespace

KindWords words_for(const ProfileKind& kind) {
  if (is_cpu(kind.id)) {
    return {"Hottest functions", "Hottest source lines", "library and kernel time",
            "No samples of the service: it was idle, or ran too briefly.", ""};
  }
  if (is_off_cpu(kind.id)) {
    return {"Functions that wait longest", "Source lines", "waiting",
            "No thread of the service waited.", "record --off-cpu makes them"};
  }
  if (is_probe(kind.id)) {
    return {"Functions with the most hits", "Source lines", "hits", "The service hit no probe.",
            "record --probe makes them"};
  }
  if (kind.id == BatchKind::alloc || kind.id == BatchKind::heap) {
    return {is_snapshot(kind) ? "Functions that allocated the live memory"
                              : "Functions that allocate most",
            "Source lines", std::string{kind.title}, concat("No ", kind.title, " was sampled."),
            "record --heap makes them"};
  }
  if (is_of_locks(kind.id)) {
    return {is_of_waits(kind.id) ? "Functions that wait longest for locks"
                                 : "Functions that held the locks",
            "Source lines", "waiting", "No thread of the service waited for a lock.",
            "record --locks makes them"};
  }
  if (kind.id == BatchKind::request)
    return {"", "", "", "No request has ended.",
            "record --off-cpu makes them, for a service that sets the label span_id"};
  return {concat("Functions with the most ", kind.title), "Source lines", std::string{kind.title},
          concat("The service has no ", kind.title, "."), ""};
}

std::string_view noun_of(const SampleType& type) {
  return type.name.substr(type.name.rfind('_') + 1);
}

std::string weight_title(const ProfileKind& kind) {
  if (measures_time(kind)) return "time";
  return std::string{measures_bytes(kind) ? "size" : noun_of(kind.weight())};
}

std::string format_weight(const ProfileKind& kind, double weight, int count_decimals) {
  if (measures_time(kind)) return format_time(Nanos{std::llround(std::min(weight, 0x1p62))});
  return measures_bytes(kind) ? format_bytes(weight) : fixed(weight, count_decimals);
}

std::string format_weight(const ProfileKind& kind, std::int64_t weight) {
  if (measures_time(kind)) return format_time(Nanos{weight});
  return measures_bytes(kind) ? format_bytes(static_cast<double>(weight)) : std::to_string(weight);
}

std::string format_amount(const ProfileKind& kind, const Amount& amount) {
  if (!kind.value) return counted_by_plural(amount.samples, kind.title);
  // The number of periodic samples says nothing that their weight does not.
  return concat(
      capitalized(kind.title), " ", format_weight(kind, amount.weight),
      kind.periodic ? "" : concat(" in ", counted_by_plural(amount.samples, noun_of(kind.count))));
}

std::string format_rate(const ProfileKind& kind, const Amount& amount, Nanos duration) {
  if (!measures_time(kind)) {
    const double rate = rate_over(static_cast<std::uint64_t>(amount.weight), duration);
    return concat(format_weight(kind, rate, 1), " a second");
  }
  const double share = percent(amount.time(), duration);
  return is_cpu(kind.id) ? concat(format_percent(share), " of a core")
                         : concat(fixed(share / 100, 2), " threads on average");
}

}  // namespace sideband::tool
