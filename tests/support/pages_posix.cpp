#include <sys/mman.h>
#include <unistd.h>

#include <stdexcept>

#include "tests/support/system.h"

namespace halyard::test {

size_t page_size() { return sysconf(_SC_PAGESIZE); }

char* reserve_pages(size_t bytes) {
  void* all = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (all == MAP_FAILED) throw std::runtime_error("mmap failed");
  return static_cast<char*>(all);
}

void set_access(char* pages, size_t bytes, bool allowed) {
  if (mprotect(pages, bytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
    throw std::runtime_error("mprotect failed");
}

void release_pages(char* pages, size_t bytes) { munmap(pages, bytes); }

}  // namespace halyard::test
