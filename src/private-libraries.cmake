# Makes the preload library load its dependencies itself; see private_libraries.cpp.

set(weakened "")
set(static_libraries "")

# Adds a library to the GROUP that is loaded together. The further arguments are how the names of
# its functions begin.
macro(sideband_load_privately group file)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${file}" OUTPUT_VARIABLE headers ERROR_QUIET)
  if(headers MATCHES "SONAME +([^\n]+)")
    get_filename_component(folder "${file}" DIRECTORY)
    string(APPEND ${group}_LIBRARIES "${folder}/${CMAKE_MATCH_1}:")
    foreach(prefix IN ITEMS ${ARGN})
      string(APPEND ${group}_PREFIXES "${prefix}:")
      list(APPEND weakened "--weaken-symbol=${prefix}*")
    endforeach()
  else()
    list(APPEND static_libraries "${file}")
  endif()
endmacro()

sideband_load_privately(SIDEBAND "${SIDEBAND_ZLIB_LIBRARY}" deflate crc32)
sideband_load_privately(SIDEBAND "${SIDEBAND_ZSTD_LIBRARY}" ZSTD_)
sideband_load_privately(SIDEBAND "${SIDEBAND_LZMA_LIBRARY}" lzma_)
sideband_load_privately(SIDEBAND "${SIDEBAND_ELF_LIBRARY}" elf_ gelf_)
sideband_load_privately(SIDEBAND "${SIDEBAND_DW_LIBRARY}" dwarf_ dwelf_)
sideband_load_privately(SIDEBAND "${SIDEBAND_BPF_LIBRARY}" bpf_ btf_ libbpf_)
sideband_load_privately(SIDEBAND "${SIDEBAND_URING_LIBRARY}" io_uring_ __io_uring_)
sideband_load_privately(SIDEBAND_UPLOAD "${SIDEBAND_CARES_LIBRARY}" ares_)
if(SIDEBAND_DEFINITIONS)
  sideband_load_privately(SIDEBAND_TLS "${OPENSSL_CRYPTO_LIBRARY}" BIO_ ERR_ OPENSSL_ X509_)
  sideband_load_privately(SIDEBAND_TLS "${OPENSSL_SSL_LIBRARY}" SSL_ TLS_)
endif()

foreach(group IN ITEMS SIDEBAND SIDEBAND_UPLOAD SIDEBAND_TLS)
  set_property(SOURCE private_libraries.cpp APPEND PROPERTY COMPILE_DEFINITIONS
    "${group}_LIBRARIES=\"${${group}_LIBRARIES}\"" "${group}_PREFIXES=\"${${group}_PREFIXES}\"")
endforeach()

# objcopy cannot change an object that is compiled only at the link.
target_compile_options(sideband_agent_code PRIVATE -fno-lto)
add_custom_command(OUTPUT agent-weak.o VERBATIM
  COMMAND "${CMAKE_OBJCOPY}" --wildcard ${weakened} $<TARGET_OBJECTS:sideband_agent_code> agent-weak.o
  DEPENDS sideband_agent_code $<TARGET_OBJECTS:sideband_agent_code>)
target_sources(sideband-preload PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/agent-weak.o")
target_link_libraries(sideband-preload PRIVATE ${static_libraries})
target_link_options(sideband-preload PRIVATE "LINKER:-z,defs" "LINKER:--as-needed")
