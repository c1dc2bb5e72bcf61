cmake_minimum_required(VERSION 3.22)
project(Llama LANGUAGES CXX)

option(LLAMA_CUDA "Also run on NVIDIA GPUs" OFF)
set(LLAMA_DTYPES f32 f16 bf16 CACHE STRING "The types that the model can run in")
set(LLAMA_FLAGS "" CACHE STRING "More flags for halyard generate, such as --isa=avx2")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Halyard REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(llama main.cpp)
target_compile_features(llama PRIVATE cxx_std_20)
target_link_libraries(llama PRIVATE llm host nlohmann_json::nlohmann_json)

set(targets cpu)
if(LLAMA_CUDA)
  list(APPEND targets cuda)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(llama PRIVATE LLAMA_CUDA)
  target_link_libraries(llama PRIVATE CUDA::cuda_driver)
endif()

halyard_add_library(llm OPS add_rmsnorm argmax attention cache_write embedding linear rmsnorm rope_qk silu_mul
                    TARGETS ${targets} DTYPES ${LLAMA_DTYPES} FLAGS --variant interleaved=false ${LLAMA_FLAGS})
# For loading a checkpoint, which may have any type.
halyard_add_library(host OPS copy rope_table DTYPES f32 f16 bf16 FLAGS ${LLAMA_FLAGS})
