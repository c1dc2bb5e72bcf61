find_package(GTest REQUIRED)

set(cache "HALYARD_CACHE=${CMAKE_CURRENT_BINARY_DIR}/cache")
# For the tests' own code, which takes longer to optimise than to run.
set(unoptimised -O0)

# These tests reach Halyard only through its program and the libraries that it generates.
add_library(support STATIC support/library.cpp support/memory.cpp support/problems.cpp
                           support/fused_problems.cpp support/fused_reference.cpp support/plain_problems.cpp
                           support/product_problems.cpp support/quantized_problems.cpp support/serving_problems.cpp
                           support/aligned_problems.cpp support/formats.cpp support/window_problems.cpp support/image_problems.cpp support/shell.cpp support/values.cpp
                           support/pages_posix.cpp support/system_linux.cpp support/gpu.cpp support/main.cpp "${PROJECT_SOURCE_DIR}/generators/internal/device.cpp")
target_compile_definitions(
  support PRIVATE HALYARD_PROGRAM="$<TARGET_FILE:halyard>" HALYARD_SOURCE="${PROJECT_SOURCE_DIR}"
                  HALYARD_TEST_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(support PUBLIC halyard_runtime fmt::fmt-header-only nlohmann_json::nlohmann_json
                                     GTest::gmock ${CMAKE_DL_LIBS})
add_library(library_cases OBJECT arguments_test.cpp contracts_test.cpp fork_test.cpp gpu_test.cpp operators_test.cpp
                                 quantized_test.cpp threads_test.cpp)
target_link_libraries(library_cases PUBLIC support)
target_compile_options(library_cases PRIVATE ${unoptimised})

# A sanitizer is for the generated libraries, so the tests are only linked with it.
function(add_library_tests suffix)
  add_executable(library_tests${suffix})
  target_link_libraries(library_tests${suffix} PRIVATE library_cases)
  target_link_options(library_tests${suffix} PRIVATE ${ARGN})
  add_dependencies(library_tests${suffix} halyard)
endfunction()

add_library_tests("")

halyard_add_generator(qk_norm_generator SOURCES $<TARGET_OBJECTS:qk_norm>)
add_library(qk_norm OBJECT support/qk_norm.cpp)
target_link_libraries(qk_norm PRIVATE halyard_dsl)

add_library(user_ops OBJECT support/user_ops.cpp ../examples/attention_variants.cpp)
target_link_libraries(user_ops PRIVATE halyard_dsl)
halyard_add_generator(user_ops_generator SOURCES $<TARGET_OBJECTS:user_ops>)

# For the linter, which needs the examples' headers.
halyard_add_generator(custom_op_generator SOURCES ../examples/custom_op/prepare_qkv.cpp)

set(HALYARD_TEST_PYTHON "${PROJECT_SOURCE_DIR}/.venv-peers/bin/python" CACHE FILEPATH "A Python with PyTorch and requirements/peers.txt")
find_program(NVDISASM nvdisasm HINTS "${Python_SITELIB}/nvidia/cu13/bin")

add_executable(dsl_tests blocks_test.cpp casts_test.cpp definition_test.cpp numerics_test.cpp program_test.cpp generate_test.cpp
                         gpu_generate_test.cpp gpu_schedule_test.cpp random_schedule_test.cpp schedule_test.cpp schedule_text_test.cpp
                         expression_test.cpp manifest_test.cpp bench_test.cpp records_test.cpp tune_test.cpp fuzz_test.cpp
                         partition_test.cpp passes_test.cpp view_test.cpp files_test.cpp ieee_test.cpp released_test.cpp
                         automatic_test.cpp reducer_test.cpp storage_test.cpp soft_f64_test.cpp tensor_cores_test.cpp
                         gpu_code_test.cpp fuzz/parsers.cpp support/callable.cpp)
target_link_libraries(dsl_tests PRIVATE halyard_generator qk_norm user_ops support)
target_compile_options(dsl_tests PRIVATE ${unoptimised})
# Each file of tests has a namespace of its own.
halyard_unity(support library_cases dsl_tests)
add_dependencies(dsl_tests check_model halyard halyard_tune library_tests qk_norm_generator user_ops_generator)
target_compile_definitions(dsl_tests PRIVATE QK_NORM_GENERATOR="$<TARGET_FILE:qk_norm_generator>"
                                             USER_OPS_GENERATOR="$<TARGET_FILE:user_ops_generator>"
                                             LIBRARY_TESTS="$<TARGET_FILE:library_tests>"
                                             NVDISASM="${NVDISASM}" TEST_PYTHON="${HALYARD_TEST_PYTHON}")

add_executable(check_model models/check_model.cpp "${PROJECT_SOURCE_DIR}/generators/internal/safetensors.cpp")
target_link_libraries(check_model PRIVATE halyard_tuner fmt::fmt-header-only nlohmann_json::nlohmann_json)

if(TARGET halyard_cudnn)
  add_library(cudnn_stand_in MODULE models/cudnn_stand_in.cpp "${PROJECT_SOURCE_DIR}/base/numbers.cpp")
  target_include_directories(cudnn_stand_in SYSTEM PRIVATE $<TARGET_PROPERTY:halyard_cudnn,INCLUDE_DIRECTORIES>)
  target_link_libraries(cudnn_stand_in PRIVATE "${CUDNN_LIBRARY}" ${CMAKE_DL_LIBS})
endif()

# Whole models and the packages are tested from Python, since the exporter and the references are there.
halyard_glob(scripts tests/test_*.py)
set(environment "${cache}" "HALYARD_BUILD=${PROJECT_BINARY_DIR}" "PYTHONPATH=${PROJECT_BINARY_DIR}/python"
                POCL_WORK_GROUP_SPECIALIZATION=0)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "tests/(.*)/test_(.*).py" "\\1.\\2" name "${script}")
  add_test(NAME ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
           COMMAND sh -c "test -x \"$1\" || exit 77; exec \"$@\"" sh
                   "${HALYARD_TEST_PYTHON}" -m pytest -q -rs -p no:cacheprovider "${script}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 3600 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()

# For the preset `fuzz`.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp fuzz/parsers.cpp)
target_link_libraries(fuzzer PRIVATE halyard_generator fmt::fmt nlohmann_json::nlohmann_json)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

file(GENERATE OUTPUT discover.cmake CONTENT "include([[${CMAKE_CURRENT_SOURCE_DIR}/discover.cmake]])
halyard_discover([[$<TARGET_FILE:library_tests>]] [[${cache}]])
halyard_discover([[$<TARGET_FILE:dsl_tests>]] [[${cache}]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_BINARY_DIR}/discover.cmake")

# The runtime is compiled into each library, so a sanitizer needs its own compiler command. Without
# address randomisation, because older sanitizers cannot map their shadow on newer kernels.
set(sanitized_address "Arguments.*:Threads.*:Packing.*:Refusals.*:*/Gpu.*:Cuda.*:*Operator.*_f32:*Operator.*_f64-*opencl*:*RowOperator*:*SizedOperator*:*Large*:*Operator.*cuda*:*CpuOperator*attention*:Cuda.*EveryOperator*")
set(sanitized_thread "Threads.*:*/CpuOperator.*_f32:*/Gpu.*Threads*/cuda-*stacked*:*ScratchDoesNotGrow*")
foreach(kinds IN ITEMS address,undefined thread)
  string(REGEX REPLACE ",.*" "" name ${kinds})
  set(flags -fsanitize=${kinds} -fno-sanitize-recover=all)
  add_library_tests(_${name} ${flags})
  list(JOIN flags " " words)
  file(GENERATE OUTPUT cxx_${name} CONTENT "#!/bin/sh\nexec '${CMAKE_CXX_COMPILER}' ${words} \"$@\" -O1\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  add_test(NAME sanitizer.${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/support/without_randomisation.sh"
           $<TARGET_FILE:library_tests_${name}> --gtest_filter=${sanitized_${name}})
  set_tests_properties(sanitizer.${name} PROPERTIES TIMEOUT 1200 ENVIRONMENT
                       "${cache};HALYARD_CXX=${CMAKE_CURRENT_BINARY_DIR}/cxx_${name}")
endforeach()

# A library of two instruction sets, on an emulated CPU that has nothing past SSE3.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME qemu.baseline COMMAND sh -c "command -v qemu-x86_64 || exit 77; exec \"$@\"" sh
           qemu-x86_64 -cpu qemu64 $<TARGET_FILE:library_tests> --gtest_filter=*/Operator.Matches*dispatch*-*attention*:*conv*)
  set_tests_properties(qemu.baseline PROPERTIES TIMEOUT 1200 SKIP_RETURN_CODE 77 ENVIRONMENT
                       "${cache};HALYARD_TEST_DISPATCH=1")
endif()

# Oclgrind interprets kernels, and reports races and stray accesses.
set(oclgrind "${CMAKE_CURRENT_SOURCE_DIR}/support/under_oclgrind.sh" $<TARGET_FILE:library_tests>)
add_test(NAME oclgrind.f32 COMMAND ${oclgrind}
         --gtest_filter=*/InPlaceOperator.*opencl_f32:*/Gpu.*OutOfRange*/opencl)
add_test(NAME oclgrind.bf16 COMMAND ${oclgrind} --gtest_filter=*/InPlaceOperator.*opencl_bf16)
# This takes minutes, so it is left to `./run test --all`.
add_test(NAME oclgrind.large COMMAND sh -c "test -n \"$HALYARD_TEST_ALL\" || exit 77; exec \"$@\"" sh ${oclgrind}
         --gtest_filter=*Matches*/linear_opencl_f32:*Matches*/attention_opencl_f32:*Matches*/conv2d_opencl_f32)
set_tests_properties(oclgrind.f32 oclgrind.bf16 oclgrind.large PROPERTIES TIMEOUT 1200 SKIP_RETURN_CODE 77
                     ENVIRONMENT "${cache}")

# These start first, so that none is left to run alone at the end.
set_tests_properties(oclgrind.f32 models.nodes PROPERTIES COST 100)
