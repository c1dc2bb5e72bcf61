// From kernels and a text to a library's files.
#pragma once

#include "base/outputs.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/driver/linker.h"
#include "generators/internal/c_writer.h"
#include "generators/internal/tuned.h"

namespace halyard::internal {

// The flags that `generate` and `compile` share.
struct ArchiveOptions {
  std::string name, directory;
  std::string arch = {};               // by default, this machine's
  std::vector<std::string> isas = {};  // by default, all of its
  std::vector<std::string> records = {}, devices = {};
  bool shared = false, quiet = false;
  int jobs = 0;
  std::string platform = {};  // by default, Linux
};

class Archive {
 public:
  explicit Archive(const ArchiveOptions& options);

  // Gives the operator its kernels for a variant, and those that tuning found. Returns the log of
  // the last.
  std::shared_ptr<Log> add(LibraryOperator& op, const CatalogEntry& entry, const Variant& variant,
                           Backend backend);

  // The library can reach this kind of device, even with no kernel for it.
  void add_driver(Backend backend) { backends_.insert(target_on(destination, backend).backend); }

  // Throws now if write() could not write its own files and these.
  void check_outputs(std::vector<OutputFile> others) const;

  // What a model has beside its kernels.
  struct Extras {
    bool runs_models = false;
    std::string_view object = {};
    std::vector<std::string> libraries = {};  // as flags of the linker
    std::vector<OutputFile> files = {};
  };
  void compile(const LibraryText& text, const Extras& extras);
  // Of one that was added, after compile().
  KernelFile link_kernel(const std::string& function) const {
    return kernels_.at(function).object.link();
  }
  // For this machine; in the cache, after compile().
  Path link_shared(const LibraryText& text, const Extras& extras) const;
  // Writes all of the files or none, and leaves alone those that are up to date.
  void write(const LibraryText& text, const Extras& extras) const;

  const Destination destination;
  std::string emulation;     // for tests, as in microkernel_source()
  std::vector<Target> cpus;  // the instruction sets of one architecture

 private:
  struct Kernel {
    std::shared_ptr<Log> log;
    KernelObject object;
  };

  void add(LibraryOperator& op, const CatalogEntry& entry, const std::shared_ptr<Log>& log);
  // One of the library's own files.
  struct Product {
    OutputFile file;
    std::function<std::string(const LibraryText& text, const LinkJob& job)> make;
  };
  std::vector<Product> products() const;
  std::string function_of(const std::shared_ptr<Log>& log);

  ArchiveOptions options_;
  Winners winners_;
  std::map<std::string, Kernel> kernels_;
  std::set<Backend> backends_;
  std::vector<Path> objects_;
};

}  // namespace halyard::internal
