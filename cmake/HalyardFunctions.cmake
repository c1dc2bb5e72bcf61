# What a project that uses Halyard calls. See docs/cmake.md.
if(CMAKE_VERSION VERSION_LESS 3.22)
  message(FATAL_ERROR "Halyard needs CMake 3.22, and this is ${CMAKE_VERSION}")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.22)

# halyard_add_generator(<name> SOURCES <file>...)
function(halyard_add_generator name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SOURCES)
  set(sources ${arg_UNPARSED_ARGUMENTS} ${arg_SOURCES})
  if(NOT sources)
    message(FATAL_ERROR "halyard_add_generator(${name}): there are no SOURCES")
  endif()
  if(CMAKE_CROSSCOMPILING)
    _halyard_add_host_generator(${name} ${sources})
    return()
  endif()
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "${name}: operators are C++, so add CXX to the languages of project()")
  endif()
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE Halyard::main)
endfunction()

# halyard_add_library(<name> [OPS <operator>...] [SOURCES <file>... | GENERATOR <target>]
#                     [TARGETS <target>...] [DTYPES <type>...] [RECORDS <file>...]
#                     [SCHEDULES <file>...] [FLAGS <flag>...] [SHARED])
function(halyard_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg SHARED GENERATOR "OPS;SOURCES;TARGETS;DTYPES;RECORDS;SCHEDULES;FLAGS")
  set(call "halyard_add_library(${name})")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    list(GET arg_UNPARSED_ARGUMENTS 0 word)
    message(FATAL_ERROR "${call}: '${word}' is none of OPS, SOURCES, GENERATOR, TARGETS, DTYPES, RECORDS, "
                        "SCHEDULES, FLAGS and SHARED")
  elseif(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "${call}: the name starts each C function's, so it is a letter, and then letters, digits and _")
  elseif(arg_SOURCES AND arg_GENERATOR)
    message(FATAL_ERROR "${call}: give SOURCES or a GENERATOR, not both")
  elseif(arg_GENERATOR AND NOT TARGET ${arg_GENERATOR})
    message(FATAL_ERROR "${call}: '${arg_GENERATOR}' is no target: call halyard_add_generator first")
  elseif(NOT (arg_OPS OR arg_SOURCES OR arg_GENERATOR))
    message(FATAL_ERROR "${call}: there are no operators: give OPS, SOURCES or a GENERATOR")
  endif()

  set(directory "${CMAKE_CURRENT_BINARY_DIR}/halyard_${name}")
  set(words ${arg_OPS} --name ${name} --output "${directory}")
  set(generator ${arg_GENERATOR})
  set(arg_SCRIPTS ${arg_SOURCES})
  list(FILTER arg_SCRIPTS INCLUDE REGEX "\\.[pP][yY]$")
  set(launcher "")
  if(arg_SCRIPTS AND NOT arg_SCRIPTS STREQUAL arg_SOURCES)
    message(FATAL_ERROR "${call}: SOURCES has both C++ and Python: make a library of each")
  elseif(arg_SCRIPTS)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
    set(launcher "${CMAKE_COMMAND}" -E env "HALYARD_PYTHON=${Python_EXECUTABLE}")
    list(APPEND words --own)
  elseif(arg_SOURCES)
    set(generator ${name}_generator)
    halyard_add_generator(${generator} SOURCES ${arg_SOURCES})
  endif()
  if(NOT generator)
    set(generator Halyard::halyard)
  elseif(arg_SOURCES OR NOT arg_OPS)
    list(APPEND words --own)
  endif()
  _halyard_find_platform(platform)
  list(APPEND words --platform ${platform})
  # Emscripten's toolchain file calls its processor x86.
  if(CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_PROCESSOR AND NOT platform STREQUAL "wasm")
    list(APPEND words --arch "${CMAKE_SYSTEM_PROCESSOR}")
  endif()
  foreach(target IN LISTS arg_TARGETS)
    list(APPEND words --target "${target}")
  endforeach()
  foreach(dtype IN LISTS arg_DTYPES)
    list(APPEND words --dtype "${dtype}")
  endforeach()

  # The libraries hold the built-in operators, and may change under a program that does not.
  set(inputs ${generator} "$<TARGET_FILE:${generator}>" "$<TARGET_FILE:Halyard::dsl>" "$<TARGET_FILE:Halyard::generator>")
  set(kinds SCRIPTS RECORDS SCHEDULES)
  set(flags --ops --records --schedule)
  foreach(kind flag IN ZIP_LISTS kinds flags)
    foreach(file IN LISTS arg_${kind})
      cmake_path(ABSOLUTE_PATH file NORMALIZE)
      list(APPEND words ${flag} "${file}")
      list(APPEND inputs "${file}")
    endforeach()
  endforeach()
  set(files lib${name}.a)
  set(shared_files lib${name}.so)
  set(system "")
  if(platform STREQUAL "windows")
    set(files ${name}.lib)
    set(shared_files ${name}.dll ${name}.dll.lib)
  elseif(platform STREQUAL "wasm")
    list(PREPEND files ${name}.wasm ${name}.mjs ${name}.d.mts)
    # The default is 64 KB.
    set(system "$<IF:$<PLATFORM_ID:Emscripten>,-sSTACK_SIZE=1MB,-Wl$<COMMA>-z$<COMMA>stack-size=1048576>")
  elseif(NOT APPLE)
    set(system m ${CMAKE_DL_LIBS} -pthread)
  endif()
  if(arg_SHARED)
    list(APPEND files ${shared_files})
    list(APPEND words --shared)
  endif()
  # The last is the one to link.
  list(TRANSFORM files PREPEND "${directory}/")
  list(GET files -1 library)
  set(outputs "${directory}/${name}.h" ${files})

  # The generator leaves alone a file that is up to date, so what includes or links it is not rebuilt.
  file(MAKE_DIRECTORY "${directory}")
  add_custom_command(
    OUTPUT "${directory}.stamp"
    BYPRODUCTS ${outputs}
    COMMAND ${launcher} "$<TARGET_FILE:${generator}>" generate ${words} ${arg_FLAGS}
    COMMAND "${CMAKE_COMMAND}" -E touch "${directory}.stamp"
    DEPENDS ${inputs}
    COMMENT "Generating the Halyard library ${name}"
    USES_TERMINAL VERBATIM)
  add_custom_target(${name}_generate ALL DEPENDS "${directory}.stamp")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_generate)
  target_include_directories(${name} INTERFACE "${directory}")
  target_link_libraries(${name} INTERFACE "${library}" ${system})
  set_target_properties(${name} PROPERTIES HALYARD_DIRECTORY "${directory}")
endfunction()

# The value of --platform that suits the project's toolchain.
function(_halyard_find_platform result)
  set(systems Linux Windows Emscripten WASI Darwin iOS Android)
  set(platforms linux windows wasm wasm macos ios android)
  list(FIND systems "${CMAKE_SYSTEM_NAME}" position)
  if(position LESS 0)
    list(JOIN systems ", " known)
    message(FATAL_ERROR "Halyard makes no library for ${CMAKE_SYSTEM_NAME}, only for ${known}")
  endif()
  list(GET platforms ${position} platform)
  foreach(language IN ITEMS C CXX)
    set(clues "${CMAKE_${language}_COMPILER_TARGET};${CMAKE_${language}_COMPILER};${CMAKE_${language}_COMPILER_ARG1}"
              ${CMAKE_${language}_IMPLICIT_LINK_DIRECTORIES})
    if(platform STREQUAL "linux" AND clues MATCHES "linux-musl|musl-(gcc|clang)")
      set(platform musl)
    endif()
  endforeach()
  set(${result} ${platform} PARENT_SCOPE)
endfunction()

function(_halyard_add_host_generator name)
  set(sources "")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    list(APPEND sources "${file}")
  endforeach()
  set(HALYARD_HOST_CXX c++ CACHE STRING "The C++ compiler for generators, when cross-compiling")
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${name}_host")
  include(ExternalProject)
  ExternalProject_Add(
    ${name}_host
    SOURCE_DIR "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/host"
    BINARY_DIR "${directory}"
    # The environment may hold the other machine's toolchain and flags.
    CMAKE_CACHE_ARGS "-DHalyard_DIR:PATH=${CMAKE_CURRENT_FUNCTION_LIST_DIR}" "-DSOURCES:STRING=${sources}"
                     "-DCMAKE_CXX_COMPILER:STRING=${HALYARD_HOST_CXX}" -DCMAKE_TOOLCHAIN_FILE:STRING=
                     -DCMAKE_CXX_FLAGS:STRING= -DCMAKE_EXE_LINKER_FLAGS:STRING=
                     "-DCMAKE_MAKE_PROGRAM:FILEPATH=${CMAKE_MAKE_PROGRAM}"
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS "${directory}/generator"
    INSTALL_COMMAND "")
  add_executable(${name} IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${directory}/generator")
  add_dependencies(${name} ${name}_host)
endfunction()

# Whether a target links one of Halyard's libraries, directly or not.
function(_halyard_is_linked target result)
  set(seen "")
  set(waiting ${target})
  while(waiting)
    list(POP_FRONT waiting name)
    string(REGEX REPLACE "^\\$<[A-Z_]+:(.*)>$" "\\1" name "${name}")
    if(name MATCHES "^(Halyard::|halyard_)(dsl|generator|main)$")
      set(${result} TRUE PARENT_SCOPE)
      return()
    elseif(TARGET "${name}" AND NOT name IN_LIST seen)
      list(APPEND seen ${name})
      foreach(property IN ITEMS LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
        get_property(libraries TARGET ${name} PROPERTY ${property})
        list(APPEND waiting ${libraries})
      endforeach()
    endif()
  endwhile()
  set(${result} FALSE PARENT_SCOPE)
endfunction()

# Nothing refers to an operator but its own registration, so a linker would drop it from a static
# library. Each one that uses Halyard is therefore linked whole.
function(_halyard_keep_operators directory)
  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY AND NOT target STREQUAL halyard_main)
      _halyard_is_linked(${target} uses_halyard)
      if(uses_halyard)
        set(whole "LINKER:--push-state,--whole-archive,$<TARGET_FILE:${target}>,--pop-state")
        set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_OPTIONS "$<BUILD_INTERFACE:${whole}>")
      endif()
    endif()
  endforeach()
  get_directory_property(below DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(subdirectory IN LISTS below)
    _halyard_keep_operators("${subdirectory}")
  endforeach()
endfunction()

# Once the whole project has been read. This file may be included several times.
get_property(_halyard_deferred GLOBAL PROPERTY HALYARD_DEFERRED)
if(NOT _halyard_deferred AND NOT CMAKE_SOURCE_DIR STREQUAL Halyard_SOURCE_DIR)
  set_property(GLOBAL PROPERTY HALYARD_DEFERRED TRUE)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _halyard_keep_operators "${CMAKE_SOURCE_DIR}")
endif()

cmake_policy(POP)
