#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "collector/agent_list.hpp"
#include "sideband/detail/os/time_text.hpp"
#include "util/console.hpp"

namespace sideband::tool {

namespace {

/// At this limit, the half that has been silent for longest is forgotten.
constexpr std::size_t kMaxListed = 16384;
constexpr std::size_t kMaxNameBytes = 256;

}  // namespace

void AgentList::note(const UploadBody& upload) {
  const std::lock_guard lock{mutex_};
  if (agents_.size() >= kMaxListed) {
    std::vector<WallTime> times;
    times.reserve(agents_.size());
    for (const auto& [instance, agent] : agents_) times.push_back(agent.heard_at);
    std::sort(times.begin(), times.end());
    std::erase_if(agents_, [&](const auto& entry) {
      return entry.second.heard_at <= times[times.size() / 2];
    });
  }
  Agent& agent = agents_[upload.instance.substr(0, kMaxNameBytes)];
  agent = {printable(upload.service.substr(0, kMaxNameBytes)),
           printable(upload.hostname.substr(0, kMaxNameBytes)), upload.pid, agent.batches + 1,
           wall_now()};
}

std::string AgentList::json() const {
  const std::lock_guard lock{mutex_};
  std::multimap<WallTime, nlohmann::ordered_json, std::greater<>> sorted;
  for (const auto& [instance, agent] : agents_) {
    sorted.emplace(agent.heard_at,
                   nlohmann::ordered_json{{"service", agent.service},
                                          {"host", agent.host},
                                          {"pid", agent.pid},
                                          {"instance", printable(instance)},
                                          {"batches", agent.batches},
                                          {"last_heard", utc_text(agent.heard_at)}});
  }
  std::string text = "[";
  for (const auto& [time, agent] : sorted)
    text += concat(text.size() > 1 ? ",\n" : "\n", agent.dump());
  return text + "\n]\n";
}

void AgentList::add_metrics(MetricsText& text) const {
  const std::lock_guard lock{mutex_};
  std::map<std::pair<std::string_view, std::string_view>, WallTime> latest;
  for (const auto& [instance, agent] : agents_) {
    WallTime& time = latest[{agent.service, agent.host}];
    time = std::max(time, agent.heard_at);
  }
  text.metric("sideband_collector_last_heard_timestamp_seconds",
              "When a service last uploaded from a host.");
  for (const auto& [names, time] : latest)
    text.value(time.time_since_epoch(), {{"service", names.first}, {"host", names.second}});
}

}  // namespace sideband::tool
