#include "dsl/internal/jit.h"

#include <dlfcn.h>

#include "dsl/internal/compiler.h"
#include "dsl/internal/log.h"
#include "dsl/internal/packing.h"
#include "dsl/internal/text.h"
#include "dsl/internal/toolchain.h"
#include "runtime/call.h"

namespace halyard::internal {
namespace {

void check(halyard_status status) {
  if (status != HALYARD_OK) throw Error(runtime::last_error());
}

}  // namespace

std::shared_ptr<Jit> Jit::of_recipe(const Recipe& recipe, const Target& target) {
  return std::make_shared<Jit>(recipe.interface(),
                               [=](const Variant& v) { return recipe.scheduled(v, target); });
}

std::shared_ptr<Jit> Jit::of_schedule(const Log& log) {
  const Definition& definition = log.definition();
  auto jit = std::make_shared<Jit>(definition.interface, [log](const Variant& wanted) {
    Definition copy = log.definition();
    copy.variant.strided = wanted.strided;
    const Interface& op = copy.interface;
    if (to_text(op, wanted) != to_text(op, copy.variant)) {
      fail("{} was built for ({}), and is called with ({})", op.name,
           to_text(op, log.definition().variant), to_text(op, wanted));
    }
    return std::make_shared<Log>(log, std::move(copy));
  });
  jit->kernel(definition.key);
  return jit;
}

runtime::Kernel Jit::kernel(runtime::Key key) {
  const std::scoped_lock lock(mutex_);
  if (const auto it = kernels_.find(key); it != kernels_.end()) return it->second;
  const std::shared_ptr<Log> log = scheduler_(variant_of(op_, key));
  if (log->target().isa > host_target().isa)
    fail("{}: this CPU cannot run {}", op_.name, name_of(log->target().isa));

  const KernelObject object(*log);
  const Path library = Toolchain(host_arch()).link_kernel(object.compile());
  // It stays loaded, as kernels are small and may be called from any copy of a Callable.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle != nullptr ? dlsym(handle, object.symbol().c_str()) : nullptr;
  if (function == nullptr) fail("cannot load a kernel from the cache: {}", dlerror());
  return kernels_[key] = reinterpret_cast<runtime::Kernel>(function);
}

std::map<std::string, halyard_shape> Jit::output_shapes(
    const std::vector<Argument>& arguments) const {
  const Packed packed = pack(op_, arguments);
  runtime::Call call(op_.signature);
  check(describe(call, packed.tensors.data(), packed.params.data(), runtime::Outputs::inferred));
  std::map<std::string, halyard_shape> shapes;
  for (const runtime::Id t : op_.signature.stores)
    shapes[op_.tensors[t].name] = output_shape(call, t);
  return shapes;
}

void Jit::call(const std::vector<Argument>& arguments, const halyard_context* context) {
  const Packed packed = pack(op_, arguments);
  runtime::Call call(op_.signature);
  check(describe(call, packed.tensors.data(), packed.params.data(), runtime::Outputs::given));
  check(check_memory(call));
  if (!is_empty(call)) check(launch(call, kernel(call.key), context));
}

}  // namespace halyard::internal
