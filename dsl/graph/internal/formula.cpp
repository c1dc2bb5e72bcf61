#include "dsl/graph/internal/formula.h"

#include <mutex>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/elements.h"
#include "dsl/internal/codegen/ieee.h"

namespace halyard::graph::internal {
namespace {

constexpr size_t kMostReads = 12;
constexpr int64_t kMostMentions = 256;

bool is_number(const Value& value) { return value.is_constant() && is_scalar(value); }
bool is_size(const Value& value) {
  return value.node().kind == kSizes && is_scalar(value) && value.layout().offset.known();
}

// How often a node's expression has each of its inputs.
Shape mentions_in(const Node& node) {
  if (node.pointwise == nullptr) return Shape(node.inputs.size(), 1);
  struct Counter : Halide::Internal::IRVisitor {
    using IRVisitor::visit;
    void visit(const Halide::Internal::Variable* v) override {
      if (std::isdigit(v->name[0]) != 0) ++counts[std::stoi(v->name)];  // others are a Let's
    }
    Shape counts;
  } counter;
  thread_local std::map<std::pair<const Pointwise*, DType>, Shape> known;
  Shape& counts = known[{node.pointwise, node.inputs.back().dtype()}];
  if (!counts.empty()) return counts;
  std::vector<Expr> inputs;
  for (const Value& input : node.inputs)
    inputs.push_back(Halide::Internal::Variable::make(computed_as(input.dtype()),
                                                      std::to_string(inputs.size())));
  counter.counts.resize(inputs.size());
  to_ieee(node.pointwise->lower(inputs.data()), Backend::cpu).accept(&counter);
  return counts = counter.counts;
}

// The operator of one Formula.
class FormulaKernel {
 public:
  using Use = Formula::Use;

  FormulaKernel(Op& op, const std::vector<std::pair<DType, Use>>& reads,
                const std::vector<int>& steps, size_t sizes)
      : steps_(steps), reads_(reads), n(op.param("n", required)), row(op.loop("row")) {
    for (size_t i = 0; i < sizes; ++i)
      sizes_.push_back(op.param(fmt::format("s{}", i), 0.0).exact());
    for (const auto& [dtype, use] : reads) {
      const size_t t = tensors.size();
      const std::string inner = fmt::format(
          "{}{}", use == Use::table ? fmt::format(", size{}", t) : "", steps[t] == 0 ? "" : ", n");
      const std::string shape = "[..." + inner + "]";
      tensors.push_back(
          use == Use::index
              ? op.indices(fmt::format("index{}", t - 1), shape,
                           {.below = op.dim(fmt::format("size{}", t - 1))})
              : declare_input(op, fmt::format("x{}", t), shape, dtype, steps[t] == 1));
    }
  }

  Expr value_of(const std::vector<Formula::Term>& terms, const Expr& col) const {
    std::vector<Expr> values;
    for (const Formula::Term& term : terms) {
      std::vector<Expr> operands;
      for (const int i : term.inputs) operands.push_back(values[i]);
      const Expr value = term.function != nullptr
                             ? as_element(term.dtype, term.function->lower(operands.data()))
                         : term.read >= 0 ? load(term.read, col)
                         : term.size >= 0 ? cast(computed_as(term.dtype), sizes_[term.size])
                         : term.is_column ? cast(computed_as(term.dtype), col)
                                          : element_from_bytes(term.dtype, term.number);
      const bool rounds = term.function == &kCast && (term.dtype == f16 || term.dtype == bf16);
      values.push_back(rounds ? cast(computed_as(term.dtype), make_rounding({term.dtype, value}))
                              : value);
    }
    return values.back();
  }

 private:
  Expr load(int t, const Expr& col) const {
    const auto& [dtype, use] = reads_[t];
    Index index = {row};
    if (use == Use::table) index.push_back(load(t + 1, col));
    if (steps_[t] != 0) index.push_back(col);
    const Expr element = tensors[t](index);
    return use == Use::index ? element
           : dtype == u32    ? as_element(u32, element)
                             : cast(computed_as(dtype), element);
  }

  const std::vector<int>& steps_;
  const std::vector<std::pair<DType, Use>>& reads_;
  std::vector<Expr> sizes_;

 public:
  Expr n;
  Loop row;
  std::vector<Tensor> tensors;
};

}  // namespace

FormulaSize::FormulaSize(const Node& result, const Value& whole)
    : dtype_(result.dtype), count_(product_of(result.shape)) {
  if (result.is_elementwise()) add(whole, 1);
  if (result.merge != nullptr)
    reads_ = {{result.inputs[0], 1, false}}, count_ = elements_in(result.inputs[0]);
}

bool FormulaSize::add(const Value& value, int64_t copies) {
  const auto inputs = inputs_as_seen(value);
  if (!inputs) return false;
  const Shape mentions = mentions_in(value.node());
  const bool gathers = value.node().kind == kGather;
  total_ += copies;
  for (size_t i = 0; const Value& input : *inputs) {
    auto read = gathers ? reads_.end() : std::ranges::find(reads_, input, &Read::value);
    if (read == reads_.end() && (gathers || !is_number(input)))
      read = reads_.insert(read, {input, 0, gathers});
    if (read != reads_.end()) read->mentions += copies * mentions[i];
    ++i;
  }
  return true;
}

bool FormulaSize::absorb(const Node& node) {
  FormulaSize grown = *this;
  const auto is_its = [&](const Read& read) { return &read.value.node() == &node; };
  std::erase_if(grown.reads_, is_its);
  int64_t views = 0;
  for (const Read& read : reads_) {
    if (!is_its(read)) continue;
    // One that is broadcast would be computed many times.
    const bool repeats =
        std::ranges::count(read.value.layout().flattened(), Dim(0), &Layout::Mode::stride) > 0;
    if (read.must_be_stored || repeats || !grown.add(read.value, read.mentions)) return false;
    ++views;
  }
  std::set<DType> types = {kernel_type(dtype_), f32};
  for (const Read& read : grown.reads_) types.insert(kernel_type(read.value.dtype()));
  if (views == 0 || typical(count_) * views > typical(product_of(node.shape)) ||
      grown.reads_.size() > kMostReads || grown.total_ > kMostMentions ||
      types.size() >= runtime::kMaxTypeVariables)
    return false;
  *this = grown;
  return true;
}

Formula::Formula(const Value& value, const std::function<bool(const Node&)>& is_stored)
    : shape_(value.dims()) {
  const Node& node = value.node();
  const bool is_own = value.is_whole() && !is_stored(node);
  if (is_own && node.attributes.contains("identity")) {
    shape_ = node.inputs[0].dims();
    merge_ = node.merge, scans_ = node.integers("scans")[0] != 0;
    adds_ = node.kind == "ReduceSum" && !is_integer(node.dtype);
    identity_ = bytes_of(*node.attributes.at("identity").tensor);
    add(node.inputs[0], is_stored);
  } else if (is_own && node.kind == kRange) {
    terms_.push_back({.dtype = i64, .is_column = true});
  } else {
    add(value, is_stored);
  }
  // A kernel learns its shape from an input.
  if (reads_.empty())
    reads_.push_back({graph::constant(f32, {}, {0}).broadcast(shape_), Use::plain});
}

int Formula::add(const Value& value, const std::function<bool(const Node&)>& is_stored) {
  if (const auto known = std::ranges::find(seen_, value); known != seen_.end())
    return static_cast<int>(known - seen_.begin());
  const Node& node = value.node();
  const auto inputs =
      node.is_elementwise() && !is_stored(node) ? inputs_as_seen(value) : std::nullopt;
  Term term{value.dtype()};
  if (is_number(value)) {
    term.number = bytes_of(unbroadcast(value));
  } else if (is_size(value)) {
    term.size = static_cast<int>(sizes_.size());
    sizes_.push_back(unbroadcast(value));
  } else if (inputs && node.pointwise != nullptr) {
    term.function = node.pointwise;
    for (const Value& input : *inputs) term.inputs.push_back(add(input, is_stored));
  } else {
    term.read = static_cast<int>(reads_.size());
    if (inputs)
      reads_.insert(reads_.end(), {{inputs->front(), Use::table}, {inputs->back(), Use::index}});
    if (!inputs) reads_.push_back({value, Use::plain});
  }
  seen_.push_back(value);
  terms_.push_back(term);
  return static_cast<int>(terms_.size()) - 1;
}

CatalogEntry Formula::entry(const Form& form) const {
  std::vector<std::pair<DType, Use>> reads;
  for (const auto& [value, use] : reads_) reads.emplace_back(value.dtype(), use);
  // It must hold no Value, which would keep the graph's constants in memory.
  const auto define = [=, terms = terms_, sizes = sizes_.size(), merge = merge_, scans = scans_,
                       adds = adds_, identity = identity_](Op& op) {
    const DType dtype = terms.back().dtype;
    op.types({dtype == f64 || std::ranges::count(reads, f64, &std::pair<DType, Use>::first) > 0
                  ? f64
                  : f32});
    const FormulaKernel kernel(op, reads, form.steps, sizes);
    const bool reduces = merge != nullptr && !scans;
    TensorOptions options = options_for(dtype, form.steps.back() == 1);
    if (form.in_place >= 0) options.in_place = kernel.tensors[form.in_place];
    auto y = op.output("y", reduces ? "[...]" : "[..., n]", options);
    const Loop &row = kernel.row,
               col = reduces ? op.reduce("col", kernel.n) : op.loop("col", kernel.n);
    const Expr value = kernel.value_of(terms, col);
    if (merge == nullptr) {
      op.path({{"dense", Expr(form.steps.back()) == 1}, {"scattered"}});
      y(row, col) = as_stored(dtype, value);
      return;
    }
    const Index at = reduces ? Index{row} : Index{row, col};
    const Element total = op.stage("total")(at);
    if (adds) {
      total += value;
    } else {
      const Reducer reducer = reducer_of(dtype, *merge, identity);
      scans ? total.scan(col, reducer, {value}) : total.reduce(reducer, {value});
    }
    y(at) = as_stored(dtype, total[0]);
  };
  CatalogEntry entry = with_schedules(folds() ? "halyard_fold" : "halyard_formula", define);
  entry.name = kPointwiseName;
  return entry;
}

std::string Formula::identity(const Form& form) const {
  std::string text = fmt::format("{} {} {} {} {}", form.in_place, fmt::join(form.steps, ","),
                                 fmt::ptr(merge_), scans_, adds_);
  for (const auto& [value, use] : reads_)
    text += fmt::format(" {} {}", name_of(value.dtype()), static_cast<int>(use));
  for (const Term& term : terms_) {
    text += fmt::format(";{} {} {} {} {} {} {}:{}", name_of(term.dtype), term.read, term.size,
                        term.is_column, fmt::ptr(term.function), fmt::join(term.inputs, ","),
                        term.number.size(), term.number);
  }
  return text;
}

}  // namespace halyard::graph::internal
