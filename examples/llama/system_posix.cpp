#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fault.h"
#include "system.h"

std::vector<std::string> arguments_of(int argc, char** argv) { return {argv + 1, argv + argc}; }

std::string_view map_file(const std::string& path, size_t size) {
  const int descriptor = open(path.c_str(), O_RDONLY);
  require_reading(descriptor >= 0, path);
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  require_reading(memory != MAP_FAILED, path);
  close(descriptor);
  return {static_cast<char*>(memory), size};
}

void release_pages(std::string_view bytes) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data()) - before, before + bytes.size(), MADV_DONTNEED);
}

void* allocate_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "out of memory");
#ifdef MADV_HUGEPAGE
  // Decoding reads every weight for each token, and huge pages spare it the page walks.
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}
