#include "generators/internal/measure/problem.h"

#include "base/text.h"

namespace halyard::internal {

int64_t Problem::Tensor::bytes() const {
  int64_t total = bytes_of(dtype);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(total, extent, &total))
      fail("the shape [{}] is too large", fmt::join(shape, ", "));
  }
  return total;
}

double Problem::bytes() const {
  double total = 0;
  for (const auto& tensor : tensors) total += tensor ? static_cast<double>(tensor->bytes()) : 0;
  return total;
}

CallArguments::CallArguments(const Problem& problem)
    : tensors(problem.tensors.size()),
      in_order(problem.signature.arguments),
      params(problem.params),
      problem_(problem) {
  for (size_t t = 0; t < tensors.size(); ++t) {
    const std::optional<Problem::Tensor>& given = problem.tensors[t];
    if (!given) continue;
    tensors[t] = {nullptr,
                  {kDLCPU, 0},
                  static_cast<int>(given->shape.size()),
                  info(given->dtype).dtype,
                  const_cast<int64_t*>(given->shape.data()),
                  nullptr,
                  0};
    const runtime::TensorSpec& spec = problem.signature.tensors[static_cast<int>(t)];
    if (spec.field != runtime::kNone) {
      params[1 + spec.field] = reinterpret_cast<intptr_t>(&tensors[t]);
    } else {
      in_order[spec.argument] = &tensors[t];
    }
  }
  // Describing a call only asks whether there is an address.
  if (problem.packed) set_packed(this);
}

void CallArguments::set_packed(const void* memory) {
  for (const runtime::ParamSpec& param : problem_.signature.params) {
    if (param.kind == runtime::ParamKind::packed)
      params[1 + param.field] = reinterpret_cast<intptr_t>(memory);
  }
}

runtime::Call CallArguments::describe() const {
  const bool given = std::ranges::all_of(problem_.signature.stores,
                                         [&](int t) { return problem_.tensors[t].has_value(); });
  runtime::Call call(problem_.signature);
  require_ok(runtime::describe(call, in_order.data(), params.data(),
                               given ? runtime::Outputs::given : runtime::Outputs::inferred));
  return call;
}

}  // namespace halyard::internal
