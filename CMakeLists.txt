cmake_minimum_required(VERSION 3.28)
project(Halyard VERSION 0.1.0 LANGUAGES C CXX)

option(HALYARD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Halide 21 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_compile_options(-Wall -Wextra)

# Paths from the root of the tree.
function(halyard_glob variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${ARGN})
  set(${variable} "${files}" PARENT_SCOPE)
endfunction()

# What an application links. This build of it serves `halyard run` and Schedule::build().
halyard_glob(runtime_files runtime/*.h runtime/*.cpp)
add_library(halyard_runtime STATIC ${runtime_files})
target_include_directories(halyard_runtime PUBLIC "${PROJECT_SOURCE_DIR}" "${DLPACK_INCLUDE_DIR}")
target_link_libraries(halyard_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(halyard_runtime PUBLIC cxx_std_20)
target_compile_options(halyard_runtime PRIVATE -O3)

halyard_glob(dsl_files dsl/*.h dsl/*.cpp)
# A kernel's name has its definition in it, so the code that only picks definitions need not be.
set(compiler_files ${dsl_files})
list(FILTER compiler_files EXCLUDE REGEX "^dsl/graph/")
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND
    "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DEMBEDDED=${runtime_files}"
    "-DHASHED=${compiler_files}" "-DDLPACK=${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h"
    "-DHALIDE=${Halide_VERSION}" -DOUTPUT=embedded.cpp -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
  DEPENDS ${runtime_files} ${compiler_files} cmake/Embed.cmake
  VERBATIM)

# Text, files and processes. It needs no shared library, and so neither does halyard_tune.
halyard_glob(base_files dsl/internal/files.cpp dsl/internal/kernel_file.cpp dsl/internal/numbers.cpp dsl/internal/process.cpp dsl/internal/text.cpp)
add_library(halyard_base STATIC ${base_files} embedded.cpp)
target_include_directories(halyard_base PRIVATE "${XXHASH_INCLUDE_DIR}")
target_link_libraries(halyard_base PUBLIC halyard_runtime PRIVATE fmt::fmt-header-only)

list(REMOVE_ITEM dsl_files ${base_files})
add_library(halyard_dsl STATIC ${dsl_files})
add_library(Halyard::dsl ALIAS halyard_dsl)
target_link_libraries(halyard_dsl PUBLIC halyard_base Halide::Halide fmt::fmt)
target_precompile_headers(halyard_dsl PRIVATE <Halide.h> <fmt/format.h> <fmt/ranges.h> <filesystem>)

# An object library, because nothing refers to an operator but its own registration.
halyard_glob(op_files ops/*.cpp schedules/*.cpp)
add_library(halyard_ops OBJECT ${op_files})
add_library(Halyard::ops ALIAS halyard_ops)
target_link_libraries(halyard_ops PUBLIC halyard_dsl)
target_precompile_headers(halyard_ops REUSE_FROM halyard_dsl)

halyard_glob(tuner_files generators/internal/device.cpp generators/internal/measure/*.cpp generators/internal/tuner/*.cpp)
add_library(halyard_tuner STATIC ${tuner_files})
target_link_libraries(halyard_tuner PUBLIC halyard_base PRIVATE fmt::fmt-header-only nlohmann_json::nlohmann_json)

add_executable(halyard_tune generators/tune_main.cpp)
target_link_libraries(halyard_tune PRIVATE halyard_tuner CLI11::CLI11)

add_subdirectory(backends)

halyard_glob(generator_files generators/internal/*.cpp)
list(REMOVE_ITEM generator_files ${tuner_files})
add_library(halyard_generator STATIC generators/program.cpp ${generator_files})
add_library(Halyard::generator ALIAS halyard_generator)
target_compile_definitions(halyard_generator PRIVATE HALYARD_VERSION="${PROJECT_VERSION}"
                                                     HALYARD_SOURCE_TREE="${PROJECT_SOURCE_DIR}")
target_link_libraries(halyard_generator PUBLIC halyard_dsl halyard_tuner PRIVATE halyard_vendors CLI11::CLI11 nlohmann_json::nlohmann_json onnx_proto yaml-cpp)
target_precompile_headers(halyard_generator REUSE_FROM halyard_dsl)

add_executable(halyard generators/main.cpp)
target_link_libraries(halyard PRIVATE halyard_ops halyard_generator)

add_executable(halyard_overhead EXCLUDE_FROM_ALL bench/overhead.cpp)
target_link_libraries(halyard_overhead PRIVATE halyard_ops halyard_generator)

add_executable(halyard_search EXCLUDE_FROM_ALL bench/search.cpp)
target_link_libraries(halyard_search PRIVATE halyard_tuner fmt::fmt-header-only)

if(HALYARD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples/qk_norm)
  add_subdirectory(tests)
endif()
