// The heap under the JavaScript module. Zig's rounds each size up to a power of two and never joins
// free blocks, which a few large tensors in 4 GiB cannot afford. Only one thread allocates.
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the linker's
extern "C" char __heap_base;

namespace halyard::runtime::heap {
namespace {

constexpr uint64_t kLine = 64, kPage = 65536;

// A cache line that comes before each allocation.
struct alignas(kLine) Block {
  uint32_t bytes;  // with this header
  Block* next;     // if it is free

  Block* end() { return this + (bytes / kLine); }
};

// In the order of their addresses, and none touches another. All from `top` on is free too.
Block* free_blocks = nullptr;
Block* top = nullptr;

Block* take_from_top(uint64_t bytes) {
  if (top == nullptr)
    top = reinterpret_cast<Block*>(&__heap_base +
                                   (-reinterpret_cast<uintptr_t>(&__heap_base) % kLine));
  const uint64_t end = reinterpret_cast<uintptr_t>(top) + bytes, pages = (end + kPage - 1) / kPage;
  const uint64_t have = __builtin_wasm_memory_size(0);
  if (end > UINT32_MAX || (pages > have && __builtin_wasm_memory_grow(0, pages - have) == SIZE_MAX))
    return nullptr;
  Block* block = top;
  block->bytes = bytes;
  top = block->end();
  return block;
}

void* allocate(uint64_t wanted) {
  const uint64_t bytes = kLine + ((wanted + kLine - 1) / kLine * kLine);
  for (Block** link = &free_blocks; *link != nullptr; link = &(*link)->next) {
    Block* block = *link;
    if (block->bytes < bytes) continue;
    const Block rest{static_cast<uint32_t>(block->bytes - bytes), block->next};
    block->bytes = bytes;
    *link = rest.bytes > 0 ? &(*block->end() = rest) : rest.next;
    return block + 1;
  }
  Block* block = take_from_top(bytes);
  return block != nullptr ? block + 1 : nullptr;
}

void release(Block* block) {
  Block** link = &free_blocks;
  while (*link != nullptr && (*link)->end() < block) link = &(*link)->next;
  if (*link != nullptr && (*link)->end() == block) {
    (*link)->bytes += block->bytes;
    block = *link;
  } else {
    block->next = *link;
    *link = block;
  }
  if (block->next == block->end()) *block = {block->bytes + block->next->bytes, block->next->next};
  if (block->end() == top) top = block, *link = nullptr;
}

}  // namespace
}  // namespace halyard::runtime::heap

namespace heap = halyard::runtime::heap;

extern "C" {

void* malloc(size_t bytes) { return heap::allocate(bytes); }

void* calloc(size_t count, size_t size) {
  void* memory = heap::allocate(uint64_t{count} * size);
  return memory != nullptr ? memset(memory, 0, count * size) : nullptr;
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = alignment <= heap::kLine ? heap::allocate(bytes) : nullptr;
  return *memory != nullptr ? 0 : ENOMEM;
}

void free(void* memory) {
  if (memory != nullptr) heap::release(static_cast<heap::Block*>(memory) - 1);
}
}
