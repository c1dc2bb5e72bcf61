cmake_minimum_required(VERSION 3.22)
project(CustomOp LANGUAGES C CXX)

set(MY_TARGETS cpu cuda CACHE STRING "The targets to generate for")
set(MY_FLAGS "" CACHE STRING "More flags for halyard generate, such as --isa=avx2")

find_package(Halyard REQUIRED)

# The new operator, and the built-in ones that it replaces. This also makes llm_generator.
halyard_add_library(llm OPS rmsnorm rope_qk cache_write SOURCES prepare_qkv.cpp TARGETS ${MY_TARGETS}
                    DTYPES bf16 RECORDS tuned.jsonl FLAGS ${MY_FLAGS})

add_executable(compare compare.c)
target_link_libraries(compare PRIVATE llm)
