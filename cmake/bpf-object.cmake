# sideband_bpf_object(NAME SOURCE [FLAGS...]) compiles SOURCE to NAME.bpf.o in the current build
# folder, with BTF and line info, as the target NAME_bpf.

find_program(SIDEBAND_CLANG NAMES clang clang-14 REQUIRED)

function(sideband_bpf_object name source)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o")
  add_custom_command(OUTPUT "${object}"
    COMMAND "${SIDEBAND_CLANG}" -target bpf -O2 -g -Wall -Werror ${ARGN}
      -idirafter "${SIDEBAND_BPF_INCLUDE_DIR}" -idirafter "/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}"
      -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${object}" -MD -MF "${object}.d"
    DEPENDS "${source}"
    DEPFILE "${object}.d"
    VERBATIM)
  add_custom_target(${name}_bpf ALL DEPENDS "${object}")
endfunction()
