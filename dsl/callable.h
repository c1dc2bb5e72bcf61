// Calling an operator in this process, through the same checks as a generated library.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/api.h"

namespace halyard {

namespace internal {
class Jit;
}

// A tensor or a parameter, by name.
struct Argument {
  Argument(std::string name, const DLTensor* tensor) : name(std::move(name)), tensor(tensor) {}
  Argument(std::string name, std::string text)
      : name(std::move(name)), text(std::move(text)), is_param(true) {}
  Argument(std::string name, const char* text) : Argument(std::move(name), std::string(text)) {}
  Argument(std::string name, bool value) : Argument(std::move(name), value ? "true" : "false") {}
  Argument(std::string name, int value) : Argument(std::move(name), std::to_string(value)) {}
  Argument(std::string name, double value);

  std::string name;
  const DLTensor* tensor = nullptr;
  std::string text;
  bool is_param = false;
};

// What Schedule::build() returns. It may be copied, and called from several threads.
class Callable {
 public:
  explicit Callable(std::shared_ptr<internal::Jit> jit) : jit_(std::move(jit)) {}

  // rope({{"x", &x}, {"cos", &cos}, {"sin", &sin}, {"y", &y}, {"inverse", true}})
  // Throws an Error, having written nothing, where the C function would return a status.
  void operator()(const std::vector<Argument>& arguments,
                  const halyard_context* context = nullptr) const;

  // The size that context.workspace needs for these inputs.
  size_t workspace(const std::vector<Argument>& arguments,
                   const halyard_context* context = nullptr) const;

 private:
  friend class internal::Jit;
  std::shared_ptr<internal::Jit> jit_;
};

}  // namespace halyard
