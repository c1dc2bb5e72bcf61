// Makes objects for one machine. The runtime is prebuilt for Linux, by cmake/Toolchain.cmake, and
// compiled on first use for any other platform.
#pragma once

#include "base/files.h"
#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

// Every file that it returns is in the cache or was installed.
class Toolchain {
 public:
  explicit Toolchain(const Destination& destination);

  // Not cached; it leaves other files beside the object.
  void assemble(const std::string& text, const Path& object) const;

  // A source that may include the runtime's headers.
  Path compile(const std::string& source, const std::vector<std::string>& flags = {}) const;
  // `emulation` is as for microkernel_source().
  Path compile_microkernel(const MicrokernelInstance& instance,
                           const std::string& emulation = "") const;
  // A part of the runtime, as cmake/Toolchain.cmake names them.
  Path runtime(const std::string& part) const;
  // These files of runtime/os, with that of the architecture.
  Path system(const std::vector<std::string>& sources) const;
  // An object that was compiled elsewhere.
  Path adopt(std::string_view object) const;

 protected:
  // Names an entry of the cache.
  std::string key(const std::string& job, const std::vector<Path>& inputs = {}) const;
  bool is_prebuilt() const {
    return destination_.platform == Platform::glibc && own_compiler_.empty();
  }
  std::string triple() const { return name_of(destination_.arch) + "-" + platform_.triple; }

  Destination destination_;
  const PlatformInfo& platform_;

 private:
  std::string own_compiler_;  // $HALYARD_CXX
};

}  // namespace halyard::internal
