// Windows 10 and later. This calls only kernel32.dll, so that MSVC and MinGW link it alike.
#include <windows.h>

#include <bit>
#include <cstdlib>

#include "runtime/os.h"

// Compiled code calls one of these to touch each page of a large stack frame, whose size is in rax.
// MSVC's libraries have only the first name, and MinGW's only the second. Code that uses floats
// refers to _fltused.
asm(R"(
  .text
  .globl __chkstk, ___chkstk_ms
__chkstk:
___chkstk_ms:
  leaq 8(%rsp), %r10
  movq %r10, %r11
  subq %rax, %r11
1:
  subq $4096, %r10
  cmpq %r11, %r10
  cmovbq %r11, %r10
  testb %al, (%r10)
  cmpq %r11, %r10
  ja 1b
  retq

  .data
  .globl _fltused
_fltused:
  .long 1
  .text
)");

namespace halyard::runtime::os {
namespace {

// WaitOnAddress is not in kernel32.dll, so each cache line of words shares one of these.
struct Sleepers {
  SRWLOCK lock;
  CONDITION_VARIABLE woken;
};
constinit std::array<Sleepers, 64> all_sleepers{};

Sleepers& sleepers_on(const void* word) {
  return all_sleepers[reinterpret_cast<uintptr_t>(word) / 64 % all_sleepers.size()];
}

int64_t last_level_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  auto* parts = static_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION*>(malloc(bytes));
  if (parts == nullptr || GetLogicalProcessorInformation(parts, &bytes) == 0) bytes = 0;
  int64_t found = 0;
  for (size_t i = 0; i < bytes / sizeof *parts; ++i) {
    if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == 3)
      found = parts[i].Cache.Size;
  }
  free(parts);
  return found;
}

// In UTF-8, and without the full stop and the line's end.
const char* describe(DWORD error, std::array<char, 200>& text) {
  std::array<wchar_t, 66> wide{};
  DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                                error, 0, wide.data(), wide.size(), nullptr);
  while (length > 0 && (wide[length - 1] <= L' ' || wide[length - 1] == L'.')) wide[--length] = 0;
  if (length == 0) return "Windows refuses it";
  WideCharToMultiByte(CP_UTF8, 0, wide.data(), -1, text.data(), static_cast<int>(text.size()),
                      nullptr, nullptr);
  return text.data();
}

}  // namespace

Machine describe_machine() {
  // Both masks are 0 if the process spans several groups of 64 processors.
  DWORD_PTR allowed = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return {allowed != 0 ? std::popcount(allowed)
                       : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)),
          last_level_cache_bytes()};
}

bool request_amx() {
  constexpr DWORD64 kTiles = 3 << 17;
  return (GetEnabledXStateFeatures() & kTiles) == kTiles;
}

// Not getenv, since each C runtime in a process has a copy of its own.
const char* environment_variable(const char* name) {
  static std::array<char, 64> value;
  const DWORD length = GetEnvironmentVariableA(name, value.data(), value.size());
  return length > 0 && length < value.size() ? value.data() : nullptr;
}

int64_t nanoseconds() {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return static_cast<int64_t>(static_cast<double>(now.QuadPart) * 1e9 /
                              static_cast<double>(rate.QuadPart));
}

bool start(Worker& worker) {
  const auto run = [](void* argument) -> DWORD {
    Worker& self = *static_cast<Worker*>(argument);
    self.body(self);
    return 0;
  };
  worker.handle =
      CreateThread(nullptr, 8 << 20, run, &worker, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  return worker.handle != nullptr;
}

void join(Worker& worker) {
  WaitForSingleObject(worker.handle, INFINITE);
  CloseHandle(worker.handle);
}

void sleep_while(std::atomic<int32_t>& word, int32_t value) {
  Sleepers& sleepers = sleepers_on(&word);
  AcquireSRWLockExclusive(&sleepers.lock);
  if (word.load() == value) SleepConditionVariableSRW(&sleepers.woken, &sleepers.lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&sleepers.lock);
}

void wake(std::atomic<int32_t>& word) {
  Sleepers& sleepers = sleepers_on(&word);
  AcquireSRWLockExclusive(&sleepers.lock);
  WakeAllConditionVariable(&sleepers.woken);
  ReleaseSRWLockExclusive(&sleepers.lock);
}

void after_fork(void (*)()) {}

// A DLL is unloaded under the loader's lock, which a thread needs in order to end.
void before_unload(void (*function)()) {
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<const wchar_t*>(function), &module);
}

void* allocate_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void free_pages(void* memory, size_t) { VirtualFree(memory, 0, MEM_RELEASE); }

bool is_readable(const void* address) {
  char byte = 0;
  return ReadProcessMemory(GetCurrentProcess(), address, &byte, 1, nullptr) != 0;
}

File::~File() {
  if (handle_ != -1) CloseHandle(std::bit_cast<HANDLE>(handle_));
}

const char* File::open(const char* path, int64_t& size) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, nullptr, 0);
  if (length == 0) return "the path is not in UTF-8";
  auto* wide = static_cast<wchar_t*>(calloc(length, sizeof(wchar_t)));
  if (wide == nullptr) return describe(ERROR_NOT_ENOUGH_MEMORY, cause_);
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
  // With that flag a directory opens too, and so can be told from a file that is forbidden.
  HANDLE file = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                            OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  const DWORD error = GetLastError();
  free(wide);
  if (file == INVALID_HANDLE_VALUE) return describe(error, cause_);
  handle_ = std::bit_cast<intptr_t>(file);
  BY_HANDLE_FILE_INFORMATION about{};
  const bool is_regular = GetFileType(file) == FILE_TYPE_DISK &&
                          GetFileInformationByHandle(file, &about) != 0 &&
                          (about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0;
  size = is_regular ? (int64_t{about.nFileSizeHigh} << 32) + about.nFileSizeLow : -1;
  return nullptr;
}

const char* File::read(int64_t offset, size_t most, char* to, size_t& count) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD done = 0;
  if (ReadFile(std::bit_cast<HANDLE>(handle_), to, most, &done, &place) == 0 &&
      GetLastError() != ERROR_HANDLE_EOF)
    return describe(GetLastError(), cause_);
  count = done;
  return nullptr;
}

const char* driver_name(Backend gpu) { return gpu == Backend::cuda ? "nvcuda.dll" : "OpenCL.dll"; }

// Neither the working directory nor the PATH is searched.
void* open_driver(Backend gpu) {
  return LoadLibraryExA(driver_name(gpu), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

// MSVC has vsnprintf only in its headers, and MinGW's may be one that knows no %zu. The function
// behind the first is a part of Windows.
int format(char* to, size_t room, const char* text, va_list arguments) {
  using Function = int(uint64_t options, char*, size_t, const char*, void* locale, va_list);
  constexpr uint64_t kAsInC99 = 2;
  static std::atomic<void*> found;
  if (found.load() == nullptr)
    found = find_symbol(LoadLibraryExA("ucrtbase.dll", nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32),
                        "__stdio_common_vsprintf");
  return reinterpret_cast<Function*>(found.load())(kAsInC99, to, room, text, nullptr, arguments);
}

}  // namespace halyard::runtime::os
