// From a schedule to an object file.
#pragma once

#include "base/kernel_file.h"

namespace halyard::internal {

class Log;
struct Nest;

// Each throws if the schedule as a whole is wrong. The second also checks the knobs, and shows the
// loops.
void check_loops(const Nest& nest);
void check_schedule(const Log& log);

class KernelObject {
 public:
  // Checks the schedule. It must outlive this object.
  explicit KernelObject(const Log& log);

  // With "_argv" it names the runtime::Kernel, and with "_program" a GPU's runtime::Program.
  const std::string& function() const { return function_; }
  bool is_cached() const;
  // The object's file in the cache. Several may compile at once.
  Path compile() const;
  // The same, as a shared object.
  KernelFile link() const;

 private:
  const Log& log_;
  std::string function_;
};

// Stands for the algorithm and the directives, with their sizes worked out. Unlike a kernel's name,
// it does not follow Halyard's own source or the values that a knob could have had.
std::string fingerprint(const Log& log);

enum class Listing : uint8_t { lowered, assembly };
std::string listing(const Log& log, Listing kind);

}  // namespace halyard::internal
