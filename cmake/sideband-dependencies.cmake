# Defines sideband::dependencies, for the build and for the installed package alike. If something is
# not installed or too old, it sets SIDEBAND_MISSING to a message instead.

set(SIDEBAND_MISSING "")
if(TARGET sideband::dependencies)
  return()
endif()

set(_sideband_includes "")
set(_sideband_libraries "")
set(_sideband_absent "")

# Header-only dependencies have "-" for their library.
macro(_sideband_find name header library package)
  find_path(SIDEBAND_${name}_INCLUDE_DIR "${header}"
    PATH_SUFFIXES concurrentqueue concurrentqueue/moodycamel moodycamel)
  mark_as_advanced(SIDEBAND_${name}_INCLUDE_DIR)
  list(APPEND _sideband_includes "${SIDEBAND_${name}_INCLUDE_DIR}")
  if(NOT "${library}" STREQUAL "-")
    find_library(SIDEBAND_${name}_LIBRARY "${library}")
    mark_as_advanced(SIDEBAND_${name}_LIBRARY)
    list(APPEND _sideband_libraries "${SIDEBAND_${name}_LIBRARY}")
  endif()
  if(NOT SIDEBAND_${name}_INCLUDE_DIR OR "${SIDEBAND_${name}_LIBRARY}" MATCHES "NOTFOUND$")
    list(APPEND _sideband_absent "${package}")
  endif()
endmacro()

_sideband_find(BPF bpf/libbpf.h bpf libbpf-dev)
_sideband_find(URING liburing.h uring liburing-dev)
_sideband_find(DW elfutils/libdw.h dw libdw-dev)
_sideband_find(ELF gelf.h elf libelf-dev)
_sideband_find(ZSTD zstd.h zstd libzstd-dev)
_sideband_find(ZLIB zlib.h z zlib1g-dev)
_sideband_find(LZMA lzma.h lzma liblzma-dev)
_sideband_find(CARES ares.h cares libc-ares-dev)
_sideband_find(PROTOZERO protozero/pbf_writer.hpp - libprotozero-dev)
_sideband_find(QUEUE concurrentqueue.h - libconcurrentqueue-dev)

if(_sideband_absent)
  list(JOIN _sideband_absent " " _sideband_absent)
  set(SIDEBAND_MISSING
    "Sideband needs libraries that were not found. On Debian: apt-get install ${_sideband_absent}")
  return()
endif()

# A library's version is read from its header: the further arguments are the macros that hold
# its parts, the most significant first.
set(_sideband_too_old "")
function(_sideband_check_version name header package minimum)
  set(path "${SIDEBAND_${name}_INCLUDE_DIR}/${header}")
  set(parts "")
  foreach(macro IN LISTS ARGN)
    set(line "")
    if(EXISTS "${path}")
      file(STRINGS "${path}" line REGEX "^#define ${macro}[ \t]+[0-9]+" LIMIT_COUNT 1)
    endif()
    string(REGEX REPLACE "^#define ${macro}[ \t]+([0-9]+).*" "\\1" part "${line}")
    list(APPEND parts ${part})
  endforeach()
  list(JOIN parts . found)
  if(NOT found VERSION_GREATER_EQUAL minimum)
    if(NOT found)
      set(found "an older one")
    endif()
    string(APPEND _sideband_too_old " It needs ${package} ${minimum} or later, and "
      "${SIDEBAND_${name}_INCLUDE_DIR} has ${found}.")
    set(_sideband_too_old "${_sideband_too_old}" PARENT_SCOPE)
  endif()
endfunction()

_sideband_check_version(BPF bpf/libbpf_version.h libbpf 1.0 LIBBPF_MAJOR_VERSION LIBBPF_MINOR_VERSION)
_sideband_check_version(DW elfutils/version.h elfutils 186 _ELFUTILS_VERSION)
_sideband_check_version(ZSTD zstd.h zstd 1.4 ZSTD_VERSION_MAJOR ZSTD_VERSION_MINOR)
_sideband_check_version(CARES ares_version.h c-ares 1.18 ARES_VERSION_MAJOR ARES_VERSION_MINOR)
_sideband_check_version(PROTOZERO protozero/version.hpp protozero 1.7
  PROTOZERO_VERSION_MAJOR PROTOZERO_VERSION_MINOR)
# These two are known by a function, since not every release has a macro with its version.
file(STRINGS "${SIDEBAND_URING_INCLUDE_DIR}/liburing.h" _sideband_line REGEX io_uring_sqe_set_data64)
if(NOT _sideband_line)
  string(APPEND _sideband_too_old " It needs liburing 2.2 or later, and "
    "${SIDEBAND_URING_INCLUDE_DIR} has an older one.")
endif()
if(CMAKE_CXX_COMPILER_LOADED)
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(close_range unistd.h SIDEBAND_HAS_CLOSE_RANGE)
  if(NOT SIDEBAND_HAS_CLOSE_RANGE)
    string(APPEND _sideband_too_old " It needs glibc 2.34 or later.")
  endif()
endif()
if(_sideband_too_old)
  string(CONCAT SIDEBAND_MISSING "A library is too old for Sideband.${_sideband_too_old} "
    "Debian 12 and Ubuntu 24.04 have newer ones. Or build one, and add its prefix to "
    "CMAKE_PREFIX_PATH in a new build folder.")
  return()
endif()

# Without OpenSSL, an https URL is an error.
option(SIDEBAND_USE_OPENSSL "Support https, if OpenSSL is installed" ON)
set(SIDEBAND_DEFINITIONS "")
if(SIDEBAND_USE_OPENSSL)
  find_package(OpenSSL 1.1.1 QUIET)
  if(OpenSSL_FOUND)
    set(SIDEBAND_DEFINITIONS SIDEBAND_WITH_OPENSSL)
    list(APPEND _sideband_includes "${OPENSSL_INCLUDE_DIR}")
    list(APPEND _sideband_libraries ${OPENSSL_LIBRARIES})
  else()
    message(STATUS "Sideband: OpenSSL was not found, so https will not work")
  endif()
endif()

list(REMOVE_DUPLICATES _sideband_includes)
add_library(sideband::dependencies INTERFACE IMPORTED GLOBAL)
set_target_properties(sideband::dependencies PROPERTIES
  INTERFACE_COMPILE_DEFINITIONS "${SIDEBAND_DEFINITIONS}"
  INTERFACE_INCLUDE_DIRECTORIES "${_sideband_includes}"
  INTERFACE_LINK_LIBRARIES "${_sideband_libraries};${CMAKE_DL_LIBS};-pthread")
