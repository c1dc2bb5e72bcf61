// Where an operator's kernels come from: this process's compiler, or a generated library.
#pragma once

#include <memory>
#include <string>

#include "dsl/callable.h"

namespace halyard::internal {
struct CatalogEntry;
}

namespace halyard::python {

// The arguments of a library's generic entry points.
struct Request {
  int32_t op;
  bool cuda;
  const halyard_context* context;
  const DLTensor* const* tensors;
  const void* params;
};

// Some operators. None of this needs the GIL.
class Engine {
 public:
  virtual ~Engine() = default;

  // As a library's NAME_signatures().
  virtual std::string signatures() const = 0;
  virtual halyard_status call(const Request& request) const = 0;
  virtual halyard_status shapes(const Request& request, halyard_shape* const* shapes) const = 0;
  virtual halyard_status workspace(const Request& request, size_t& bytes) const = 0;
  virtual halyard_status packed_size(const Request& request, size_t& bytes) const = 0;
  virtual halyard_status pack(const Request& request, void* memory, size_t bytes) const = 0;
  virtual const char* last_error() const = 0;
};

std::shared_ptr<Engine> built_in_engine();
std::shared_ptr<Engine> engine_of(const internal::CatalogEntry& entry);
std::shared_ptr<Engine> engine_of(const Callable& callable);
// The library stays loaded.
std::shared_ptr<Engine> open_library(const std::string& path, const std::string& name);

}  // namespace halyard::python
