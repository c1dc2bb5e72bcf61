// The calls that a pattern's check asks for.
#include <mutex>

#include "base/process.h"
#include "base/text.h"
#include "dsl/graph/internal/attempt.h"
#include "dsl/graph/internal/elements.h"
#include "dsl/graph/internal/scope.h"
#include "dsl/internal/driver/arguments.h"

namespace halyard::graph::internal {
namespace {

// With compact tensors of the same types and shapes.
void try_call(const GraphCall& call, const std::map<std::string, Value>& tensors, int64_t size) {
  const auto at_size = [&](const Dims& dims) {
    Shape shape;
    for (const Dim& dim : dims) shape.push_back(typical(dim, size));
    return shape;
  };
  std::vector<Argument> arguments = call.params;
  for (const auto& [name, list] : call.sized)
    arguments.emplace_back(name, fmt::format("{}", fmt::join(at_size(*known_sizes(list)), ",")));
  std::map<std::string, std::pair<Shape, DLTensor>> described;
  for (const auto& [name, value] : tensors) {
    auto& [shape, tensor] = described[name];
    shape = at_size(value.dims());
    tensor = {nullptr,
              {kDLCPU, 0},
              value.rank(),
              info(kernel_type(value.dtype())).dtype,
              shape.data(),
              nullptr,
              0};
    arguments.emplace_back(name, &tensor);
  }
  const Described described_call(call.kernel->interface, arguments, runtime::Outputs::given);
}

}  // namespace

std::shared_ptr<const Kernel> Kernel::find(const std::string& identity,
                                           const std::function<CatalogEntry()>& make) {
  const ForkGuard guard;
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const Kernel>> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(identity))
    known.emplace(identity, std::make_shared<Kernel>(identity, make()));
  return known.at(identity);
}

std::shared_ptr<const Kernel> Kernel::generate(const std::string& identity, const std::string& name,
                                               const std::string& schedules,
                                               const std::function<void(Op&)>& algorithm) {
  return find(identity, [&] {
    CatalogEntry entry = with_schedules(schedules, algorithm);
    entry.name = name;
    return entry;
  });
}

int64_t find_example(bool is_fixed, const std::function<void(int64_t size)>& use) {
  std::optional<std::string> first;
  for (const int64_t size : {64, 256, 1024, 16, 4, 1, 4096, 65536}) {
    try {
      return use(size), size;
    } catch (const Error& e) {
      if (is_fixed) throw;
      first = first.value_or(e.what());
    }
  }
  throw Error(*first);
}

void add_call(graph::Match& match, const std::shared_ptr<const Kernel>& kernel,
              const std::map<std::string, Value>& tensors, const Attributes& params) {
  const Interface& op = kernel->interface;
  Attempt& attempt = match.attempt();
  GraphCall call{kernel, {}, {}};
  for (const auto& [param, value] : params) {
    if (value.symbolic.empty()) {
      call.params.emplace_back(
          param, value.text.value_or(fmt::format("{}", fmt::join(value.numbers, ","))));
    } else {
      call.sized.emplace(param, sizes_value({std::ssize(value.symbolic)}, value.symbolic));
    }
  }
  const bool is_fixed = std::ranges::all_of(
      tensors, [](const auto& tensor) { return tensor.second.dims().is_fixed(); });
  find_example(is_fixed && call.sized.empty(),
               [&](int64_t size) { try_call(call, tensors, size); });
  for (const auto& [tensor, value] : tensors) {
    const runtime::Role role = op.signature.tensors[index_of(op.tensors, tensor)].role;
    if (role == runtime::Role::inout)
      fail("{} changes {}, and a graph's values never change", op.name, tensor);
    if (role == runtime::Role::output &&
        !((attempt.nodes.contains(&value.node()) || value.node().kind == kTemporary) &&
          elements_in(value) == product_of(value.node().shape) && value.layout().inverse()))
      fail("{} of {} must have each element of a matched node once", tensor, op.name);
    (role == runtime::Role::output ? call.outputs : call.inputs).emplace(tensor, value);
  }
  attempt.calls.push_back(std::move(call));
}

}  // namespace halyard::graph::internal
