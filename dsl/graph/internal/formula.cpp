#include "dsl/graph/internal/formula.h"

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/op.h"

namespace halyard::graph::internal {
namespace {

constexpr size_t kMostReads = 12;
constexpr int64_t kMostMentions = 256;

Halide::Type computed_as(DType dtype) {
  return is_integer(dtype) ? Halide::Int(64) : Halide::Float(32);
}

// One that a double holds exactly.
bool is_number(const Value& value) {
  return value.is_constant() && unbroadcast(value).count() == 1 &&
         (!is_integer(value.dtype()) || std::abs(*value.uniform()) < 0x1p53);
}

// How often a node's expression has each of its inputs.
Shape mentions_in(const Node& node) {
  struct Counter : Halide::Internal::IRVisitor {
    using IRVisitor::visit;
    void visit(const Halide::Internal::Variable* v) override {
      if (std::isdigit(v->name[0]) != 0) ++counts[std::stoi(v->name)];  // others are a Let's
    }
    Shape counts;
  } counter;
  std::vector<Expr> inputs;
  for (const Value& input : node.inputs)
    inputs.push_back(Halide::Internal::Variable::make(computed_as(input.dtype()),
                                                      std::to_string(inputs.size())));
  counter.counts.resize(inputs.size());
  to_ieee(node.pointwise->lower(inputs.data()), Backend::cpu).accept(&counter);
  return counter.counts;
}

// As a kernel sees a stride: 0, 1, or any other.
int64_t kind_of(int64_t step) { return step == 0 || step == 1 ? step : 2; }

}  // namespace

const Pointwise kIdentity = {[](const double* x) { return x[0]; },
                             [](const Expr* x) { return x[0]; }, false,
                             [](const int64_t* x) { return x[0]; }};
const Pointwise kCast = kIdentity;

void FormulaSize::add(const Node& node, int64_t copies) {
  const Shape mentions = mentions_in(node);
  total_ += copies;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_number(node.inputs[i])) continue;
    auto read = std::ranges::find(reads_, node.inputs[i], [](const auto& r) { return r.first; });
    if (read == reads_.end()) read = reads_.insert(read, {node.inputs[i], 0});
    read->second += copies * mentions[i];
  }
}

bool FormulaSize::absorb(const Node& node) {
  // One that is broadcast would be computed many times.
  if (count_of(node.shape) != count_) return false;
  FormulaSize grown = *this;
  int64_t copies = 0;
  for (const auto& [value, mentions] : reads_) {
    if (&value.node() != &node) continue;
    if (!value.is_whole()) return false;
    copies = mentions;
  }
  std::erase_if(grown.reads_, [&](const auto& read) { return &read.first.node() == &node; });
  grown.add(node, copies);
  if (grown.reads_.size() > kMostReads || grown.total_ > kMostMentions) return false;
  *this = grown;
  return true;
}

Formula::Formula(const Value& value, const std::function<bool(const Node&)>& is_stored) {
  add(value, is_stored);
  // A kernel learns its shape from an input.
  if (reads_.empty()) terms_[0].read = 0, reads_.push_back(seen_[0]);
}

int Formula::add(const Value& value, const std::function<bool(const Node&)>& is_stored) {
  if (const auto known = std::ranges::find(seen_, value); known != seen_.end())
    return static_cast<int>(known - seen_.begin());
  const Node& node = value.node();
  Term term{value.dtype()};
  if (is_number(value)) {
    term.number = *value.uniform();
  } else if (node.pointwise != nullptr && value.is_whole() && !is_stored(node)) {
    term.function = node.pointwise;
    for (const Value& input : node.inputs) term.inputs.push_back(add(input, is_stored));
  } else {
    term.read = static_cast<int>(reads_.size());
    reads_.push_back(value);
  }
  seen_.push_back(value);
  terms_.push_back(term);
  return static_cast<int>(terms_.size()) - 1;
}

CatalogEntry Formula::entry(const Shape& steps, int in_place) const {
  CatalogEntry entry = with_schedules("halyard_formula", [terms = terms_, steps, in_place](Op& op) {
    const auto options = [&](DType dtype, int64_t step) -> TensorOptions {
      return {.type = dtype, .innermost = step == 1 ? Innermost::unit : Innermost::any};
    };
    auto n = op.param("n", required);
    auto [row, col] = op.loops("row", "col");
    std::map<int, Tensor> inputs;
    for (const Term& term : terms) {
      if (term.read < 0) continue;
      const std::string name = fmt::format("x{}", term.read),
                        shape = steps[term.read] == 0 ? "[...]" : "[..., n]";
      inputs.emplace(term.read, is_integer(term.dtype)
                                    ? op.indices(name, shape)
                                    : op.input(name, shape, options(term.dtype, steps[term.read])));
    }
    TensorOptions result = options(terms.back().dtype, steps.back());
    if (in_place >= 0) result.in_place = inputs.at(in_place);
    auto y = op.output("y", "[..., n]", result);
    op.path({{"dense", steps.back() == 1 ? n >= 0 : n < 0}, {"scattered"}});

    std::vector<Expr> values;
    for (const Term& term : terms) {
      std::vector<Expr> operands;
      for (const int i : term.inputs) operands.push_back(values[i]);
      const Halide::Type type = computed_as(term.dtype);
      Expr value;
      if (term.function != nullptr) {
        value = term.function->lower(operands.data());
      } else if (term.read >= 0) {
        value = inputs.at(term.read)(steps[term.read] == 0 ? Index{row} : Index{row, col});
      } else {
        value = type.is_float() ? Expr(static_cast<float>(term.number))
                                : Expr(static_cast<int64_t>(term.number));
      }
      value = cast(type, value);
      const bool rounds = term.function == &kCast && runtime::bytes_of(term.dtype) == 2;
      values.push_back(rounds ? make_rounding({term.dtype, value}) : value);
    }
    y(row, col) = values.back();
  });
  entry.name = kPointwiseName;
  return entry;
}

std::string Formula::identity(const Shape& steps, int in_place) const {
  std::string text = fmt::format("{} {}", in_place, steps.back() == 1);
  for (const Term& term : terms_) {
    text += fmt::format(";{} {} {} {} {}", name_of(term.dtype),
                        term.read < 0 ? -1 : kind_of(steps[term.read]), term.number,
                        fmt::ptr(term.function), fmt::join(term.inputs, ","));
  }
  return text;
}

}  // namespace halyard::graph::internal
