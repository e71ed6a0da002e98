#pragma once

#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sideband/detail/agent/features.hpp"
#include "sideband/detail/config/variables.hpp"
#include "sideband/detail/os/seccomp.hpp"
#include "sideband/detail/output/identity.hpp"
#include "sideband/detail/process/fork_safety.hpp"

namespace sideband::detail {

/// What is decided at the agent's start. It never changes, so a child that takes over can use it
/// whatever the parent's threads were doing at the fork.
struct Plan {
  Config config;
  std::vector<SourceFactory> sources = {};
  std::vector<SinkFactory> sinks = {};
  std::optional<FileIdentity> standard_error = FileIdentity::of(STDERR_FILENO);
  SeccompState seccomp = {};
  bool children_may_have_threads = true;

  /// Checks all that can be checked before a thread is started. Call it on the application's
  /// thread.
  static Result<std::shared_ptr<const Plan>> make(const Config& given) {
    if (const auto valid = validate(given); !valid) return valid.error();
    auto plan = std::make_shared<Plan>(Plan{given});
    Config& config = plan->config;
    resolve_names(config);
    if (config.fork == ForkMode::follow) plan->check_allocator();
    for (const auto row : kSinks) {
      auto sink = row(config);
      if (!sink) return sink.error();
      if (*sink) plan->sinks.push_back(std::move(*sink));
    }
    for (const auto row : kSources) {
      if (SourceFactory source = row(config); source.open)
        plan->sources.push_back(std::move(source));
    }
    return std::shared_ptr<const Plan>{std::move(plan)};
  }

 private:
  /// The application may change its working folder and its arguments later.
  static void resolve_names(Config& config) {
    for (std::string* path : {&config.dir, &config.cache_dir, &config.vmlinux, &config.log_file}) {
      if (!path->empty()) *path = absolute_path(*path);
    }
    for (std::string& dir : config.debug_dirs) dir = absolute_path(dir);
    if (const auto address = ListenAddress::parse(config.listen); address && !address->path.empty())
      config.listen = concat("unix:", absolute_path(address->path));
    if (config.service.empty()) config.service = program_name();
  }

  void check_allocator() {
    static const std::string& file =
        *new std::string{unknown_allocator()};  // Before any hook of ours.
    if (file.empty()) return;
    children_may_have_threads = false;
    config.warnings.push_back(concat("forked children are profiled only while this process lives: ",
                                     file, " replaces malloc, which may be locked in a child"));
  }
};

}  // namespace sideband::detail
