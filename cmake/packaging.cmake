# Where things are installed, and the files that let other builds find them.

include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/sideband")
install(DIRECTORY include/sideband DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS sideband EXPORT sideband-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(SIDEBAND_BUILD_LIBRARIES)
  install(TARGETS sideband_compiled sideband_compiled_shared EXPORT sideband-targets
    INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(TARGETS sideband-preload LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
install(EXPORT sideband-targets NAMESPACE sideband:: DESTINATION "${package_dir}")

# A program written against one release works with every later one.
write_basic_package_version_file(sideband-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/sideband-config.cmake
  cmake/sideband-dependencies.cmake
  "${PROJECT_BINARY_DIR}/sideband-config-version.cmake"
  DESTINATION "${package_dir}")

file(RELATIVE_PATH pc_to_include
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
set(pc_header_only "${SIDEBAND_QUEUE_INCLUDE_DIR}" "${SIDEBAND_PROTOZERO_INCLUDE_DIR}")
list(REMOVE_ITEM pc_header_only ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM pc_header_only PREPEND "-isystem")
list(JOIN pc_header_only " " pc_header_only)
if(SIDEBAND_DEFINITIONS)
  set(pc_tls_packages ", libssl, libcrypto")
  set(pc_tls_flags " -D${SIDEBAND_DEFINITIONS}")
endif()
set(pc_files sideband.pc)
if(SIDEBAND_BUILD_LIBRARIES)
  list(APPEND pc_files sideband-compiled.pc)
endif()
foreach(file IN LISTS pc_files)
  configure_file(cmake/${file}.in ${file} @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${file}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()

install(FILES CHANGELOG.md LICENSE README.md DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DOCDIR}")
