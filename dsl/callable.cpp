#include "dsl/callable.h"

#include <fmt/core.h>

#include "dsl/internal/driver/jit.h"

namespace halyard {

Argument::Argument(std::string name, double value)
    : Argument(std::move(name), fmt::format("{}", value)) {}

void Callable::operator()(const std::vector<Argument>& arguments,
                          const halyard_context* context) const {
  jit_->call(arguments, context);
}

size_t Callable::workspace(const std::vector<Argument>& arguments,
                           const halyard_context* context) const {
  return jit_->workspace(arguments, context);
}

}  // namespace halyard
