add_executable(shop shop.cpp profiler.cpp)
target_link_libraries(shop PRIVATE sideband::compiled sideband::dependencies sideband_warnings)
set_target_properties(shop PROPERTIES UNITY_BUILD OFF)

enable_language(C)
add_executable(primes primes.c)
target_link_libraries(primes PRIVATE sideband::compiled_shared sideband_warnings)
set_target_properties(primes PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

add_executable(customers customers.cpp)
target_link_libraries(customers PRIVATE sideband::dependencies sideband_warnings)

sideband_bpf_object(filters filters.bpf.c)
