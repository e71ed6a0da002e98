add_executable(shop shop.cpp profiler.cpp)
target_link_libraries(shop PRIVATE sideband::sideband sideband_warnings)

add_executable(customers customers.cpp)
target_link_libraries(customers PRIVATE sideband::dependencies sideband_warnings)

sideband_bpf_object(filters filters.bpf.c)
add_custom_target(sideband_examples DEPENDS shop customers filters_bpf)
