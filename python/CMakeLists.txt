execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

# The build tree has a package that can be imported, with links to the sources.
set(package "${CMAKE_CURRENT_BINARY_DIR}/halyard")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/halyard" halyard/*.py halyard/py.typed)
file(MAKE_DIRECTORY "${package}/torch")
foreach(file IN LISTS sources)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/halyard/${file}" "${package}/${file}" SYMBOLIC)
endforeach()
file(MAKE_DIRECTORY "${package}/bin")
file(CREATE_LINK "${PROJECT_BINARY_DIR}/halyard" "${package}/bin/halyard" SYMBOLIC)
list(TRANSFORM sources PREPEND halyard/)

nanobind_add_module(halyard_python NB_DOMAIN halyard NB_SUPPRESS_WARNINGS NOMINSIZE bindings/arrays.cpp bindings/cuda.cpp
                    bindings/engines.cpp bindings/function.cpp bindings/module.cpp bindings/schedule.cpp)
target_link_libraries(halyard_python PRIVATE halyard_dsl halyard_tuner fmt::fmt ${CMAKE_DL_LIBS})
set_target_properties(halyard_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>"
                                                INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
nanobind_add_module(halyard_runner NB_DOMAIN halyard NB_SUPPRESS_WARNINGS NOMINSIZE bindings/arrays.cpp bindings/model.cpp)
target_link_libraries(halyard_runner PRIVATE halyard_tuner fmt::fmt-header-only ${CMAKE_DL_LIBS})
set_target_properties(halyard_runner PROPERTIES OUTPUT_NAME _runner LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")

set(stubs "${package}/_core.pyi" "${package}/_runner.pyi" "${package}/_built_in.pyi" "${package}/torch/_built_in.pyi")
add_custom_command(
  OUTPUT ${stubs}
  COMMAND "${Python_EXECUTABLE}" -B -m halyard._stubs "${package}"
  DEPENDS halyard_python halyard_runner halyard_dsl ${sources}
  VERBATIM)
add_custom_target(halyard_package ALL DEPENDS ${stubs})

# In a wheel, the package's directory is the prefix.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS halyard_python halyard_runner DESTINATION . ${in_wheel})
install(DIRECTORY halyard/ DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY "${package}/" DESTINATION . ${in_wheel} FILES_MATCHING PATTERN *.pyi PATTERN __pycache__ EXCLUDE
        PATTERN bin EXCLUDE)
