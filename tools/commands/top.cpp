#include <unistd.h>

#include <map>

#include "commands/commands.hpp"
#include "live/live_agent.hpp"
#include "load/recording_follower.hpp"
#include "util/output_file.hpp"
#include "util/stop_signals.hpp"
#include "views/top/terminal.hpp"

namespace sideband::tool {
namespace {

class Top {
 public:
  /// If `agent` is null, the recordings at `options.path` are followed.
  Top(const TopOptions& options, const StopSignals& stop, LiveAgent* agent)
      : options_{options},
        stop_{stop},
        agent_{agent},
        follower_{agent != nullptr ? agent->folder() : options.path, options.selection,
                  options.type.value_or(kCpuKind)},
        view_{order_named(options.sort), options.filter, options.type.has_value()} {}

  Result<void> print_snapshots() {
    for (bool first = true;; first = false) {
      if ((agent_ != nullptr || !first) && stop_.wait(options_.interval)) return {};
      if (auto refreshed = refresh(); !refreshed) return refreshed;
      if (auto matched = first ? follower_.preparer().check() : Result<void>{}; !matched)
        return matched;
      if (options_.once && !has_data_) return Error{concat("no intact batch in ", options_.path)};
      auto written = write_standard_output(options_.json ? view_.json()
                                                         : concat(first ? "" : "\n", snapshot()));
      if (!written && written.error().code == EPIPE) return {};
      if (!written || options_.once) return written;
    }
  }

  Result<void> interact() {
    if (agent_ == nullptr) {
      if (auto refreshed = refresh(); !refreshed) return refreshed;
      if (auto matched = follower_.preparer().check(); !matched) return matched;
    }
    const auto terminal = Terminal::open();
    if (!terminal) return terminal.error();
    for (Instant next = now(); !stop_.wait({}) && (*terminal)->interact(view_);) {
      if (now() < next) continue;
      if (auto refreshed = refresh(); !refreshed) return refreshed;
      (*terminal)->draw(view_);
      next = now() + options_.interval;
    }
    return {};
  }

 private:
  static TopOrder order_named(const std::string& name) {
    const std::map<std::string, TopOrder> orders{{"cpu", TopOrder::cpu},
                                                 {"runs", TopOrder::runs},
                                                 {"name", TopOrder::name},
                                                 {"id", TopOrder::id}};
    return orders.at(name);
  }

  Result<void> refresh() {
    if (agent_ != nullptr) {
      if (auto flushed = agent_->flush(); !flushed) return flushed;
    }
    MergedProfile merged = follower_.update();
    if (agent_ != nullptr) add_cached_loaders(merged.programs);
    has_data_ = merged.batches != 0;
    view_.update(std::move(merged));
    return {};
  }

  [[nodiscard]] std::string snapshot() const {
    const std::size_t width = output_width();
    const TopView::Page page = view_.page(width);
    std::string text;
    for (const std::string& line : page.heading) text += line + "\n";
    for (const std::string& line : page.rows) text += line + "\n";
    for (const std::string& warning : page.warnings) text += wrap(warning, "! ", width);
    return text;
  }

  const TopOptions& options_;
  const StopSignals& stop_;
  LiveAgent* agent_;
  RecordingFollower follower_;
  TopView view_;
  bool has_data_ = false;
};

}  // namespace

ExitStatus run_top(const TopOptions& options) {
  const StopSignals stop;
  std::unique_ptr<LiveAgent> agent;
  if (options.path.empty()) {
    auto started = LiveAgent::start_temporary(/*counters=*/true);
    if (!started) return fail(started.error());
    agent = std::move(*started);
  } else if (::access(options.path.c_str(), R_OK) != 0) {
    return fail(system_error(options.path, errno));
  }
  Top top{options, stop, agent.get()};
  const bool on_terminal = ::isatty(STDIN_FILENO) != 0 && ::isatty(STDOUT_FILENO) != 0;
  const Result<void> outcome =
      on_terminal && !options.once && !options.json ? top.interact() : top.print_snapshots();
  return outcome ? ExitStatus::done : fail(outcome.error());
}

}  // namespace sideband::tool
