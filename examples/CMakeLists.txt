add_executable(shop shop.cpp)
if(SIDEBAND_BUILD_TESTS)
  # The agent is slow to compile, and the preload library's objects start it in the same way.
  target_sources(shop PRIVATE
    $<TARGET_OBJECTS:sideband-preload> $<TARGET_OBJECTS:sideband_compiled_agent>)
else()
  target_sources(shop PRIVATE profiler.cpp)
endif()
target_link_libraries(shop PRIVATE sideband::sideband sideband_warnings)
set_target_properties(shop PROPERTIES UNITY_BUILD OFF)

add_executable(customers customers.cpp)
target_link_libraries(customers PRIVATE sideband::dependencies sideband_warnings)

sideband_bpf_object(filters filters.bpf.c)
