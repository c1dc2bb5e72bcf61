# Zig makes stubs of glibc whenever it links with an empty cache, which takes half a second. This keeps them.
#   ZIG, TARGET  the program, and its name for the target
#   WORK         a directory to use up
#   OUTPUT       where the stubs go

file(WRITE "${WORK}/empty.c" "")
set(ENV{ZIG_GLOBAL_CACHE_DIR} "${WORK}")
set(ENV{ZIG_LOCAL_CACHE_DIR} "${WORK}")
execute_process(COMMAND "${ZIG}" cc -target ${TARGET} -O2 -s -rtlib=none -shared empty.c -o empty.so
                WORKING_DIRECTORY "${WORK}" COMMAND_ERROR_IS_FATAL ANY)
foreach(name IN ITEMS libc_nonshared.a libdl.so.2 libld.so.2 libm.so.6 libpthread.so.0 libc.so.6)
  file(GLOB made "${WORK}/o/*/${name}")
  file(COPY_FILE "${made}" "${OUTPUT}/${name}")
endforeach()
file(REMOVE_RECURSE "${WORK}")
