find_package(benchmark REQUIRED)

add_executable(sideband_bench stages.cpp)
target_link_libraries(sideband_bench PRIVATE
  sideband::sideband sideband_warnings benchmark::benchmark_main)

add_executable(deep_stacks deep_stacks.cpp)
target_link_libraries(deep_stacks PRIVATE sideband_warnings)

add_executable(collector_load collector_load.cpp)
target_link_libraries(collector_load PRIVATE sideband::sideband sideband_warnings)

foreach(program IN ITEMS churn label_cost probe_cost)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE sideband::sideband sideband_warnings)
endforeach()
target_compile_options(probe_cost PRIVATE -g)
