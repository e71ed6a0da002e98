cmake_minimum_required(VERSION 3.21)
project(consumer C)

find_package(sideband REQUIRED)
foreach(library IN ITEMS compiled compiled_shared)
  add_executable(${library} primes.c)
  target_link_libraries(${library} PRIVATE sideband::${library})
endforeach()
