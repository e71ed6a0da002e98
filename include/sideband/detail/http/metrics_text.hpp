#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "sideband/detail/http/message.hpp"
#include "sideband/detail/os/clock.hpp"

namespace sideband::detail {

/// Writes metrics in Prometheus's text format.
class MetricsText {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  /// Begins a metric. One whose name ends in `_total` is a counter, and any other a gauge.
  MetricsText& metric(std::string_view name, std::string_view help) {
    name_ = name;
    text_ += concat("# HELP ", name, " ", help, "\n# TYPE ", name,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
    return *this;
  }

  void value(std::uint64_t number, Labels labels = {}) { line(std::to_string(number), labels); }

  /// In seconds.
  void value(Nanos time, Labels labels = {}) {
    const auto micros = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0)) / 1000;
    line(concat(std::to_string(micros / 1'000'000), ".", zero_padded(micros % 1'000'000, 6)),
         labels);
  }

  [[nodiscard]] HttpResponse response() const {
    return {200, text_, {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}};
  }

 private:
  void line(const std::string& number, Labels labels) {
    text_ += name_;
    for (const auto& label : labels) {
      text_ += concat(&label == labels.begin() ? "{" : ",", label.first, "=\"");
      for (const char letter : printable(label.second)) {
        if (letter == '"' || letter == '\\') text_ += '\\';
        text_ += letter;
      }
      text_ += '"';
    }
    text_ += concat(labels.size() != 0 ? "} " : " ", number, "\n");
  }

  std::string name_;
  std::string text_;
};

}  // namespace sideband::detail
