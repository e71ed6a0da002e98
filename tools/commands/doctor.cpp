#include <algorithm>

#include "commands/commands.hpp"
#include "live/machine_checks.hpp"
#include "sideband/config.hpp"
#include "util/output_file.hpp"
#include "views/json.hpp"
#include "views/table.hpp"

namespace sideband::tool {
namespace {

const char* outcome_word(Check::Outcome outcome) {
  if (outcome == Check::Outcome::limited) return "limited";
  return outcome == Check::Outcome::works ? "yes" : "no";
}

/// What an agent would use here; empty if it would not start.
std::string sampler_in_use(const std::vector<Check>& checks, const Config& config) {
  const SamplerMode mode = config.sampler;
  const auto usable = [&](std::string_view name) {
    return std::any_of(checks.begin(), checks.end(), [&](const Check& at) {
      return at.name == name && at.outcome != Check::Outcome::fails;
    });
  };
  if (!usable("settings")) return {};
  if (usable("timer") && prefers_timers(config)) return "timer";
  if (mode != SamplerMode::timer && usable("perf")) return "perf";
  return mode != SamplerMode::perf && usable("timer") ? "timer" : "";
}

std::string checks_json(const std::vector<Check>& checks, const std::string& sampler) {
  Json results = Json::object();
  for (const Check& check : checks)
    results[check.name] = {{"works", outcome_word(check.outcome)}, {"detail", check.detail}};
  return dump({{"sampler", sampler.empty() ? Json{} : Json(sampler)}, {"checks", results}});
}

std::string checks_text(const std::vector<Check>& checks, const std::string& sampler) {
  constexpr std::string_view kIndent = "           ";
  std::string text;
  for (const Check& check : checks) {
    std::string word = outcome_word(check.outcome);
    word.resize(kIndent.size() - 2, ' ');
    text +=
        concat(word, check.title, "\n",
               check.detail.empty() ? "" : wrap(printable(check.detail), kIndent, output_width()));
  }
  if (sampler.empty()) return text + "\nAn agent could not profile here.\n";
  return concat(text, "\nAn agent would sample with ", sampler == "perf" ? "perf events" : "timers",
                " here.\n");
}

}  // namespace

ExitStatus run_doctor(const DoctorOptions& options) {
  Config config = Config::from_env();
  if (!config.error.empty())
    config = {.cache_dir = config.cache_dir, .error = config.error, .warnings = config.warnings};
  const std::vector<Check> checks = check_machine(config);
  const std::string sampler = sampler_in_use(checks, config);
  const auto written = write_standard_output(options.json ? checks_json(checks, sampler)
                                                          : checks_text(checks, sampler));
  if (!written) return fail(written.error());
  return sampler.empty() ? ExitStatus::failed : ExitStatus::done;
}

}  // namespace sideband::tool
