# The command-line tool, on made-up recordings.
target_sources(unit_tests PRIVATE
  commands_test.cpp
  listing_test.cpp
  views_test.cpp)
