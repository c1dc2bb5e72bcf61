# library_tests for another machine, against an installed Halyard and one library that has every operator. On Linux, run
# it with HALYARD_TEST_LIBRARY=library/halyard_t/libt.so; without that, it generates its own libraries, and so needs qemu-user.
cmake_minimum_required(VERSION 3.22)
project(HalyardCrossTests LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 20)
set(root "${PROJECT_SOURCE_DIR}/../..")

set(PREBUILT "" CACHE PATH "A directory with t.h and the library, for a machine on which Halyard does not run")

if(PREBUILT)
  find_library(library t PATHS "${PREBUILT}" NO_DEFAULT_PATH REQUIRED)
  add_library(t INTERFACE)
  target_include_directories(t INTERFACE "${PREBUILT}")
  target_link_libraries(t INTERFACE "${library}")
  set(directory "${PREBUILT}")
else()
  find_package(Halyard REQUIRED)
  add_subdirectory(library)
  get_target_property(directory t HALYARD_DIRECTORY)
endif()

if(EMSCRIPTEN)
  add_compile_options(-pthread -fwasm-exceptions)
  add_link_options(-pthread -fwasm-exceptions)
endif()
# For std::jthread in libc++.
add_compile_options($<$<CXX_COMPILER_ID:Clang,AppleClang>:-fexperimental-library>)

set(GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "Where GoogleTest's source is")
add_subdirectory("${GOOGLETEST_SOURCE}" googletest EXCLUDE_FROM_ALL)

# A cross compiler must not see the other headers of this machine.
set(HEADERS /usr/include CACHE PATH "Where the headers of DLPack, fmt and nlohmann/json are")
foreach(name IN ITEMS dlpack fmt nlohmann)
  file(COPY "${HEADERS}/${name}" DESTINATION include)
endforeach()

file(GLOB sources "${root}/tests/support/*.cpp")
list(FILTER sources EXCLUDE REGEX "/(callable|qk_norm|user_ops|shell|pages_posix|system_linux)\\.cpp$")
add_executable(library_tests ${sources} ../arguments_test.cpp ../contracts_test.cpp ../gpu_test.cpp ../operators_test.cpp
               ../quantized_test.cpp ../threads_test.cpp "${root}/generators/internal/device.cpp" "${root}/runtime/cpu.cpp"
               "${root}/runtime/overlap.cpp")
target_include_directories(library_tests PRIVATE "${root}")
target_include_directories(library_tests SYSTEM PRIVATE "${PROJECT_BINARY_DIR}/include")
target_compile_definitions(library_tests PRIVATE FMT_HEADER_ONLY)
target_compile_options(library_tests PRIVATE -O1)
target_link_libraries(library_tests PRIVATE gmock ${CMAKE_DL_LIBS})

# The tests ask the runtime which CPU this is, and have it open the drivers.
if(WIN32)
  set(runtime arch/x86_64 os/windows)
  set(own system_windows)
  target_compile_options(library_tests PRIVATE -Wa,-mbig-obj)
  target_link_options(library_tests PRIVATE -static)
elseif(EMSCRIPTEN)
  set(runtime arch/wasm32 os/wasm os/wasm_libc)
  set(own system_wasm without_drivers)
  target_link_options(library_tests PRIVATE -sPROXY_TO_PTHREAD -sEXIT_RUNTIME -sINITIAL_MEMORY=3GB -sMAXIMUM_MEMORY=3GB)
elseif(APPLE)
  set(runtime arch/aarch64 os/posix os/apple)
  set(own ../support/pages_posix without_drivers)
else()
  set(runtime arch/${CMAKE_SYSTEM_PROCESSOR} os/posix os/linux os/linux_drivers)
  set(own ../support/pages_posix ../support/system_linux ../support/shell)
  target_compile_definitions(library_tests PRIVATE HALYARD_PROGRAM="$<TARGET_FILE:Halyard::halyard>" HALYARD_SOURCE="${root}"
                                                   HALYARD_TEST_DIRECTORY="${PROJECT_BINARY_DIR}")
endif()
list(TRANSFORM runtime REPLACE ".+" "${root}/runtime/\\0.cpp")
list(TRANSFORM own APPEND .cpp)
target_sources(library_tests PRIVATE ${runtime} ${own})

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_custom_command(OUTPUT include/functions.inc DEPENDS "${directory}/t.h"
                     COMMAND "${CMAKE_COMMAND}" "-DHEADER=${directory}/t.h" -DOUTPUT=include/functions.inc
                             -P "${PROJECT_SOURCE_DIR}/list_functions.cmake" VERBATIM)
  target_sources(library_tests PRIVATE linked_library.cpp include/functions.inc)
  target_link_libraries(library_tests PRIVATE t)
endif()
