// What the tests of libraries need of the system that they run on. Each has a file of its own.
#pragma once

#include <cstddef>
#include <string>

namespace halyard::test {

size_t page_size();
// The pages are inaccessible, wherever that can be.
char* reserve_pages(size_t bytes);
void set_access(char* pages, size_t bytes, bool allowed);
void release_pages(char* pages, size_t bytes);

// Negative if that cannot be known.
ptrdiff_t threads_in_process();

// On Linux, each test generates the library that it needs, unless $HALYARD_TEST_LIBRARY is the path
// of a libt.so that has it all. Elsewhere, such a library is linked in.
bool has_one_library();
// Takes the arguments of `halyard generate`.
void* open_library(const std::string& arguments);
void* find_function(void* library, const std::string& name);

}  // namespace halyard::test
