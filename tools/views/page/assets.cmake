# Embeds the page's markup, style and script in the source file ${page_assets}, with the hashes by
# which the page's Content-Security-Policy allows them.

function(sideband_read_page_files variable)
  set(all "")
  foreach(name IN LISTS ARGN)
    set(path "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${path}" text)
    string(APPEND all "${text}")
  endforeach()
  string(SHA256 hash "${all}")
  set(${variable} "${all}" PARENT_SCOPE)
  set(${variable}_hash "${hash}" PARENT_SCOPE)
endfunction()

sideband_read_page_files(page_body body.html)
sideband_read_page_files(page_style style.css)
# Each uses only those before it.
set(scripts text data profile totals change box_tree colours graph timeline view_state matches tables
  heading filters details function_table function_panel lists app)
list(TRANSFORM scripts REPLACE ".+" "script/\\0.js")
sideband_read_page_files(page_script ${scripts})

set(page_assets "${CMAKE_CURRENT_BINARY_DIR}/page_assets.cpp")
configure_file("${CMAKE_CURRENT_LIST_DIR}/assets.cpp.in" "${page_assets}" @ONLY)
set_source_files_properties("${page_assets}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS -Wno-overlength-strings)
