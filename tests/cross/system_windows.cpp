#include <windows.h>
// After windows.h.
#include <tlhelp32.h>

#include <stdexcept>

#include "tests/support/system.h"

namespace halyard::test {

size_t page_size() { return 4096; }

char* reserve_pages(size_t bytes) {
  void* all = VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS);
  if (all == nullptr) throw std::runtime_error("VirtualAlloc failed");
  return static_cast<char*>(all);
}

void set_access(char* pages, size_t bytes, bool allowed) {
  if (VirtualAlloc(pages, bytes, MEM_COMMIT, allowed ? PAGE_READWRITE : PAGE_NOACCESS) == nullptr)
    throw std::runtime_error("VirtualAlloc failed");
}

void release_pages(char* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

ptrdiff_t threads_in_process() {
  HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread{};
  thread.dwSize = sizeof thread;
  ptrdiff_t count = 0;
  for (BOOL more = Thread32First(snapshot, &thread); more != 0;
       more = Thread32Next(snapshot, &thread))
    count += thread.th32OwnerProcessID == GetCurrentProcessId() ? 1 : 0;
  CloseHandle(snapshot);
  return count;
}

}  // namespace halyard::test
