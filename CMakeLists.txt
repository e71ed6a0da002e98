cmake_minimum_required(VERSION 3.22)

file(STRINGS include/sideband/detail/os/version.hpp version_line REGEX "kVersion = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(sideband VERSION ${version} LANGUAGES CXX
  DESCRIPTION "A profiler that a Linux service carries inside itself")

option(SIDEBAND_BUILD_LIBRARIES "Build the compiled and preload libraries" ${PROJECT_IS_TOP_LEVEL})
option(SIDEBAND_BUILD_TOOLS "Build the sideband command, with those libraries" ${PROJECT_IS_TOP_LEVEL})
option(SIDEBAND_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SIDEBAND_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SIDEBAND_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SIDEBAND_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11) OR
   (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14))
  message(FATAL_ERROR "Sideband needs GCC 11 or Clang 14, or later. "
    "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}.")
endif()
include(cmake/sideband-dependencies.cmake)
if(SIDEBAND_MISSING)
  message(FATAL_ERROR "${SIDEBAND_MISSING}")
endif()

add_library(sideband INTERFACE)
add_library(sideband::sideband ALIAS sideband)
target_compile_features(sideband INTERFACE cxx_std_20)
target_include_directories(sideband INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(sideband INTERFACE sideband::dependencies)

# Plain lib/ unless the packager chooses otherwise: LD_PRELOAD needs a path that people can type.
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
endif()
include(GNUInstallDirs)
# The build tree mirrors the installed one, so `sideband record` finds the preload library in both.
file(RELATIVE_PATH SIDEBAND_BIN_TO_LIB "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")

add_library(sideband_warnings INTERFACE)
target_compile_options(sideband_warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion)

if(SIDEBAND_BUILD_LIBRARIES OR SIDEBAND_BUILD_TOOLS OR SIDEBAND_BUILD_TESTS)
  set(SIDEBAND_BUILD_LIBRARIES ON)
  add_subdirectory(src)
else()
  # Another project gets sideband::compiled all the same. It is built only if something links it.
  add_subdirectory(src EXCLUDE_FROM_ALL)
endif()
if(SIDEBAND_INSTALL)
  include(cmake/packaging.cmake)
endif()
if(SIDEBAND_BUILD_TOOLS OR SIDEBAND_BUILD_TESTS)
  add_subdirectory(tools)
endif()
if(SIDEBAND_BUILD_EXAMPLES OR SIDEBAND_BUILD_TESTS OR SIDEBAND_BUILD_BENCH)
  include(cmake/bpf-object.cmake)
endif()
if(SIDEBAND_BUILD_EXAMPLES OR SIDEBAND_BUILD_TESTS)
  add_subdirectory(examples)
endif()
if(SIDEBAND_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SIDEBAND_BUILD_BENCH)
  add_subdirectory(bench)
endif()
