# The installed tree refers to nothing by an absolute path, so it can be moved. Its component `tools` has Halide and Zig.
# A wheel leaves that out, since it lies beside theirs.
include(CMakePackageConfigHelpers)

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/Halyard")
file(RELATIVE_PATH libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(halyard PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}")
set_target_properties(halyard_dsl halyard_generator PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../halide/lib64")
install(TARGETS halyard halyard_dsl halyard_generator halyard_main EXPORT Halyard)
install(TARGETS halyard_tune)
install(DIRECTORY "${HALYARD_TOOLCHAIN}" DESTINATION "${CMAKE_INSTALL_LIBDIR}" PATTERN ziglang EXCLUDE)
install(DIRECTORY "${zig_directory}/" DESTINATION "${CMAKE_INSTALL_LIBDIR}/halyard-toolchain/ziglang"
        USE_SOURCE_PERMISSIONS MESSAGE_NEVER COMPONENT tools)

halyard_glob(headers dsl/*.h ops/*.h schedules/*.h generators/*.h)
list(FILTER headers EXCLUDE REGEX "/internal/")
foreach(header IN LISTS headers ITEMS models/onnx.h dsl/graph/internal/layout.h runtime/api.h runtime/signature.h)
  cmake_path(GET header PARENT_PATH directory)
  install(FILES "${header}" DESTINATION "${HALYARD_INSTALL_HEADERS}/${directory}")
endforeach()

get_target_property(halide_headers Halide::Halide HEADER_DIRS)
find_file(HALYARD_HALIDE_HEADER Halide.h PATHS ${halide_headers} NO_DEFAULT_PATH REQUIRED)
find_file(HALYARD_HALIDE_LICENSE LICENSE.txt PATHS ${halide_headers} PATH_SUFFIXES ../share/doc/Halide NO_DEFAULT_PATH)
install(IMPORTED_RUNTIME_ARTIFACTS Halide::Halide COMPONENT tools)
install(FILES "${HALYARD_HALIDE_HEADER}" DESTINATION "${HALYARD_INSTALL_HEADERS}")
install(FILES "${DLPACK_INCLUDE_DIR}/dlpack/dlpack.h" DESTINATION "${HALYARD_INSTALL_HEADERS}/dlpack")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/Halyard")
if(HALYARD_HALIDE_LICENSE)
  install(FILES "${HALYARD_HALIDE_LICENSE}" DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/Halyard" RENAME LICENSE.Halide)
endif()

get_target_property(halide_library Halide::Halide LOCATION)
cmake_path(GET halide_library FILENAME halide_library)
get_target_property(halide_definitions Halide::Halide INTERFACE_COMPILE_DEFINITIONS)
configure_package_config_file(cmake/HalyardConfig.cmake.in package/HalyardConfig.cmake
                              INSTALL_DESTINATION "${package}" PATH_VARS CMAKE_INSTALL_LIBDIR)
# A project that cross-compiles runs this machine's program.
write_basic_package_version_file(package/HalyardConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(EXPORT Halyard NAMESPACE Halyard:: FILE HalyardTargets.cmake DESTINATION "${package}")
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package}")
install(FILES cmake/HalyardFunctions.cmake DESTINATION "${package}")
install(DIRECTORY cmake/host DESTINATION "${package}")
