// The programs that a driver has compiled, each for one of the caller's contexts.
#pragma once

#include <cstring>

#include "runtime/gpu.h"
#include "runtime/sync.h"

namespace halyard::runtime {

// Tells contexts apart.
using Owner = std::array<uint64_t, 2>;

struct Module {
  Owner owner;
  Program program;
  Module* next;
  Mutex mutex = {};        // for the rest
  void* handle = nullptr;  // null until it is loaded
  std::array<void*, kMaxGpuEntries> entries{};
  Card card{};
};

class Modules {
 public:
  // Adds one that is not loaded yet, if need be.
  halyard_status find(const char* subject, const Owner& owner, Program program, Module*& found);
  void remove(const Owner& owner, void (*unload)(Module&));

 private:
  Mutex mutex_;
  std::array<Module*, 256> buckets_{};
};

// Given a program's source or the name of an entry, the next name. It is empty after the last.
inline const char* next_name(const char* text) { return text + strlen(text) + 1; }

inline const char* other_source(Program program) {
  const char* name = next_name(program);
  while (*name != '\0') name = next_name(name);
  return name + 1;
}

// A function of a driver, found when the driver is loaded.
template <class Signature>
struct Import;

template <class Result, class... Parameters>
struct Import<Result(Parameters...)> {
  bool find(void* library, const char* name) {
    function = reinterpret_cast<Result (*)(Parameters...)>(os::find_symbol(library, name));
    return function != nullptr;
  }
  Result operator()(Parameters... arguments) const { return function(arguments...); }

  Result (*function)(Parameters...);
};

}  // namespace halyard::runtime
