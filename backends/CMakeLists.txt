add_library(halyard_vendors STATIC vendors.cpp)
target_link_libraries(halyard_vendors PRIVATE $<COMPILE_ONLY:halyard_runtime>)

set(HALYARD_CUDNN AUTO CACHE STRING "Whether models can call cuDNN: ON, OFF, or AUTO for if it is found")
if(NOT HALYARD_CUDNN)
  return()
endif()

find_package(CUDAToolkit QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS "${Python_SITELIB}/include")
if(NOT (CUDAToolkit_FOUND AND CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY AND CUDNN_FRONTEND_INCLUDE_DIR))
  if(NOT HALYARD_CUDNN STREQUAL AUTO)
    message(FATAL_ERROR "HALYARD_CUDNN needs the CUDA toolkit, cuDNN 9 and cudnn_frontend.h")
  endif()
  message(STATUS "cuDNN 9 or its front end was not found, so models will not call it")
  return()
endif()

# One object, which the program carries and puts into archives. Its symbols must be ones that can be hidden.
add_library(halyard_cudnn OBJECT cudnn/attention.cpp cudnn/convolution.cpp cudnn/graph.cpp cudnn/vendor.cpp)
halyard_unity(halyard_cudnn)
target_link_libraries(halyard_cudnn PRIVATE halyard_runtime)
target_include_directories(halyard_cudnn SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${CUDNN_INCLUDE_DIR}"
                                                        "${CUDNN_FRONTEND_INCLUDE_DIR}")
target_compile_definitions(halyard_cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB CUDNN_WARN_DEPRECATED)
target_compile_options(halyard_cudnn PRIVATE -fPIC -fvisibility=hidden -fno-sanitize=all
                                             $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
set(object "${CMAKE_CURRENT_BINARY_DIR}/cudnn.o")
# GNU's linker drops the padding that ends .eh_frame. Joining the result to other objects then leaves
# zeros between their tables, which read as the end of all of them.
add_custom_command(
  OUTPUT "${object}"
  COMMAND "${HALYARD_ZIG}" ld.lld -r $<TARGET_OBJECTS:halyard_cudnn> -o "${object}"
  DEPENDS halyard_cudnn $<TARGET_OBJECTS:halyard_cudnn>
  COMMAND_EXPAND_LISTS VERBATIM)

cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_directory)
find_library(HALYARD_LIBSTDCXX stdc++ HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
cmake_path(GET HALYARD_LIBSTDCXX PARENT_PATH libstdcxx_directory)
set_source_files_properties(vendors.cpp PROPERTIES OBJECT_DEPENDS "${object}")
target_compile_definitions(
  halyard_vendors PRIVATE HALYARD_CUDNN_OBJECT="${object}" HALYARD_CUDNN_DIRECTORY="${cudnn_directory}"
                          HALYARD_CUDART_DIRECTORY="${CUDAToolkit_LIBRARY_DIR}"
                          HALYARD_LIBSTDCXX_DIRECTORY="${libstdcxx_directory}")
