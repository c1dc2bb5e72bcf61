#include <windows.h>
// After windows.h.
#include <shellapi.h>

#include "fault.h"
#include "system.h"

// Those of main() have lost whatever the system's code page lacks.
std::vector<std::string> arguments_of(int argc, char**) {
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &argc);
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    const std::u8string word = std::filesystem::path(wide[i]).u8string();
    words.emplace_back(word.begin(), word.end());
  }
  LocalFree(static_cast<void*>(wide));
  return words;
}

std::string_view map_file(const std::string& path, size_t size) {
  const auto checked = [&](void* result) {
    if (result == nullptr || result == INVALID_HANDLE_VALUE)
      throw std::system_error(static_cast<int>(GetLastError()), std::system_category(),
                              "cannot read " + path);
    return result;
  };
  HANDLE file = checked(CreateFileW(native(path).c_str(), GENERIC_READ, FILE_SHARE_READ, nullptr,
                                    OPEN_EXISTING, 0, nullptr));
  HANDLE mapping = checked(CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr));
  void* memory = checked(MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size));
  CloseHandle(mapping), CloseHandle(file);
  return {static_cast<char*>(memory), size};
}

// Unlocking pages that are not locked takes them out of the working set.
void release_pages(std::string_view bytes) {
  VirtualUnlock(const_cast<char*>(bytes.data()), bytes.size());
}

void* allocate_pages(size_t bytes) {
  void* memory = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  require(memory != nullptr, "out of memory");
  return memory;
}
