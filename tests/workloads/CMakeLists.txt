# Programs whose true profile is known. They are built as services are: optimized, and without frame
# pointers.
add_compile_options(-O2 -fomit-frame-pointer)
link_libraries(sideband_warnings -pthread ${CMAKE_DL_LIBS})

add_executable(shares shares.cpp)
add_executable(loader loader.cpp)
add_executable(host host.cpp)
add_executable(bpf_runner bpf_runner.cpp)
target_link_libraries(bpf_runner PRIVATE sideband::dependencies)

add_library(slow_lookup MODULE slow_lookup.cpp)
add_library(alpha MODULE plugin.cpp)
target_compile_definitions(alpha PRIVATE PLUGIN_WORK=alpha_work PLUGIN_NUMBER=1)
add_library(omega MODULE plugin.cpp)
target_compile_definitions(omega PRIVATE PLUGIN_WORK=omega_work PLUGIN_NUMBER=2)

# One program and library through each linker, with and without PIE.
add_library(frames_code OBJECT frames.cpp)
add_library(plugin_code OBJECT plugin.cpp)
target_compile_definitions(plugin_code PRIVATE PLUGIN_WORK=linked_work PLUGIN_NUMBER=3)
set_target_properties(frames_code plugin_code PROPERTIES POSITION_INDEPENDENT_CODE ON)
foreach(linker IN ITEMS bfd gold lld mold)
  add_library(linked_${linker} SHARED $<TARGET_OBJECTS:plugin_code>)
  target_link_options(linked_${linker} PRIVATE -fuse-ld=${linker})
  foreach(kind IN ITEMS pie no-pie)
    add_executable(frames_${linker}_${kind} $<TARGET_OBJECTS:frames_code>)
    target_link_libraries(frames_${linker}_${kind} PRIVATE linked_${linker})
    target_link_options(frames_${linker}_${kind} PRIVATE -fuse-ld=${linker} -${kind})
  endforeach()
endforeach()

sideband_bpf_object(split split.bpf.c)
sideband_bpf_object(left split.bpf.c -DPROGRAM=left -DQUARTER=100)
sideband_bpf_object(right split.bpf.c -DPROGRAM=right -DQUARTER=100)
sideband_bpf_object(empty split.bpf.c -DPROGRAM=empty -DQUARTER=0)
sideband_bpf_object(tail_call cases.bpf.c -DCASE_TAIL_CALL)
sideband_bpf_object(hot_last cases.bpf.c -DCASE_HOT_LAST)
sideband_bpf_object(on_switch cases.bpf.c)
