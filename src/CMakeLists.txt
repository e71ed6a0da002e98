# The compiled library, static and shared, and the preload library. All are linked from one
# compilation of the agent, and need none of the tool's dependencies.

add_library(sideband_agent_code OBJECT agent.cpp)
add_library(sideband_c_api_code OBJECT c_agent.cpp c_labels.cpp)
add_library(sideband_label_code OBJECT label_calls.cpp)
target_compile_options(sideband_label_code PRIVATE -ftls-model=initial-exec)
add_library(sideband_preload_code OBJECT preload.cpp private_libraries.cpp)
foreach(target IN ITEMS sideband_agent_code sideband_c_api_code sideband_label_code sideband_preload_code)
  target_link_libraries(${target} PRIVATE sideband::sideband sideband_warnings)
  target_compile_definitions(${target} PRIVATE SIDEBAND_COMPILED)
  target_compile_options(${target} PRIVATE -fno-plt -fno-math-errno)
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
endforeach()

set(code $<TARGET_OBJECTS:sideband_agent_code> $<TARGET_OBJECTS:sideband_c_api_code>)
add_library(sideband_compiled STATIC ${code})
add_library(sideband_compiled_shared SHARED $<TARGET_OBJECTS:sideband_label_code> ${code})
add_library(sideband-preload MODULE $<TARGET_OBJECTS:sideband_label_code>
  $<TARGET_OBJECTS:sideband_preload_code>)
include(private-libraries.cmake)
foreach(name IN ITEMS compiled compiled_shared)
  add_library(sideband::${name} ALIAS sideband_${name})
  set_target_properties(sideband_${name} PROPERTIES
    OUTPUT_NAME sideband EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  target_compile_features(sideband_${name} INTERFACE cxx_std_20)
  target_compile_definitions(sideband_${name} INTERFACE SIDEBAND_COMPILED)
  target_include_directories(sideband_${name} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_link_libraries(sideband_${name} PRIVATE sideband::dependencies)
endforeach()
# A C compiler does not link these by itself.
target_link_libraries(sideband_compiled PRIVATE "$<$<LINK_LANGUAGE:C>:stdc++;m>")
# The C++ names are in a namespace for each release, so each release has its own soname.
set_target_properties(sideband_compiled_shared PROPERTIES VERSION ${PROJECT_VERSION})

function(sideband_link_with_exports target script)
  set(script "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  # Without lazy binding, the agent's threads never enter the loader.
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${script}" "LINKER:-z,now" "LINKER:--gc-sections")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${script}"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/${SIDEBAND_BIN_TO_LIB}")
endfunction()
sideband_link_with_exports(sideband_compiled_shared library.map)
# Its C API must not reach a header-only copy of the agent in another library.
target_link_options(sideband_compiled_shared PRIVATE "LINKER:-Bsymbolic-functions")
sideband_link_with_exports(sideband-preload preload.map)

# With its own C++ library it works in programs that have none, or an older one.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++" SIDEBAND_HAS_STATIC_LIBSTDCXX)
if(SIDEBAND_HAS_STATIC_LIBSTDCXX)
  target_link_options(sideband-preload PRIVATE -static-libstdc++ -static-libgcc)
endif()

add_library(sideband-record MODULE record_stub.cpp)
target_compile_options(sideband-record PRIVATE -fno-stack-protector -fno-exceptions -fno-sanitize=all)
target_link_options(sideband-record PRIVATE -nostdlib)
target_link_libraries(sideband-record PRIVATE sideband_warnings)
sideband_link_with_exports(sideband-record preload.map)
# AddressSanitizer ends a program unless the first library's name has "libasan.so" in it, and another
# if a mapped file's has. So the tool preloads this link.
add_custom_command(TARGET sideband-record POST_BUILD VERBATIM
  COMMAND "${CMAKE_COMMAND}" -E create_symlink libsideband-record.so
    "$<TARGET_FILE_DIR:sideband-record>/libsideband-record-before-libasan.so")
