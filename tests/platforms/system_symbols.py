"""What an archive may leave undefined: only what the system's own libraries have."""

ISO_C = "calloc free malloc memcmp memcpy memmove memset strlen wmemchr"
MATH = " ".join(
    f"{name} {name}f"
    for name in [
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atan2",
        "atanh",
        "ceil",
        "cos",
        "cosh",
        "erf",
        "exp",
        "floor",
        "fma",
        "log",
        "nearbyint",
        "pow",
        "sin",
        "sinh",
        "sqrt",
        "tan",
        "tanh",
        "trunc",
    ]
)
POSIX = """close fstat getenv mmap munmap open pread pthread_atfork pthread_attr_destroy
    pthread_attr_init pthread_attr_setstacksize pthread_create pthread_join pthread_sigmask strerror
    vsnprintf"""
LINUX = """__sched_cpucount clock_gettime getauxval getpid madvise sched_getaffinity sched_setaffinity
    sigfillset syscall"""
# libSystem has these since macOS 11 and iOS 14. The linker defines __dso_handle.
APPLE = """__chkstk_darwin __cxa_atexit __dso_handle __error __sincos_stret __sincosf_stret _tlv_bootstrap bzero
    clock_gettime_nsec_np memset_pattern16 pthread_cond_broadcast pthread_cond_wait
    pthread_mutex_lock pthread_mutex_unlock pthread_once pthread_set_qos_class_self_np sysctlbyname"""
# Bionic has these since Android 7, but for the first, which the NDK links into everything.
BIONIC = "__emutls_get_address __errno sincos sincosf"
# All of kernel32.dll, but for the last, which is the C runtime's.
WINDOWS = """AcquireSRWLockExclusive CloseHandle CreateFileW CreateThread FormatMessageW
    GetActiveProcessorCount GetCurrentProcess GetEnabledXStateFeatures GetEnvironmentVariableA
    GetFileInformationByHandle GetFileType GetLastError GetLogicalProcessorInformation
    GetModuleHandleExW GetProcAddress GetProcessAffinityMask LoadLibraryExA MultiByteToWideChar
    QueryPerformanceCounter QueryPerformanceFrequency ReadFile ReadProcessMemory
    ReleaseSRWLockExclusive SleepConditionVariableSRW VirtualAlloc VirtualFree WaitForSingleObject
    WakeAllConditionVariable WideCharToMultiByte _tls_index"""
# The linker defines the first five.
WASM = """__indirect_function_table __memory_base __stack_pointer __table_base __tls_base __multi3 fclose ferror
    fgetc fopen fread fseeko ftello posix_memalign pthread_create sysconf timespec_get vsnprintf"""

ALLOWED = {
    platform: set(" ".join([ISO_C, MATH, *own]).split())
    for platform, own in {
        "musl": [POSIX, LINUX, "__errno_location __tls_get_addr bcmp sincos sincosf"],
        "android": [POSIX, LINUX, BIONIC],
        "macos": [POSIX, APPLE],
        "ios": [POSIX, APPLE],
        "windows": [WINDOWS],
        "wasm": [WASM],
    }.items()
}
