// Runs a pointwise expression on arrays, on any instruction set or GPU.
#pragma once

#include <gtest/gtest.h>

#include "dsl/halyard.h"
#include "runtime/cpu.h"
#include "tests/support/gpu.h"

namespace halyard::test {

// `machine` is an instruction set, a GPU's back end, or "" for this CPU's best.
inline Backend backend_of(const std::string& machine) {
  return machine == "cuda" ? Backend::cuda : machine == "opencl" ? Backend::opencl : Backend::cpu;
}

inline CustomizeOptions options_for(const std::string& machine) {
  if (backend_of(machine) == Backend::cpu) return {.isa = machine};
  return {.target = machine};
}

// Why it cannot run here, or "".
inline std::string missing(const std::string& machine) {
  const auto* isa = std::ranges::find(runtime::kIsaNames, machine);
  if (isa != runtime::kIsaNames.end() &&
      !includes(runtime::this_cpu().isa,
                static_cast<runtime::Isa>(isa - runtime::kIsaNames.begin())))
    return "this CPU lacks " + machine;
  return missing(backend_of(machine));
}

// y(i) = f(x(i), z(i), choice).
class Elementwise {
 public:
  Elementwise(const std::string& machine, DType from, DType to,
              const std::function<Expr(Expr, Expr, Expr)>& f)
      : backend_(backend_of(machine)), from_(from), to_(to), callable_(build(machine, f)) {}

  template <class To, class From>
  std::vector<To> apply(std::vector<From> x, std::vector<From> z, int choice = 1) const {
    std::vector<To> y(x.size());
    auto count = std::ssize(x);
    Device* device = backend_ != Backend::cpu ? &device_of(backend_) : nullptr;
    std::vector<std::shared_ptr<void>> copies;
    const auto tensor = [&](auto& values, DType dtype) {
      void* data = values.data();
      if (device != nullptr) {
        data = copies.emplace_back(device->allocate(count * sizeof values[0])).get();
        device->upload(data, 0, values.data(), count * sizeof values[0]);
      }
      return DLTensor{data, {info(backend_).device_type, 0}, 1, info(dtype).dtype, &count, nullptr,
                      0};
    };
    DLTensor first = tensor(x, from_), second = tensor(z, from_), result = tensor(y, to_);
    callable_({{"x", &first}, {"z", &second}, {"y", &result}, {"choice", std::to_string(choice)}},
              device != nullptr ? &device->context : nullptr);
    if (device != nullptr) device->download(y.data(), result.data, 0, count * sizeof(To));
    return y;
  }

 private:
  Callable build(const std::string& machine, const std::function<Expr(Expr, Expr, Expr)>& f) const {
    const auto define = [&](Op& op) {
      auto choice = op.param("choice", 1);
      auto x = op.input("x", "[N]", {.type = from_}), z = op.input("z", "[N]", {.type = from_});
      auto y = op.output("y", "[N]", {.type = to_});
      auto i = op.loop("i");
      y(i) = f(x(i), z(i), choice);
    };
    Schedule s = customize("elementwise", define, options_for(machine));
    const Name vectors = s.vectorize("y.i", from_ == to_ ? s.lanes() : 2 * s.lanes());
    if (backend_ != Backend::cpu) s.gpu_tile(vectors, 64);
    return s.build();
  }

  Backend backend_;
  DType from_, to_;
  Callable callable_;
};

}  // namespace halyard::test
