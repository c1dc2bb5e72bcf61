// Joins objects into libraries, in which only the exports are visible.
#pragma once

#include "dsl/internal/driver/toolchain.h"

namespace halyard::internal {

struct LinkJob {
  std::string name;
  std::vector<Path> objects;  // without the system's part of the runtime
  std::vector<std::string> exports;
  std::vector<std::string> libraries = {};  // a vendor's, as flags of the linker
};

class Linker : public Toolchain {
 public:
  using Toolchain::Toolchain;

  // A kernel as a shared object, for this process to load.
  Path kernel(const std::vector<Path>& objects) const;
  // An archive of one object.
  Path archive(const LinkJob& job) const;
  // For Linux.
  Path shared_object(const LinkJob& job) const;
  // For Windows.
  Path dll(const LinkJob& job) const;
  Path import_library(const LinkJob& job) const;
  // For the JavaScript in runtime/javascript.
  Path wasm_module(const LinkJob& job) const;

 private:
  void merge(const LinkJob& job, const Path& merged) const;
  void link_elf(const std::vector<Path>& objects, const std::vector<std::string>& flags,
                const Path& library) const;
  Path windows_imports(const std::string& dll) const;
  Path wasm_libc() const;
};

}  // namespace halyard::internal
