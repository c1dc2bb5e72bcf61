// Assembles, compiles and links with Zig's Clang and LLD, which have every target in one program.
// The runtime is prebuilt, by cmake/Toolchain.cmake.
#pragma once

#include <set>

#include "base/files.h"
#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

// Every file that it returns is in the cache or was installed.
class Toolchain {
 public:
  explicit Toolchain(Arch arch);

  // Not cached; it leaves other files beside the object.
  void assemble(const std::string& text, const Path& object) const;

  // A source that may include the runtime's headers.
  Path compile(const std::string& source, const std::vector<std::string>& flags = {}) const;
  // `emulation` is as for microkernel_source().
  Path compile_microkernel(const MicrokernelInstance& instance,
                           const std::string& emulation = "") const;
  // A part of the runtime: core, model, cuda or opencl.
  Path runtime(const std::string& part) const;
  // An object that was compiled elsewhere.
  Path adopt(std::string_view object) const;

  // A kernel as a shared object, for this process to load.
  Path link_kernel(const std::vector<Path>& objects) const;
  // One object, in which only `exports` are visible: in an archive, or as a shared library.
  Path link_static(const std::vector<Path>& objects, const std::vector<std::string>& exports,
                   const std::string& name) const;
  Path link_shared(const std::vector<Path>& objects, const std::vector<std::string>& exports,
                   const std::string& name, const std::vector<std::string>& libraries) const;

 private:
  std::string key(const std::string& job, const std::vector<Path>& inputs = {}) const;
  void merge(const std::vector<Path>& objects, const std::vector<std::string>& exports,
             const Path& merged) const;
  void link(const std::vector<Path>& objects, const std::vector<std::string>& flags,
            const Path& library) const;

  Arch arch_;
  std::string own_compiler_;  // $HALYARD_CXX
};

}  // namespace halyard::internal
