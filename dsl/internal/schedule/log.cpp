#include "dsl/internal/schedule/log.h"

#include "base/text.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

constexpr size_t kMaxDirectives = 512;
constexpr size_t kMaxKnobs = 64;

const Declaration& declaration_of(const Directive& directive) {
  std::vector<std::string> forms;
  for (const Declaration& declaration : declarations()) {
    if (declaration.name != directive.name) continue;
    if (declaration.takes(directive)) return declaration;
    forms.push_back(declaration.usage());
  }
  if (forms.empty()) throw Error(unknown("directive", directive.name, names_of(declarations())));
  fail("expected {}, with names in quotes", fmt::join(forms, " or "));
}

bool redefines(const Directive& d) { return d.name == "resize" || d.name == "fall_back"; }

}  // namespace

Log::Log(Definition definition, const Target& target, std::map<std::string, int> knob_settings)
    : nest_(std::make_shared<const Definition>(std::move(definition)), target),
      knob_settings_(std::move(knob_settings)) {
  const Interface& op = nest_.definition->interface;
  const DType dtype = nest_.definition->variant.dtype;
  if (op.uses_type(0) && std::ranges::count(op.allowed_types(0, dtype), dtype) == 0) {
    fail("{} does not take {}", op.name, name_of(dtype));
  }
}

std::string Log::resolve(const std::string& name, const std::string& scope) const {
  const std::string scoped = scope + name;
  const std::string owner = scoped.substr(0, scoped.rfind('.'));
  const bool found = index_of(nest_.stages, scoped) >= 0 ||
                     (owner.size() >= scope.size() && index_of(nest_.stages, owner) >= 0);
  return found ? scoped : name;
}

std::vector<std::string> Log::apply(Directive directive, const std::string& scope) {
  const Declaration& declaration = declaration_of(directive);
  if (declaration.machine == (target().is_gpu() ? For::cpu : For::gpu)) {
    fail("{} is for {}, and this schedule is for {}", declaration.name,
         target().is_gpu() ? "the CPU" : "GPUs", info(target().backend).title);
  }
  if (directives_.size() >= kMaxDirectives)
    fail("a schedule may have at most {} directives", kMaxDirectives);
  if (redefines(directive) && !std::ranges::all_of(directives_, redefines))
    fail("{}: it defines the stages anew, so it comes before any other directive", directive.name);
  for (std::string& name : directive.names) name = resolve(name, scope);

  Nest changed = nest_;
  std::vector<std::string> result;
  within(directive.name, [&] { result = declaration.run(changed, directive); });
  nest_ = std::move(changed);
  directives_.push_back(std::move(directive));
  return result;
}

std::string Log::loop_trees() const {
  const std::vector<Nest> nests = nest_.before_choice ? std::vector{nest_} : alternatives();
  if (nests.size() == 1) return print_tree(nests[0]);
  std::vector<std::string> trees;
  trees.reserve(nests.size());
  for (const Nest& nest : nests) {
    trees.push_back(fmt::format("# Alternative {} of {}\n{}", trees.size() + 1, nests.size(),
                                print_tree(nest)));
  }
  return fmt::format("{}", fmt::join(trees, "\n\n"));
}

// The nth has the nth alternative of each choice, or its last.
std::vector<Nest> Log::alternatives() const {
  if (nest_.before_choice) fail("a choice has no end_choice()");
  std::vector<Nest> nests;
  for (int n = 0, most = 0; n <= most; ++n) {
    std::vector<const Directive*> taken;
    size_t start = 0;
    int current = 0;
    for (const Directive& directive : directives_) {
      if (directive.name == "begin_choice" || directive.name == "end_choice") {
        start = taken.size(), current = 0;
      } else if (directive.name == "otherwise") {
        most = std::max(most, ++current);
        if (current <= n) taken.resize(start);
      } else if (current <= n && !redefines(directive)) {
        taken.push_back(&directive);
      }
    }
    if (n == most) break;
    Nest& nest = nests.emplace_back(nest_.definition, nest_.target);
    nest.alternative = n + 1;
    for (const Directive* directive : taken)
      within(directive->name, [&] { declaration_of(*directive).run(nest, *directive); });
  }
  nests.push_back(nest_);
  return nests;
}

Size Log::lanes() const {
  if (target().is_gpu())
    return {runtime::kGpuAlignment / bytes_of(definition().variant.dtype), "lanes"};
  return {target().vector_bytes() / definition().real.bytes(), "lanes"};
}

Size Log::knob(const std::string& name, const std::vector<int>& listed, const std::string& scope,
               bool is_from_text) {
  // A default that follows the target may be among the others too.
  std::vector<int> values;
  for (const int value : listed) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  std::string full = scope + name;
  std::ranges::replace(full, '.', '_');
  check_name("knob", full);
  if (full == "lanes") fail("a knob cannot be named lanes");
  if (values.empty()) fail("the knob {} has no values", full);
  if (index_of(knobs_, full) < 0) {
    if (knobs_.size() >= kMaxKnobs) fail("a schedule may have at most {} knobs", kMaxKnobs);
    const auto setting = knob_settings_.find(full);
    const int chosen = setting != knob_settings_.end() ? setting->second : values[0];
    if (std::ranges::count(values, chosen) == 0) {
      fail("the knob {} is set to {}, expected one of {}", full, chosen, fmt::join(values, ", "));
    }
    knobs_.push_back({full, values, chosen, is_from_text});
  }
  Knob& knob = knobs_[index_of(knobs_, full)];
  knob.is_from_text &= is_from_text;
  if (knob.values != values) fail("the knob {} is declared twice, with different values", full);
  return {knob.chosen, full};
}

bool Log::is_idle(const Knob& knob) const {
  const auto mentions = [&](const Size& size) {
    std::string words = " " + size.text() + " ";
    std::ranges::replace_if(words, [](char c) { return c == '(' || c == ')'; }, ' ');
    return words.find(" " + knob.name + " ") != std::string::npos;
  };
  return knob.is_from_text && std::ranges::none_of(directives_, [&](const Directive& d) {
           return std::ranges::any_of(d.sizes, mentions);
         });
}

void Log::drop_unused_knobs() {
  std::erase_if(knob_settings_,
                [&](const auto& setting) { return index_of(knobs_, setting.first) < 0; });
}

void Log::check_knobs() const {
  for (const auto& setting : knob_settings_) {
    if (index_of(knobs_, setting.first) < 0)
      throw Error(unknown("knob", setting.first, names_of(knobs_)));
  }
  for (const Knob& knob : knobs_) {
    if (knob.chosen != knob.values[0] && is_idle(knob))
      fail(
          "the knob {0} is set to {1}, but no directive of the schedule's text uses it: print "
          "the text again with {0}={1}",
          knob.name, knob.chosen);
  }
}

}  // namespace halyard::internal
