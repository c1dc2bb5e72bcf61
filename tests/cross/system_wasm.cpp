// WebAssembly cannot protect a page, so only a stray write shows, and not a stray read.
#include <cstdlib>
#include <stdexcept>

#include "tests/support/system.h"

namespace halyard::test {

size_t page_size() { return 4096; }

char* reserve_pages(size_t bytes) {
  void* all = aligned_alloc(page_size(), bytes);
  if (all == nullptr) throw std::runtime_error("aligned_alloc failed");
  return static_cast<char*>(all);
}

void set_access(char*, size_t, bool) {}

void release_pages(char* pages, size_t) { free(pages); }

}  // namespace halyard::test
