/* What a library for macOS or iOS calls of libSystem, on AArch64 Linux. Each function that is the
 * same on both is left to glibc. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

int* darwin_error(void) { return &errno; }

int darwin_nothing(void) { return 0; }

int darwin_open(const char* path) { return open(path, O_RDONLY); }

int darwin_fstat(int file, char* to) {
  enum { kModeAt = 4, kSizeAt = 96 };
  struct stat status;
  if (fstat(file, &status) != 0) return -1;
  memcpy(to + kModeAt, &status.st_mode, 2);
  memcpy(to + kSizeAt, &status.st_size, 8);
  return 0;
}

void* darwin_mmap(void* at, size_t bytes, int protection) {
  return mmap(at, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* Darwin passes all of the variable arguments on the stack, as Linux does the last of many. */
int darwin_vsnprintf(char* to, size_t room, const char* text, void* arguments) {
  const uintptr_t words[4] = {(uintptr_t)arguments, 0, 0, 0};
  va_list list;
  memcpy(&list, words, sizeof list);
  return vsnprintf(to, room, text, list);
}

int darwin_sysctlbyname(const char* name, int32_t* value) {
  if (strstr(name, "logicalcpu") != NULL) return *value = 2, 0;
  if (strstr(name, "FEAT_") == NULL) return -1;
  /* Of the CPUs that qemu is asked for, each has all of these or none. */
  return *value = (getauxval(AT_HWCAP2) & (1 << 14)) != 0, 0;
}

uint64_t darwin_clock_gettime_nsec_np(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * 1000000000) + now.tv_nsec;
}

void darwin_memset_pattern16(char* to, const char* pattern, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) to[i] = pattern[i % 16];
}

int darwin_pthread_create(pthread_t* thread, void* attributes, void* (*body)(void*),
                          void* argument) {
  return (void)attributes, pthread_create(thread, NULL, body, argument);
}

/* Darwin's has a signature in its first word. */
int darwin_pthread_once(pthread_once_t* once, void (*function)(void)) {
  return pthread_once(once + 2, function);
}

/* The library holds one lock at a time, and wakes all of its sleepers, so one of each serves. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
int darwin_pthread_mutex_lock(void) { return pthread_mutex_lock(&mutex); }
int darwin_pthread_mutex_unlock(void) { return pthread_mutex_unlock(&mutex); }
int darwin_pthread_cond_wait(void) { return pthread_cond_wait(&condition, &mutex); }
int darwin_pthread_cond_broadcast(void) { return pthread_cond_broadcast(&condition); }

/* It takes a descriptor whose third word is an offset, and may change only x0, x16 and x17. */
__thread char darwin_locals[1024];
__asm__(
    ".pushsection .text\n"
    ".globl darwin_tlv_bootstrap\n"
    "darwin_tlv_bootstrap:\n"
    "  ldr x16, [x0, 16]\n"
    "  mrs x0, tpidr_el0\n"
    "  add x0, x0, x16\n"
    "  adrp x16, :gottprel:darwin_locals\n"
    "  ldr x16, [x16, :gottprel_lo12:darwin_locals]\n"
    "  add x0, x0, x16\n"
    "  ret\n"
    ".popsection\n");
