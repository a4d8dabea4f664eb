# libfoveal.so, which the Python package loads with ctypes. It exports only its C functions, so that
# nothing in it meets torch's copy of a library, the CUDA runtime above all.
set(python_exports "${PROJECT_BINARY_DIR}/python_exports.map")
file(CONFIGURE OUTPUT "${python_exports}" CONTENT "{ global: foveal_*; local: *; };\n")
add_library(foveal-python SHARED src/python/main.cc)
set_target_properties(foveal-python PROPERTIES OUTPUT_NAME foveal
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
target_link_libraries(foveal-python PRIVATE foveal_python)
target_link_options(foveal-python PRIVATE "LINKER:--version-script=${python_exports}")
add_dependencies(foveal-python foveal-video foveal-pdf)

# The package as a wheel lays it out, made of links: PYTHONPATH=build/python imports it.
set(python_package "${PROJECT_BINARY_DIR}/python/foveal")
file(MAKE_DIRECTORY "${python_package}")
file(GLOB python_entries CONFIGURE_DEPENDS python/foveal/*)
list(FILTER python_entries EXCLUDE REGEX "__pycache__$")
foreach(entry ${python_entries})
  get_filename_component(name "${entry}" NAME)
  file(CREATE_LINK "${entry}" "${python_package}/${name}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${python_package}/_native" SYMBOLIC)
