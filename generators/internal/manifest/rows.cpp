#include "generators/internal/manifest/rows.h"

#include <bit>
#include <cmath>

#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/driver/catalog.h"
#include "generators/internal/manifest/flops.h"
#include "generators/internal/manifest/shapes.h"

namespace halyard::internal {
namespace {

using runtime::ParamKind;
using runtime::Role;

std::vector<int64_t> params_struct(const Interface& op,
                                   const std::map<std::string, Setting>& given) {
  std::vector<Argument> arguments;
  for (const auto& [name, setting] : given) {
    if (!setting.empty()) arguments.emplace_back(name, setting);
  }
  try {
    return flatten(op, arguments).params;
  } catch (const Error& e) {
    throw Error(e.what() + op.name.size() + 2);  // our callers name the entry
  }
}

Value param_value(const Interface& op, int p, const std::vector<int64_t>& words) {
  const runtime::ParamSpec& spec = op.signature.params[p];
  int64_t word = words[1 + spec.field];
  if (spec.kind == ParamKind::real)
    return std::isnan(std::bit_cast<double>(word)) ? Value() : Value(std::bit_cast<double>(word));
  if (word == HALYARD_UNSET_INT && std::isnan(op.fallback(p))) return {};
  if (word == HALYARD_UNSET_INT) word = static_cast<int64_t>(op.fallback(p));
  if (spec.kind == ParamKind::choice) return Value(op.params[p].choices[word]);
  return spec.kind == ParamKind::boolean ? Value(word != 0) : Value(word);
}

// Makes one row.
class Binding {
 public:
  Binding(const Workload& workload, DType dtype, const Entry& entry, const Interface& op,
          Faults& of_entry)
      : workload_(workload), entry_(entry), op_(op), faults_(of_entry), dtype_(dtype) {}

  // Throws the workload's own faults. None if a formula has one.
  std::optional<Row> row() {
    Row row{
        op_.name, entry_.family, workload_.label, dtype_, {}, param_values(op_, workload_.params),
        {}};
    shapes_.scope = row.params;
    shapes_.scope["elem_bytes"] = Value(int64_t{bytes_of(dtype_)});
    const std::map<std::string, Problem::Tensor> given = inputs();
    if (failures_ > 0) return {};
    row.problem = make_problem(op_, given, workload_.params);
    row.problem.packed = workload_.packed;
    if (workload_.packed && op_.signature.packable == 0) fail("it has nothing to pack");
    for (int t = 0; t < std::ssize(op_.tensors); ++t) {
      std::optional<Problem::Tensor>& tensor = row.problem.tensors[t];
      if (role(t) != Role::output) continue;
      tensor->dtype = dtype_of(t);
      bind(t, tensor->shape);
    }
    const CallArguments arguments(row.problem);
    const runtime::Call call = arguments.describe();
    if (row.label.empty()) row.label = unlabelled();
    row.cost = {entry_.flops || entry_.func ? 0 : count_flops(op_, call), row.problem.bytes()};
    if (failures_ > 0) return {};
    check_formulas(row);
    return failures_ > 0 ? std::nullopt : std::optional(row);
  }

 private:
  Role role(int t) const { return op_.signature.tensors[t].role; }

  const TensorEntry* listed(int t) const {
    const auto& list = role(t) == Role::output ? entry_.outputs : entry_.inputs;
    const int i = entry_.has_signature ? index_of(list, op_.tensors[t].name) : -1;
    return i >= 0 ? &list[i] : nullptr;
  }

  std::string unlabelled() const {
    std::vector<std::string> words;
    for (const Interface::Tensor& tensor : op_.tensors) {
      if (const auto it = workload_.shapes.find(tensor.name); it != workload_.shapes.end())
        words.push_back(fmt::format("{}", fmt::join(it->second, "x")));
    }
    for (const auto& [name, setting] : workload_.params) words.push_back(name + "=" + setting);
    return fmt::format("{}", fmt::join(words, ","));
  }

  void attempt(int line, const std::string& what, const std::function<void()>& f) {
    const std::string subject =
        fmt::format("{}: {}, for {}", entry_.name, what,
                    quote(workload_.label.empty() ? unlabelled() : workload_.label));
    failures_ += faults_.attempt(line, subject, f) ? 0 : 1;
  }

  void attempt(const Formula& formula, const std::function<void()>& f) {
    attempt(formula.line, quote(formula.text), f);
  }

  DType dtype_of(int t) const {
    const int variable = op_.signature.tensors[t].type;
    std::vector<DType> choices = variable == runtime::kNone ? std::vector{DType::i64, DType::i32}
                                                            : op_.allowed_types(variable, dtype_);
    if (variable == 0 || std::ranges::count(choices, dtype_) > 0)
      choices.insert(choices.begin(), dtype_);
    if (variable == 0) choices.resize(1);
    // Tensors that share a type variable follow any that is given.
    for (const auto& [name, dtype] : workload_.tensor_dtypes) {
      const int other = index_of(op_.tensors, name);
      if (other == t || (variable > 0 && op_.signature.tensors[other].type == variable))
        choices = {dtype};
    }
    const TensorEntry* entry = listed(t);
    if (entry == nullptr) return choices.at(0);
    const auto found = std::ranges::find_first_of(choices, entry->dtypes.value);
    if (found == choices.end())
      fail("{} would be {}, which is not among its types", entry->name, name_of(choices.at(0)));
    return *found;
  }

  void bind(int t, const Extents& shape) {
    const std::string& name = op_.tensors[t].name;
    const TensorEntry* entry = listed(t);
    if (entry == nullptr) return shapes_.bind(name, shape, nullptr);
    attempt(*entry->shape, [&] { shapes_.bind(name, shape, &entry->shape->expression); });
  }

  void check_names() const {
    std::vector<std::string> readable;
    for (int t = 0; t < std::ssize(op_.tensors); ++t) {
      if (role(t) != Role::output && (listed(t) != nullptr || !entry_.has_signature))
        readable.push_back(op_.tensors[t].name);
    }
    for (const auto& [name, shape] : workload_.shapes) {
      if (std::ranges::count(readable, name) == 0) throw Error(unknown("input", name, readable));
    }
    for (const auto& [name, dtype] : workload_.tensor_dtypes) {
      if (index_of(op_.tensors, name) < 0)
        throw Error(unknown("tensor", name, names_of(op_.tensors)));
    }
  }

  std::map<std::string, Problem::Tensor> inputs() {
    check_names();
    std::map<std::string, Problem::Tensor> all;
    for (int t = 0; t < std::ssize(op_.tensors); ++t) {
      const std::string& name = op_.tensors[t].name;
      if (workload_.shapes.contains(name)) {
        bind(t, (all[name] = {dtype_of(t), workload_.shapes.at(name)}).shape);
      } else if (op_.signature.tensors[t].field != runtime::kNone) {
        shapes_.scope[name] = {};
      }
    }
    for (int t = 0; t < std::ssize(op_.tensors) && failures_ == 0; ++t) {
      const std::string& name = op_.tensors[t].name;
      const TensorEntry* entry = listed(t);
      const bool optional =
          entry != nullptr ? entry->optional : op_.signature.tensors[t].field != runtime::kNone;
      if (role(t) == Role::output || optional || all.contains(name)) continue;
      if (entry == nullptr) fail("{}_shape is missing", name);
      const Extents shape = within(fmt::format("{}_shape is missing, and {} does not give it", name,
                                               quote(entry->shape->text)),
                                   [&] { return shapes_.infer(entry->shape->expression); });
      bind(t, (all[name] = {dtype_of(t), shape}).shape);
    }
    return all;
  }

  Value evaluate(const Expression& expression) const {
    for (const std::string& name : expression.names())
      Expression{Expression::Kind::name, {name}}.evaluate(shapes_.scope);
    return expression.evaluate(shapes_.scope);
  }

  void check_formulas(Row& row) {
    if (!entry_.has_signature) return;
    for (const auto* list : {&entry_.inputs, &entry_.outputs}) {
      for (const TensorEntry& entry : *list) {
        const auto& tensor = row.problem.tensors[index_of(op_.tensors, entry.name)];
        if (tensor)
          attempt(*entry.shape, [&] { shapes_.verify(tensor->shape, entry.shape->expression); });
      }
    }
    for (const Formula& rule : entry_.shape_rules) {
      attempt(rule, [&] {
        const Value result = evaluate(rule.expression);
        // A stray comma would make a tuple of it, and so make it hold for ever.
        if (!result.is_number()) fail("it gives {:.200}, expected True or False", result.text());
        if (!result.truth()) fail("the rule does not hold");
      });
    }
    const auto check_cost = [&] {
      if (!(row.cost.flops >= 0 && row.cost.bytes >= 0 &&
            std::isfinite(row.cost.flops + row.cost.bytes)))
        fail("a cost must be finite, and not negative");
    };
    for (const auto& [formula, cost] :
         {std::pair(&entry_.flops, &row.cost.flops), {&entry_.bytes, &row.cost.bytes}}) {
      if (*formula)
        attempt(**formula,
                [&] { *cost = evaluate((*formula)->expression).number(), check_cost(); });
    }
    if (!entry_.func) return;
    const auto& [path, line] = *entry_.func;
    attempt(line, "func", [&] {
      // As in Python, it may have a module before it.
      row.cost =
          find_roofline(path.substr(path.find_last_of(":.") + 1))([&](const std::string& text) {
            return within(quote(text), [&] { return evaluate(Expression::parse(text)).number(); });
          });
      check_cost();
    });
  }

  const Workload& workload_;
  const Entry& entry_;
  const Interface& op_;
  Faults& faults_;
  DType dtype_;
  ShapeScope shapes_;
  size_t failures_ = 0;
};

}  // namespace

std::string Row::title() const { return fmt::format("{} {} {}", op, label, name_of(dtype)); }

Scope param_values(const Interface& op, const std::map<std::string, Setting>& given) {
  const std::vector<int64_t> words = params_struct(op, given);
  Scope values;
  for (int p = 0; p < op.signature.params.count; p += std::max(op.params[p].length, 1)) {
    if (op.signature.params[p].kind == ParamKind::packed) continue;
    std::vector<Value> items;
    for (int i = 0; i < op.params[p].length; ++i) items.push_back(param_value(op, p + i, words));
    const bool is_list = !items.empty() && items[0].kind() != Value::Kind::none;
    values[op.params[p].title()] =
        is_list ? Value(Value::Kind::tuple, items) : param_value(op, p, words);
  }
  return values;
}

Problem make_problem(const Interface& op, const std::map<std::string, Problem::Tensor>& inputs,
                     const std::map<std::string, Setting>& params) {
  Problem problem{{}, {}, params_struct(op, params)};
  problem.signature = form_of(op.forms, problem.params.data());
  for (const Interface::Tensor& tensor : op.tensors) {
    const auto given = inputs.find(tensor.name);
    problem.tensors.push_back(given != inputs.end() ? std::optional(given->second) : std::nullopt);
  }
  const CallArguments arguments(problem);
  const runtime::Call call = arguments.describe();
  for (const int t : problem.signature.stores) {
    if (problem.tensors[t]) continue;
    const halyard_shape shape = output_shape(call, t);
    problem.tensors[t] = {call.views[t].element, {shape.shape, shape.shape + shape.ndim}};
  }
  return problem;
}

std::vector<Row> rows_of(const Workload& workload, const Entry& entry, const Interface& op,
                         Faults& of_workload, Faults& of_entry) {
  std::vector<Row> rows;
  const std::string subject =
      entry.name + ": " + (workload.label.empty() ? "workload" : quote(workload.label));
  for (const DType dtype : workload.dtypes) {
    of_workload.attempt(workload.line, subject, [&] {
      if (const auto row = Binding(workload, dtype, entry, op, of_entry).row())
        rows.push_back(*row);
    });
  }
  return rows;
}

}  // namespace halyard::internal
