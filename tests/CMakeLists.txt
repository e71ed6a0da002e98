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
file(GLOB system_sources CONFIGURE_DEPENDS packaging/*_test.cpp system/*_test.cpp upload/*_test.cpp)
add_executable(system_tests ${system_sources})
target_link_libraries(system_tests PRIVATE sideband_test_support)
add_subdirectory(http/mixed_build)

# Workloads go by their own CPU clocks, so most tests can share the machine. These need all of its
# CPUs or BPF programs to themselves. A thread that shares a CPU may miss the ticks that timers need.
set(alone "Accuracy*:AgentApi.*:Bpf*:Demo.*:Modules.Churn*:Restrictions.RealTime*:Stacks.ThreadCreation:Suites.*:Timers*")
string(JOIN : long_alone AgentApi.* Bpf.Own* Bpf.ProgramLoadedAfter* Bpf.Debians* Bpf.SelfAndOff* Bpf.TwoAgents*
  Bpf.Bulky* Accuracy.EightProcesses* BpfSharing.* Bpf/BpfShortLives.* BpfViews.* Demo.* Suites.*
  Import.* BpfLifecycle.* Accuracy/ShortTasks.* Accuracy/Services.* Accuracy/Database.* Accuracy/*/WithPerfmon
  Users/Tree.*/Ordinary Users/Changes.*/Ordinary Users/Pull.*/Ordinary Users/Surroundings.*/Ordinary Users/Jit.*/Ordinary
  Users/DeepStacks.Reach* Users/Changes.RateChanges*)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${alone}-${long_alone}"
  PROPERTIES TIMEOUT 240 RUN_SERIAL ON)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${long_alone}"
  PROPERTIES TIMEOUT 240 RUN_SERIAL ON LABELS long)
string(JOIN : long Packaging.* CompiledPackage.Serves* CompiledPackage.Another* Forks.Redis* Forks.TenThousand* *RoutesThatAlternate*/1
  Each/Backends.* OneBackend.* Transport.* Outage.* SuddenEnd.* RealInput.* Users/Surroundings.*
  All/Linkers.* Users/DeepStacks.* Users/Jit.* Steps/Dropping.* Dropping.Listener* Machines.* Languages.* Builds.*
  Import.* Users/Tree.* Users/RootsTree.* Users/Changes.* Users/Pull.* Collect.HalfSent* Each/SuddenEndBy.*
  Outside.* Witness.* Allocators/* Users/Heap.Sanitizers*)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "${long}-${long_alone}"
  PROPERTIES TIMEOUT 480 LABELS long)
gtest_discover_tests(system_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "*-${alone}:${long}"
  PROPERTIES TIMEOUT 240)

# The other folders mirror the library's. Their tests need neither privilege nor perf events.
file(GLOB unit_sources CONFIGURE_DEPENDS */*_test.cpp)
file(GLOB tool_sources CONFIGURE_DEPENDS tools/*_test.cpp)
list(REMOVE_ITEM unit_sources ${system_sources} ${tool_sources})
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE sideband_test_support)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "*-Page.*" PROPERTIES TIMEOUT 120)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "Page.*" PROPERTIES TIMEOUT 240 LABELS long)

add_subdirectory(tools)
