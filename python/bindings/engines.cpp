#include "python/bindings/engines.h"

#include <dlfcn.h>

#include "base/text.h"
#include "dsl/internal/driver/jit.h"
#include "dsl/internal/frontend/signatures.h"

namespace halyard::python {
namespace {

using internal::Jit;

class Compiler final : public Engine {
 public:
  // For tensors on the CPU, and on CUDA.
  std::vector<std::array<std::shared_ptr<Jit>, 2>> ops;

  void add(const internal::CatalogEntry& entry, const internal::Interface& interface) {
    const auto on = [&](runtime::Backend wanted) {
      const runtime::Backend backend = entry.backend_for(wanted);
      return std::make_shared<Jit>(interface, backend, [=](const auto& variant) {
        return entry.scheduled(variant, internal::host_target(backend));
      });
    };
    ops.push_back({on(runtime::Backend::cpu), on(runtime::Backend::cuda)});
  }

  std::string signatures() const override {
    std::vector<internal::Interface> interfaces;
    for (const auto& op : ops) interfaces.push_back(op[0]->interface());
    return signatures_json(interfaces);
  }
  halyard_status call(const Request& r) const override {
    return jit(r).invoke(r.context, r.tensors, r.params);
  }
  halyard_status shapes(const Request& r, halyard_shape* const* shapes) const override {
    return query_shapes(jit(r).tables(), r.tensors, shapes, r.params);
  }
  halyard_status workspace(const Request& r, size_t& bytes) const override {
    return jit(r).query_workspace(r.context, r.tensors, bytes, r.params);
  }
  halyard_status packed_size(const Request& r, size_t& bytes) const override {
    return jit(r).with_packer(r.tensors, r.params, [&](const runtime::Operator& op) {
      return query_packed_size(op, r.tensors, &bytes, r.params);
    });
  }
  halyard_status pack(const Request& r, void* memory, size_t bytes) const override {
    return jit(r).with_packer(r.tensors, r.params, [&](const runtime::Operator& op) {
      return runtime::pack(op, r.context, r.tensors, memory, bytes, r.params);
    });
  }
  const char* last_error() const override { return runtime::last_error(); }

 private:
  Jit& jit(const Request& r) const { return *ops.at(r.op)[r.cuda ? 1 : 0]; }
};

class Library final : public Engine {
 public:
  Library(const std::string& path, const std::string& name) {
    void* handle = dlopen(path.c_str(), RTLD_NOW);
    if (handle == nullptr) internal::fail("cannot load lib{}.so: {}", name, dlerror());
    const auto find = [&]<class F>(F*& function, const char* suffix) {
      function = reinterpret_cast<F*>(dlsym(handle, (name + suffix).c_str()));
      if (function == nullptr)
        internal::fail(
            "lib{0}.so is not from `halyard generate`: it has no {0}{1}. For a model, use "
            "halyard.Model",
            name, suffix);
    };
    find(signatures_, "_signatures");
    find(call_, "_call");
    find(shapes_, "_shapes");
    find(workspace_, "_workspace");
    find(packed_size_, "_packed_size");
    find(pack_, "_pack");
    find(last_error_, "_last_error");
  }

  std::string signatures() const override { return signatures_(); }
  halyard_status call(const Request& r) const override {
    return call_(r.op, r.context, r.tensors, r.params);
  }
  halyard_status shapes(const Request& r, halyard_shape* const* shapes) const override {
    return shapes_(r.op, r.tensors, shapes, r.params);
  }
  halyard_status workspace(const Request& r, size_t& bytes) const override {
    return workspace_(r.op, r.context, r.tensors, &bytes, r.params);
  }
  halyard_status packed_size(const Request& r, size_t& bytes) const override {
    return packed_size_(r.op, r.tensors, &bytes, r.params);
  }
  halyard_status pack(const Request& r, void* memory, size_t bytes) const override {
    return pack_(r.op, r.context, r.tensors, memory, bytes, r.params);
  }
  const char* last_error() const override { return last_error_(); }

 private:
  using Tensors = const DLTensor* const*;
  const char* (*signatures_)(), *(*last_error_)();
  halyard_status (*call_)(int32_t, const halyard_context*, Tensors, const void*);
  halyard_status (*shapes_)(int32_t, Tensors, halyard_shape* const*, const void*);
  halyard_status (*workspace_)(int32_t, const halyard_context*, Tensors, size_t*, const void*);
  halyard_status (*packed_size_)(int32_t, Tensors, size_t*, const void*);
  halyard_status (*pack_)(int32_t, const halyard_context*, Tensors, void*, size_t, const void*);
};

}  // namespace

std::shared_ptr<Engine> built_in_engine() {
  auto engine = std::make_shared<Compiler>();
  for (const std::string& name : internal::operator_names())
    engine->add(internal::find_operator(name), internal::interface_of(name));
  return engine;
}

std::shared_ptr<Engine> engine_of(const internal::CatalogEntry& entry) {
  auto engine = std::make_shared<Compiler>();
  engine->add(entry, entry.interface());
  return engine;
}

std::shared_ptr<Engine> engine_of(const Callable& callable) {
  auto engine = std::make_shared<Compiler>();
  engine->ops.push_back({Jit::of(callable), Jit::of(callable)});
  return engine;
}

std::shared_ptr<Engine> open_library(const std::string& path, const std::string& name) {
  return std::make_shared<Library>(path, name);
}

}  // namespace halyard::python
