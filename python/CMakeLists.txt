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

# One build serves every CPython from 3.10 on. What differs between them is in the package nanobind-backend.
set(modules "")
function(halyard_add_module name)
  nanobind_add_module(halyard_python_${name} NB_DOMAIN halyard BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS
                      NOMINSIZE ${ARGN})
  target_link_libraries(halyard_python_${name} PRIVATE fmt::fmt-header-only ${CMAKE_DL_LIBS})
  set_target_properties(halyard_python_${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>"
                                                          INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR};$ORIGIN/../halide/lib64")
  halyard_unity(halyard_python_${name})
  set(modules ${modules} halyard_python_${name} PARENT_SCOPE)
  set(stubs ${stubs} "${package}/${name}.pyi" PARENT_SCOPE)
endfunction()

set(stubs "${package}/_built_in.pyi" "${package}/torch/_built_in.pyi")
halyard_add_module(_core bindings/arrays.cpp bindings/cuda.cpp bindings/engines.cpp bindings/entries.cpp
                   bindings/function.cpp bindings/module.cpp bindings/recipes.cpp bindings/schedule.cpp)
target_link_libraries(halyard_python__core PRIVATE halyard_dsl halyard_tuner)
halyard_add_module(dsl dsl/expressions.cpp dsl/functions.cpp dsl/module.cpp dsl/op.cpp dsl/parts.cpp)
target_link_libraries(halyard_python_dsl PRIVATE halyard_dsl)
halyard_add_module(_program bindings/program.cpp)
target_link_libraries(halyard_python__program PRIVATE halyard_generator)
halyard_add_module(_runner bindings/arrays.cpp bindings/model.cpp)
target_link_libraries(halyard_python__runner PRIVATE halyard_tuner)

add_custom_command(
  OUTPUT ${stubs}
  COMMAND "${Python_EXECUTABLE}" -B -m halyard._stubs "${package}"
  DEPENDS ${modules} halyard_dsl ${sources}
  VERBATIM)
add_custom_target(halyard_package ALL DEPENDS ${stubs})

# In a wheel, the package's directory is the prefix.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS ${modules} DESTINATION . ${in_wheel})
install(DIRECTORY halyard/ DESTINATION . ${in_wheel} PATTERN __pycache__ EXCLUDE)
install(DIRECTORY "${package}/" DESTINATION . ${in_wheel} FILES_MATCHING PATTERN *.pyi PATTERN __pycache__ EXCLUDE
        PATTERN bin EXCLUDE)
