# One source file, compiled with and without OpenSSL. Where both objects define a function, the
# linker takes the first, so they are linked in both orders. upload/transport_test.cpp runs them.
foreach(object IN ITEMS with_openssl without_openssl)
  add_library(post_${object} OBJECT post.cpp)
  target_link_libraries(post_${object} PUBLIC sideband::sideband PRIVATE sideband_warnings)
  set_target_properties(post_${object} PROPERTIES UNITY_BUILD OFF)
endforeach()
target_compile_options(post_without_openssl PRIVATE -USIDEBAND_WITH_OPENSSL)

set(with $<TARGET_OBJECTS:post_with_openssl>)
set(without $<TARGET_OBJECTS:post_without_openssl>)
add_executable(openssl_first ${with} ${without})
add_executable(openssl_last ${without} ${with})
add_executable(openssl_absent ${without})
foreach(program IN ITEMS openssl_first openssl_last openssl_absent)
  target_link_libraries(${program} PRIVATE sideband::sideband)
  add_dependencies(system_tests ${program})
endforeach()
