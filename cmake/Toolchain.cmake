# Makes the directory halyard-toolchain, which lies beside libhalyard_dsl. For each architecture it has the runtime's
# objects for Linux, and stubs of the C library to link with. See dsl/internal/driver/toolchain.h.
set(HALYARD_TOOLCHAIN "${PROJECT_BINARY_DIR}/halyard-toolchain")
# The oldest glibc that a generated library runs with.
set(HALYARD_ABI linux-gnu.2.28)
# Nothing may call into the C++ library, so that a C compiler can link the result. The headers that libc++ would
# include without need take as long to parse as all the rest of a library's source.
set(HALYARD_RUNTIME_FLAGS -std=c++20 -O3 -g0 -fPIC -fomit-frame-pointer -fno-exceptions -fno-rtti
                          -fno-threadsafe-statics -fvisibility=hidden -D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES)

file(MAKE_DIRECTORY "${HALYARD_TOOLCHAIN}")
cmake_path(GET HALYARD_ZIG PARENT_PATH zig_directory)
file(CREATE_LINK "${zig_directory}" "${HALYARD_TOOLCHAIN}/ziglang" SYMBOLIC)
# Its own dlpack.h alone, since the system's other headers are for one architecture.
configure_file("${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" zig/include/dlpack/dlpack.h COPYONLY)

# A part is one unit, so that a call's checks are inlined into each other.
function(halyard_add_runtime_part name)
  list(TRANSFORM ARGN REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE lines)
  list(JOIN lines "" text)
  file(CONFIGURE OUTPUT "${HALYARD_TOOLCHAIN}/${name}.cpp" CONTENT "${text}")
  foreach(arch IN ITEMS x86_64 aarch64)
    set(own "")
    if(name STREQUAL "system")
      set(own -include runtime/arch/${arch}.cpp)
    endif()
    set(object "${HALYARD_TOOLCHAIN}/${arch}/${name}.o")
    set(cache "${PROJECT_BINARY_DIR}/zig/${arch}-${name}")
    file(MAKE_DIRECTORY "${HALYARD_TOOLCHAIN}/${arch}")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND "${CMAKE_COMMAND}" -E env "ZIG_GLOBAL_CACHE_DIR=${cache}" "ZIG_LOCAL_CACHE_DIR=${cache}" "${HALYARD_ZIG}"
              c++ -target ${arch}-${HALYARD_ABI} ${HALYARD_RUNTIME_FLAGS} -I "${PROJECT_SOURCE_DIR}" -I zig/include ${own}
              -c "${HALYARD_TOOLCHAIN}/${name}.cpp" -o "${object}"
      COMMAND "${CMAKE_COMMAND}" -E rm -r "${cache}"
      DEPENDS ${runtime_files} "${HALYARD_TOOLCHAIN}/${name}.cpp" "${HALYARD_ZIG}"
      VERBATIM)
    list(APPEND prebuilt "${object}")
  endforeach()
  set(prebuilt "${prebuilt}" PARENT_SCOPE)
endfunction()

set(prebuilt "")
set(core ${portable_files})
set(model ${core})
list(FILTER model INCLUDE REGEX "^runtime/model/")
list(REMOVE_ITEM core ${model} runtime/cuda.cpp runtime/opencl.cpp)
halyard_add_runtime_part(core ${core})
halyard_add_runtime_part(model ${model})
halyard_add_runtime_part(system ${linux_files})
foreach(name IN ITEMS linux_drivers linux_shared)
  halyard_add_runtime_part(${name} runtime/os/${name}.cpp)
endforeach()
foreach(name IN ITEMS cuda opencl hooks)
  halyard_add_runtime_part(${name} runtime/${name}.cpp)
endforeach()

foreach(arch IN ITEMS x86_64 aarch64)
  add_custom_command(
    OUTPUT "${HALYARD_TOOLCHAIN}/${arch}/libc.so.6"
    COMMAND "${CMAKE_COMMAND}" "-DZIG=${HALYARD_ZIG}" -DTARGET=${arch}-${HALYARD_ABI} "-DWORK=${PROJECT_BINARY_DIR}/zig/${arch}"
            "-DOUTPUT=${HALYARD_TOOLCHAIN}/${arch}" -P "${PROJECT_SOURCE_DIR}/cmake/LibcStubs.cmake"
    DEPENDS cmake/LibcStubs.cmake "${HALYARD_ZIG}"
    VERBATIM)
  list(APPEND prebuilt "${HALYARD_TOOLCHAIN}/${arch}/libc.so.6")
endforeach()
add_custom_target(halyard_toolchain DEPENDS ${prebuilt})
