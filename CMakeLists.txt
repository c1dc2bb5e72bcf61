cmake_minimum_required(VERSION 3.28)
project(Halyard VERSION 0.1.0 LANGUAGES C CXX)

option(HALYARD_BUILD_TESTS "Build the tests" OFF)
option(HALYARD_BUILD_PYTHON "Build the Python package" OFF)
if(CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "Halyard runs on the machine that builds: install it there, and use find_package(Halyard)")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/HalyardFunctions.cmake)
set(HALYARD_INSTALL_HEADERS "${CMAKE_INSTALL_INCLUDEDIR}/halyard")

add_compile_options(-Wall -Wextra -fno-semantic-interposition)

# Paths from the root of the tree.
function(halyard_glob variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${ARGN})
  set(${variable} "${files}" PARENT_SCOPE)
endfunction()

# Compiles a target's files a directory at a time, since most of the time goes to the headers. So a
# name in an unnamed namespace must be unique in its directory.
function(halyard_unity)
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    get_target_property(files ${target} SOURCES)
    list(FILTER files INCLUDE REGEX "\\.cpp$")
    foreach(file IN LISTS files)
      cmake_path(GET file PARENT_PATH directory)
      string(REGEX REPLACE "^(dsl/internal/cpu|schedules|ops)/.*" "\\1" directory "${directory}")
      string(MAKE_C_IDENTIFIER "in_${directory}" group)
      set_source_files_properties("${file}" PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endforeach()
endfunction()

# What an application links. This build of it serves `halyard run` and Schedule::build().
halyard_glob(runtime_files runtime/*.h runtime/*.cpp runtime/*.mjs runtime/*.mts)
set(portable_files ${runtime_files})
list(FILTER portable_files INCLUDE REGEX "^runtime/(model/)?[^/]*\\.cpp$")
set(linux_files runtime/os/posix.cpp runtime/os/linux.cpp)
include(cmake/Toolchain.cmake)
add_library(halyard_runtime STATIC ${portable_files} ${linux_files} runtime/os/linux_drivers.cpp
                                   runtime/arch/${CMAKE_SYSTEM_PROCESSOR}.cpp)
target_include_directories(halyard_runtime PUBLIC "${PROJECT_SOURCE_DIR}" "${DLPACK_INCLUDE_DIR}")
target_link_libraries(halyard_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(halyard_runtime PUBLIC cxx_std_20)
target_compile_options(halyard_runtime PRIVATE -O3)

halyard_glob(base_files base/*.h base/*.cpp)
halyard_glob(dsl_files dsl/*.h dsl/*.cpp)
# A kernel's name has its definition in it, so the code that only picks definitions need not be.
set(compiler_files ${base_files} ${dsl_files})
list(FILTER compiler_files EXCLUDE REGEX "^dsl/graph/")
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND
    "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DEMBEDDED=${runtime_files}"
    "-DHASHED=${compiler_files}" "-DDLPACK=${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h"
    "-DTOOLS=${Halide_VERSION} ${HALYARD_ZIG_VERSION} ${HALYARD_ABI} ${HALYARD_RUNTIME_FLAGS}"
    -DOUTPUT=embedded.cpp -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
  DEPENDS ${runtime_files} ${compiler_files} cmake/Embed.cmake
  VERBATIM)

# Text, files and processes. It needs no shared library, and so neither does halyard_tune.
add_library(halyard_base STATIC ${base_files} embedded.cpp)
target_include_directories(halyard_base PRIVATE "${XXHASH_INCLUDE_DIR}")
target_link_libraries(halyard_base PUBLIC halyard_runtime PRIVATE fmt::fmt-header-only)

# Shared, so that an operator needs nothing to refer to it but its own registration, and so that a
# project that links this needs none of the libraries behind it.
halyard_glob(op_files ops/*.cpp schedules/*.cpp models/*.cpp)
# Only the program reads files, and so needs Protobuf.
halyard_glob(reader_files models/onnx/reader*.cpp)
list(REMOVE_ITEM op_files ${reader_files})
# The hooks have the names of Halide's runtime, and are only for kernels.
add_library(halyard_dsl SHARED ${dsl_files} ${op_files} $<TARGET_OBJECTS:halyard_base>
                               "$<FILTER:$<TARGET_OBJECTS:halyard_runtime>,EXCLUDE,/hooks\\.cpp>")
target_include_directories(halyard_dsl PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR};${DLPACK_INCLUDE_DIR}>"
                                              "$<INSTALL_INTERFACE:${HALYARD_INSTALL_HEADERS}>")
target_link_libraries(halyard_dsl PUBLIC $<BUILD_INTERFACE:Halide::Halide> $<INSTALL_INTERFACE:Halyard::internal_halide>
                      PRIVATE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(halyard_dsl PUBLIC cxx_std_20)
target_compile_definitions(halyard_dsl PRIVATE HALYARD_INTERNAL_BUILT_IN)
list(JOIN HALYARD_RUNTIME_FLAGS "\",\"" flags)
target_compile_definitions(halyard_dsl PRIVATE "HALYARD_ABI=\"${HALYARD_ABI}\"" "HALYARD_RUNTIME_FLAGS=\"${flags}\""
                                               "HALYARD_ZIG_VERSION=\"${HALYARD_ZIG_VERSION}\"")
add_dependencies(halyard_dsl halyard_toolchain)
set_target_properties(halyard_dsl PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")

halyard_glob(tuner_files generators/internal/device.cpp generators/internal/measure/*.cpp generators/internal/tuner/*.cpp)
add_library(halyard_tuner STATIC ${tuner_files})
target_link_libraries(halyard_tuner PUBLIC halyard_base PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)

add_executable(halyard_tune generators/tune_main.cpp)
target_link_libraries(halyard_tune PRIVATE halyard_tuner CLI11::CLI11)

add_subdirectory(backends)

halyard_glob(generator_files generators/internal/*.cpp)
list(REMOVE_ITEM generator_files ${tuner_files})
add_library(halyard_generator SHARED generators/program.cpp ${generator_files} ${reader_files} $<TARGET_OBJECTS:halyard_tuner>)
target_compile_definitions(halyard_generator PRIVATE HALYARD_VERSION="${PROJECT_VERSION}")
set(manifest "${PROJECT_SOURCE_DIR}/ops/ops_manifest.yaml")
set_source_files_properties(generators/internal/manifest/built_in.cpp PROPERTIES
                            OBJECT_DEPENDS "${manifest}" COMPILE_DEFINITIONS HALYARD_MANIFEST="${manifest}")
set(compare "${PROJECT_SOURCE_DIR}/generators/internal/model/compare.py")
set_source_files_properties(generators/internal/model/trial.cpp PROPERTIES
                            OBJECT_DEPENDS "${compare}" COMPILE_DEFINITIONS HALYARD_COMPARE="${compare}")
target_link_libraries(halyard_generator PUBLIC halyard_dsl
                      PRIVATE halyard_vendors CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json onnx_proto yaml-cpp)

add_library(halyard_main STATIC generators/main.cpp)
target_link_libraries(halyard_main PUBLIC halyard_generator)

# This file keeps an entry of its own in compile_commands.json, where tools find the DSL's flags.
set_source_files_properties(schedules/recipes.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
halyard_unity(halyard_base halyard_dsl halyard_generator halyard_tuner)
foreach(name IN ITEMS dsl generator main)
  add_library(Halyard::${name} ALIAS halyard_${name})
  set_target_properties(halyard_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()

add_executable(halyard generators/main.cpp)
add_executable(Halyard::halyard ALIAS halyard)
target_link_libraries(halyard PRIVATE halyard_generator)

add_executable(halyard_overhead EXCLUDE_FROM_ALL bench/overhead.cpp)
target_link_libraries(halyard_overhead PRIVATE halyard_generator fmt::fmt)

add_executable(halyard_search EXCLUDE_FROM_ALL bench/search.cpp)
target_link_libraries(halyard_search PRIVATE halyard_tuner fmt::fmt-header-only)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
if(HALYARD_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(HALYARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
