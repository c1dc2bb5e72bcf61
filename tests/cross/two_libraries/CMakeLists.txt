# For a machine on which Halyard does not run. PREBUILT is a directory with both libraries and their headers.
cmake_minimum_required(VERSION 3.22)
project(TwoLibraries LANGUAGES C)

add_executable(two_libraries main.c)
set_target_properties(two_libraries PROPERTIES RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
target_include_directories(two_libraries PRIVATE "${PREBUILT}")
target_link_directories(two_libraries PRIVATE "${PREBUILT}")
target_link_libraries(two_libraries PRIVATE mine model)
