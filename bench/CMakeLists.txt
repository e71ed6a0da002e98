find_package(benchmark REQUIRED)

add_executable(sideband_bench stages.cpp)
target_link_libraries(sideband_bench PRIVATE
  sideband::sideband sideband_warnings benchmark::benchmark_main)

add_executable(collector_load collector_load.cpp)
target_link_libraries(collector_load PRIVATE sideband::sideband sideband_warnings)

foreach(program IN ITEMS churn label_cost loads many_stacks probe_cost repeat)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE sideband::sideband sideband_warnings)
endforeach()
target_include_directories(repeat PRIVATE ../tools)
target_compile_options(probe_cost PRIVATE -g)

add_executable(hook_cost hook_cost.cpp)
target_link_libraries(hook_cost PRIVATE sideband_warnings -pthread)

add_executable(brief brief.cpp)
target_link_libraries(brief PRIVATE sideband_warnings)

add_library(floor MODULE floor.cpp)
target_link_libraries(floor PRIVATE sideband::sideband sideband_warnings)

add_executable(start_cost start_cost.cpp)
target_link_libraries(start_cost PRIVATE sideband::compiled sideband_warnings)
