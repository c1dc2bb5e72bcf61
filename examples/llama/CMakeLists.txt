cmake_minimum_required(VERSION 3.22)
project(Llama LANGUAGES CXX)

option(LLAMA_CUDA "Also run on NVIDIA GPUs" OFF)
set(LLAMA_DTYPES f32 f16 bf16 CACHE STRING "The types that the model can run in")
set(LLAMA_FORMATS q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k mxfp4 iq4_nl iq4_xs
    CACHE STRING "The quantized formats that it can open; at least one")
set(LLAMA_ARITHMETIC int8 CACHE STRING "For quantized weights: int8, as llama.cpp has it, or float")
set(LLAMA_FLAGS "" CACHE STRING "More flags for halyard generate, such as --isa=native")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Halyard REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(llama main.cpp system_$<IF:$<PLATFORM_ID:Windows>,windows,posix>.cpp)
target_compile_features(llama PRIVATE cxx_std_20)
target_link_libraries(llama PRIVATE llm host nlohmann_json::nlohmann_json)

string(TOUPPER "${LLAMA_ARITHMETIC}" arithmetic)
target_compile_definitions(llama PRIVATE LLAMA_ARITHMETIC=LLM_LINEAR_QUANTIZED_ARITHMETIC_${arithmetic})

set(targets cpu)
set(packing :packed=true)
if(LLAMA_CUDA)
  list(APPEND targets cuda)
  set(packing "")
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(llama PRIVATE LLAMA_CUDA)
  target_link_libraries(llama PRIVATE CUDA::cuda_driver)
endif()

# Each operator gets just the kernels that the model can call.
set(ops add_rmsnorm attention_paged linear_experts matmul rmsnorm rope_qk sample silu_mul softmax topk)
foreach(dtype IN LISTS LLAMA_DTYPES)
  list(APPEND ops linear:${dtype}${packing})
endforeach()
foreach(dtype IN ITEMS f32 f16 bf16)
  list(APPEND ops cache_write:${dtype} copy:${dtype} embedding:${dtype})
endforeach()
foreach(format IN LISTS LLAMA_FORMATS)
  set(variant f32:format=${format}:arithmetic=${LLAMA_ARITHMETIC}:packed=true)
  list(APPEND ops linear_quantized:${variant} linear_experts_quantized:${variant} embedding_quantized:f32:format=${format})
endforeach()
halyard_add_library(llm OPS ${ops} TARGETS ${targets} DTYPES ${LLAMA_DTYPES} FLAGS ${LLAMA_FLAGS})
# For loading a checkpoint, which may have any type.
halyard_add_library(host OPS copy rope_table DTYPES f32 f16 bf16 FLAGS ${LLAMA_FLAGS})
