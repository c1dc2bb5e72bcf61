#include "tests/support/callable.h"

#include <fmt/format.h>

#include <cmath>

#include "dsl/internal/driver/catalog.h"
#include "schedules/automatic.h"

namespace halyard::test {
namespace {

// With choices as words, and each list as one.
std::map<std::string, std::string> settings_of(const Problem& problem) {
  std::map<std::string, std::string> settings;
  for (const auto& [name, value] : problem.params) {
    std::string& text = settings[name.substr(0, name.find('['))];
    text += fmt::format("{}{}", text.empty() ? "" : ",", value);
  }
  if (!is_among(kOperators, problem.op)) return settings;
  for (const auto& param : internal::find_operator(problem.op).interface().params) {
    if (!param.choices.empty() && settings.contains(param.name))
      settings[param.name] = param.choices[problem.whole(param.name)];
  }
  return settings;
}

}  // namespace

Schedule OnEachTarget::scheduled(void (*algorithm)(Op&),
                                 const std::optional<std::string>& directives,
                                 CustomizeOptions options) {
  options.target = info(GetParam()).name;
  Schedule s = customize("op", algorithm, options);
  if (directives) {
    s.load(fmt::format("schedule('op', version=2{})\n{}", on_cpu() ? "" : ", target='gpu'",
                       *directives));
  } else {
    schedule_automatically(s);
  }
  return s;
}

std::string fault_in(const Callable& callable, const Problem& problem, const Tensors& expected,
                     const InPlace& in_place, Backend backend) {
  StoredTensors tensors;
  // Out of place, an overrun faults at one end; in place, at the other.
  const Layout layout = in_place.empty() ? Layout::against_end : Layout::against_start;
  for (const auto& [name, values] : problem.inputs)
    tensors[name] = std::make_shared<Stored>(values, layout);
  for (const auto& [output, input] : in_place) tensors[output] = tensors.at(input);
  for (auto [name, blank] : expected) {
    // No position or count is -1, and no boolean is 77.
    const double unwritten = runtime::bytes_of(blank.dtype) == 1 ? 77 : -1;
    std::ranges::fill(blank.data, runtime::is_integer(blank.dtype) ? unwritten : NAN);
    if (!tensors.contains(name)) tensors[name] = std::make_shared<Stored>(blank, layout);
  }
  std::vector<Argument> arguments;
  arguments.reserve(tensors.size() + problem.params.size());
  for (const auto& [name, stored] : tensors) arguments.emplace_back(name, &stored->tensor);
  for (const auto& [name, text] : settings_of(problem)) arguments.emplace_back(name, text);

  halyard_context context = HALYARD_CONTEXT_INIT;
  context.threads = 3;
  context.parallel_for = [](void*, int32_t count, void (*task)(void*, int32_t), void* closure) {
    while (count-- > 0) task(closure, count);
  };
  if (backend == Backend::cpu) {
    callable(arguments, &context);
  } else {
    Resident resident(device_of(backend), tensors);
    context = resident.context(callable.workspace(arguments));
    callable(arguments, &context);
    resident.download();
  }
  for (const auto& [name, values] : expected) {
    const std::string wrong = tensors[name]->surroundings_intact()
                                  ? mismatch(tensors[name]->values(), values)
                                  : "wrote outside";
    if (!wrong.empty())
      return (testing::Message() << problem.label() << ": " << name << ": " << wrong).GetString();
  }
  return "";
}

}  // namespace halyard::test
