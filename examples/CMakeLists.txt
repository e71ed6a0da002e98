add_executable(shop shop.cpp)
if(SIDEBAND_BUILD_TESTS)
  # The preload library's source is the same one line, and it is slow to compile.
  target_sources(shop PRIVATE $<TARGET_OBJECTS:sideband-preload>)
else()
  target_sources(shop PRIVATE profiler.cpp)
endif()
target_link_libraries(shop PRIVATE sideband::sideband sideband_warnings)
set_target_properties(shop PROPERTIES UNITY_BUILD OFF)

add_executable(customers customers.cpp)
target_link_libraries(customers PRIVATE sideband::dependencies sideband_warnings)

sideband_bpf_object(filters filters.bpf.c)
