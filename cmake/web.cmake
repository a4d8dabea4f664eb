# Compiles the web pages and the API's schemas into the server, as they are. A change to one of
# them makes the build configure itself again.
file(GLOB web_files CONFIGURE_DEPENDS src/server/api/web/*.html src/server/api/web/*.css
     src/server/api/web/*.js src/server/api/web/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_files})

set(web_entries "")
foreach(path ${web_files})
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" text)
  string(APPEND web_entries "{\"${name}\", R\"web_file(${text})web_file\"},\n")
endforeach()

set(web_source "${PROJECT_BINARY_DIR}/generated/web_files.cc")
file(CONFIGURE OUTPUT "${web_source}" @ONLY CONTENT [[
#include "server/api/web/web_files.h"

#include <map>

std::string_view foveal::web_file(std::string_view name) {
  static const std::map<std::string_view, std::string_view> files = {@web_entries@};
  return files.at(name);
}
]])
target_sources(foveal_server_api PRIVATE "${web_source}")
set_source_files_properties("${web_source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
