# `cpack` makes a Debian package. Configure with -DCMAKE_INSTALL_PREFIX=/usr for the usual places.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGING_INSTALL_PREFIX "${CMAKE_INSTALL_PREFIX}")
set(CPACK_PACKAGE_CONTACT "The Sideband authors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "The agent, as headers and as libraries, and the tool that reads its recordings.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${CMAKE_CURRENT_LIST_DIR}/triggers")
# Only those who build the agent into a program need these.
string(JOIN ", " CPACK_DEBIAN_PACKAGE_SUGGESTS g++ pkg-config libbpf-dev liburing-dev
  libconcurrentqueue-dev libzstd-dev zlib1g-dev libdw-dev libelf-dev libprotozero-dev libssl-dev
  libc-ares-dev liblzma-dev)
include(CPack)
