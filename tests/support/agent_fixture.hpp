#pragma once

#include "sideband/config.hpp"
#include "support/testing.hpp"
#include "workloads/burn.hpp"

namespace sideband::test {

WORKLOAD_FUNCTION inline void main_work() { workload::burn(0.2); }

/// For tests that start an agent in their own process.
class AgentApi : public Test {
 protected:
  void SetUp() override { SIDEBAND_NEEDS(user_sampling); }

  StolenTime stolen_;
  Scratch scratch_;
  Config config_{.dir = scratch_.path(),
                 .hz = 999,
                 .bpf = BpfMode::off,
                 .log = LogLevel::off,
                 .cache_dir = ""};
};

}  // namespace sideband::test
