# The minimum versions are Debian 12's, rounded down. No older ones are tested.
find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(capstone REQUIRED IMPORTED_TARGET capstone>=4.0)
pkg_check_modules(debuginfod REQUIRED IMPORTED_TARGET libdebuginfod>=0.188)
pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw>=6.0)
pkg_check_modules(server_tls REQUIRED IMPORTED_TARGET libssl>=3.0 libcrypto>=3.0)

add_library(sideband_collector STATIC
  collector/agent_files.cpp
  collector/agent_list.cpp
  collector/connection.cpp
  collector/disk_budget.cpp
  collector/http_server.cpp
  collector/http_session.cpp
  collector/routes.cpp
  collector/store.cpp
  collector/tls_context.cpp
  collector/upload_body.cpp
  commands/collect.cpp)
target_include_directories(sideband_collector PRIVATE .)
target_link_libraries(sideband_collector PRIVATE sideband::compiled sideband::dependencies nlohmann_json::nlohmann_json
  PkgConfig::server_tls sideband_warnings)

# The code that runs for each batch or sample, and so is fully optimized.
add_library(sideband_reading OBJECT
  filter/batch_filter.cpp
  filter/matcher.cpp
  filter/selection.cpp
  filter/slice.cpp
  filter/time_argument.cpp
  load/merge.cpp
  load/merger.cpp
  load/timeline.cpp
  model/compact.cpp
  reading/recordings.cpp
  views/breakdown.cpp
  views/frames.cpp
  views/summary.cpp)
target_include_directories(sideband_reading PRIVATE .)
target_link_libraries(sideband_reading PRIVATE sideband::compiled sideband::dependencies sideband_warnings)

include(views/page/assets.cmake)

add_library(sideband_tool_parts STATIC
  cli/completion.cpp
  cli/manual.cpp
  cli/unknown_words.cpp
  commands/annotate.cpp
  commands/control.cpp
  commands/diff.cpp
  commands/doctor.cpp
  commands/export.cpp
  commands/host.cpp
  commands/import.cpp
  commands/probe.cpp
  commands/progs.cpp
  commands/record.cpp
  commands/report.cpp
  commands/top.cpp
  commands/upload.cpp
  commands/variables.cpp
  import/gperftools.cpp
  import/perf_file.cpp
  import/perf_import.cpp
  import/perf_survey.cpp
  import/perf_tasks.cpp
  import/pprof_import.cpp
  live/descendants.cpp
  live/live_agent.cpp
  live/machine_checks.cpp
  load/recording_follower.cpp
  symbols/batch_symbolizer.cpp
  symbols/disassembler.cpp
  symbols/late_names.cpp
  util/child_process.cpp
  util/output_file.cpp
  util/text_width.cpp
  views/annotation/annotation.cpp
  views/annotation/annotation_views.cpp
  views/annotation/bpf_instructions.cpp
  views/annotation/machine_code.cpp
  views/annotation/native_annotation.cpp
  views/compiler/binary_samples.cpp
  views/compiler/bolt.cpp
  views/compiler/llvm_sample.cpp
  views/diff/comparison.cpp
  views/diff/diff_json.cpp
  views/diff/diff_text.cpp
  views/export_views.cpp
  views/headings.cpp
  views/kind_words.cpp
  views/page/page.cpp
  views/page/page_content.cpp
  views/page/source_data.cpp
  views/page/stack_data.cpp
  views/program_views.cpp
  views/report/calls.cpp
  views/report/grouping.cpp
  views/report/probe_views.cpp
  views/report/report_json.cpp
  views/report/report_text.cpp
  views/report/slow_requests.cpp
  views/symbol_advice.cpp
  views/table.cpp
  views/top/terminal.cpp
  views/top/top_view.cpp
  views/warnings.cpp
  "${page_assets}")
# These have headers whose names and macros clash with others'.
set_source_files_properties(symbols/disassembler.cpp views/top/terminal.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(sideband_tool_parts PUBLIC .)
# Optimizing more would add a minute to the build, and no speed that a user could notice.
target_compile_options(sideband_tool_parts PRIVATE $<$<CONFIG:Release>:-O1>)
target_compile_definitions(sideband_tool_parts PRIVATE SIDEBAND_BIN_TO_LIB="${SIDEBAND_BIN_TO_LIB}")
target_link_libraries(sideband_tool_parts
  PUBLIC sideband::compiled sideband::dependencies
  PRIVATE sideband_reading nlohmann_json::nlohmann_json PkgConfig::capstone PkgConfig::debuginfod
    PkgConfig::ncurses sideband_warnings)

# It only parses arguments, and CLI11 is slow to optimize.
add_library(sideband_main STATIC main.cpp)
target_compile_options(sideband_main PRIVATE -O0)
target_link_libraries(sideband_main PRIVATE sideband_collector sideband_tool_parts CLI11::CLI11 sideband_warnings)

# The linker keeps the first copy of an inline function, so the optimized code comes first.
add_executable(sideband_tool $<TARGET_OBJECTS:sideband_reading>)
target_link_libraries(sideband_tool PRIVATE sideband_main)
set_target_properties(sideband_tool PROPERTIES
  OUTPUT_NAME sideband LINKER_LANGUAGE CXX
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(sideband_tool sideband-preload sideband-record)

# The tool writes these itself, so a build for another machine goes without them.
if(NOT CMAKE_CROSSCOMPILING)
  set(help "${CMAKE_CURRENT_BINARY_DIR}/help")
  file(MAKE_DIRECTORY "${help}")
  add_custom_command(TARGET sideband_tool POST_BUILD
    COMMAND sideband_tool manual > "${help}/sideband.1"
    COMMAND sideband_tool completion bash > "${help}/sideband"
    COMMAND sideband_tool completion zsh > "${help}/_sideband"
    BYPRODUCTS "${help}/sideband.1" "${help}/sideband" "${help}/_sideband"
    VERBATIM)
  if(SIDEBAND_INSTALL)
    install(FILES "${help}/sideband.1" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
    install(FILES "${help}/sideband" DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
    install(FILES "${help}/_sideband" DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/site-functions")
  endif()
endif()

if(SIDEBAND_INSTALL)
  install(TARGETS sideband_tool RUNTIME DESTINATION "${CMAKE_INSTALL_BINDIR}")
  install(TARGETS sideband-record LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
  install(FILES "$<TARGET_FILE_DIR:sideband-record>/libsideband-record-before-libasan.so"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}")
  foreach(unit IN ITEMS sideband-collect.service sideband-host.service)
    configure_file(../cmake/${unit}.in ${unit} @ONLY)
    install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${unit}" DESTINATION lib/systemd/system)
  endforeach()
endif()
