find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_subdirectory(workloads)

# Optimizing the tests themselves would cost more time than it saves.
add_compile_options(-O0)

add_library(sideband_test_support STATIC
  support/process.cpp support/recording.cpp support/samples.cpp support/servers.cpp support/testing.cpp)
target_include_directories(sideband_test_support PUBLIC .)
target_compile_definitions(sideband_test_support PRIVATE
  SIDEBAND_TOOL="$<TARGET_FILE:sideband_tool>"
  SIDEBAND_PRELOAD="$<TARGET_FILE:sideband-preload>"
  SIDEBAND_SOURCE="${PROJECT_SOURCE_DIR}"
  SIDEBAND_BUILD="${PROJECT_BINARY_DIR}")
target_link_libraries(sideband_test_support PUBLIC
  sideband_tool_parts sideband_warnings GTest::gmock_main nlohmann_json::nlohmann_json)

# These run against the real kernel. They come first, since they take longest to compile.
add_executable(system_tests
  packaging/packaging_test.cpp
  system/accuracy_test.cpp
  system/agent_test.cpp
  system/arrangement_test.cpp
  system/bpf_lifecycle_test.cpp
  system/bpf_sharing_test.cpp
  system/bpf_test.cpp
  system/bpf_views_test.cpp
  system/doctor_test.cpp
  system/fork_test.cpp
  system/host_test.cpp
  system/labels_test.cpp
  system/lines_test.cpp
  system/modules_test.cpp
  system/off_cpu_test.cpp
  system/privileges_test.cpp
  system/probe_values_test.cpp
  system/probes_test.cpp
  system/real_input_test.cpp
  system/stacks_test.cpp
  system/timers_test.cpp
  upload/backends_test.cpp
  upload/collect_test.cpp
  upload/outage_test.cpp
  upload/transport_test.cpp)
target_link_libraries(system_tests PRIVATE sideband_test_support)

# Workloads go by their own CPU clocks, so most tests can share the machine. These need all of its
# CPUs or BPF programs to themselves.
set(alone "Accuracy.*:AgentApi.*:Bpf*:Demo.*:Modules.Churn*")
string(JOIN : long_alone AgentApi.Churning* AgentApi.Cycles* AgentApi.Losses* AgentApi.StaysOn*
  BpfSharing.* BpfLifecycle.MemoryLevelsOff* Bpf/BpfShortLives.*/2 BpfViews.* Demo.*)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${alone}-${long_alone}"
  PROPERTIES TIMEOUT 240 RUN_SERIAL ON)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${long_alone}"
  PROPERTIES TIMEOUT 240 RUN_SERIAL ON LABELS long)
string(JOIN : long Packaging.* Forks.Redis* Forks.TenThousand* *RoutesThatAlternate*/1
  *Backends.GetABatchWithTooMany* Transport.Survives*)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${long}"
  PROPERTIES TIMEOUT 480 LABELS long)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "*-${alone}:${long}"
  PROPERTIES TIMEOUT 240)

# These need neither privilege nor perf events.
add_executable(unit_tests
  base/environment_test.cpp
  base/label_log_test.cpp
  bpf/program_cache_test.cpp
  delivery/file_sink_test.cpp
  delivery/http_test.cpp
  delivery/spool_test.cpp
  os/descriptor_test.cpp
  os/quick_clock_test.cpp
  os/text_test.cpp
  perf/ring_test.cpp
  probe/parser_test.cpp
  profile/format_test.cpp
  profile/golden_test.cpp
  runtime/wait_ledger_test.cpp
  symbols/demangle_test.cpp
  symbols/kernel_symbols_test.cpp
  unwind/unwinder_test.cpp)
target_link_libraries(unit_tests PRIVATE sideband_test_support)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

add_subdirectory(tools)
