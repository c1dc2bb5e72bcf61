# A project that cross-compiles builds its generators through this one, for the machine that builds.
cmake_minimum_required(VERSION 3.22)
project(HalyardHostGenerator LANGUAGES CXX)

find_package(Halyard REQUIRED)
halyard_add_generator(generator SOURCES ${SOURCES})
set_target_properties(generator PROPERTIES RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
