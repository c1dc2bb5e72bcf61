# The tests of the operators, for another machine, against an installed Halyard. Run them there with
# HALYARD_TEST_LIBRARY=halyard_t/libt.so. The suite Int8 generates its own libraries, so it needs qemu-user.
cmake_minimum_required(VERSION 3.22)
project(HalyardCrossTests LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
set(root "${PROJECT_SOURCE_DIR}/../..")

find_package(Halyard REQUIRED)
get_target_property(program Halyard::halyard LOCATION)
execute_process(COMMAND "${program}" list OUTPUT_VARIABLE listed COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[a-z0-9_]+" operators "\n${listed}")
list(TRANSFORM operators STRIP)
halyard_add_library(t OPS ${operators} DTYPES f32 f16 bf16 f64 FLAGS --variant format=q4_0 SHARED)

set(GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "Where GoogleTest's source is")
add_subdirectory("${GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL)

file(GLOB sources "${root}/runtime/*.cpp" "${root}/tests/support/*.cpp")
list(FILTER sources EXCLUDE REGEX "/(callable|qk_norm|user_ops)\\.cpp$")
add_executable(operator_tests ../operators_test.cpp ../quantized_test.cpp "${root}/generators/internal/device.cpp"
                              ${sources})
target_include_directories(operator_tests PRIVATE "${root}")
target_compile_definitions(operator_tests PRIVATE FMT_HEADER_ONLY HALYARD_PROGRAM="${program}" HALYARD_SOURCE="${root}"
                                                  HALYARD_TEST_DIRECTORY="${PROJECT_BINARY_DIR}")
target_compile_options(operator_tests PRIVATE -O1)
target_link_libraries(operator_tests PRIVATE gmock ${CMAKE_DL_LIBS})
