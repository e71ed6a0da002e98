add_executable(shop shop.cpp profiler.cpp)
target_link_libraries(shop PRIVATE sideband::sideband sideband_warnings)
set_target_properties(shop PROPERTIES UNITY_BUILD OFF)

add_executable(customers customers.cpp)
target_link_libraries(customers PRIVATE sideband::dependencies sideband_warnings)

sideband_bpf_object(filters filters.bpf.c)
