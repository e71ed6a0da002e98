# The command-line tool, on made-up recordings.
target_sources(unit_tests PRIVATE
  commands_test.cpp
  diff_test.cpp
  disk_budget_test.cpp
  filter_test.cpp
  help_test.cpp
  kinds_test.cpp
  listing_test.cpp
  memory_test.cpp
  page_test.cpp
  progress_test.cpp
  report_test.cpp
  requests_test.cpp
  scene.cpp
  views_test.cpp)
target_link_libraries(unit_tests PRIVATE sideband_collector)
