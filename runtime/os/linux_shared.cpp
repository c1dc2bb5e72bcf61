// Only for a shared library, in place of a compiler's crtbeginS.o. When the library is unloaded,
// this removes what it has registered with the C library, such as its handlers for fork().

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] void* __dso_handle;
extern "C" void __cxa_finalize(void* library);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

[[gnu::destructor]] void finalize() { __cxa_finalize(static_cast<void*>(&__dso_handle)); }

}  // namespace
