// The generated kernel that stores at indices.
#include "base/text.h"
#include "dsl/graph/internal/attempt.h"
#include "dsl/graph/internal/constants.h"
#include "dsl/graph/internal/elements.h"
#include "models/fusion/common.h"

namespace halyard::graph::internal {
namespace {

struct ScatterForm {
  DType dtype;
  bool by_row;  // an index serves all of the last axis
  const Pointwise* merge;
  std::string neutral;
};

// Without a merge, it stores only the updates. With one it is a histogram of them.
void define_scatter(Op& op, const ScatterForm& form) {
  op.types({form.dtype == f64 ? f64 : f32});
  auto size = op.param("M", required);
  auto updates = declare_input(op, "updates", "[A, K, I]", form.dtype, true);
  auto ids = op.indices("indices", form.by_row ? "[A, K]" : "[A, K, I]", {.below = size});
  std::optional<Tensor> data;
  if (form.merge != nullptr) data = declare_input(op, "data", "[A, M, I]", form.dtype, true);
  auto y = op.output("y", "[A, M, I]", options_for(form.dtype, true));
  auto outer = op.loop("outer", "A"), inner = op.loop("inner", "I");
  const Loop k = data ? op.reduce("k", "K") : op.loop("k", "K");
  const Element id = form.by_row ? ids(outer, k) : ids(outer, k, inner);
  const auto element = [&](const Expr& e) {
    return form.dtype == u32 ? as_element(u32, e) : cast(computed_as(form.dtype), e);
  };
  const Expr update = element(updates(outer, k, inner));
  if (!data) {
    y(outer, id, inner).where(id.in_range()) = as_stored(form.dtype, update);
    return;
  }
  auto bin = op.loop("bin", size);
  auto totals = op.stage("totals");
  const Reducer reducer = reducer_of(form.dtype, *form.merge, form.neutral);
  totals(outer, inner, bin).where(bin == id && id.in_range()).reduce(reducer, {update});
  const std::array both = {element((*data)(outer, bin, inner)),
                           cast(computed_as(form.dtype), totals(outer, inner, bin)[0])};
  y(outer, bin, inner) =
      as_stored(form.dtype, as_element(form.dtype, form.merge->lower(both.data())));
}

void call_scatter(Match& m) {
  const Value y = m.result(), ids = m["indices"];
  const Node& node = y.node();
  const ScatterForm form{
      y.dtype(), unbroadcast(ids).dim(2) == 1, node.merge,
      node.merge != nullptr ? bytes_of(*node.attributes.at("neutral").tensor) : ""};
  const auto kernel = Kernel::generate(
      fmt::format("scatter {} {} {}", name_of(form.dtype), form.by_row, fmt::ptr(form.merge)),
      "scatter", "halyard_scatter", [form](Op& op) { define_scatter(op, form); });
  const Value indices = form.by_row ? unbroadcast(ids)
                                          .broadcast({ids.dim(0), ids.dim(1), 1})
                                          .reshaped({ids.dim(0), ids.dim(1)})
                                    : ids;
  std::map<std::string, Value> tensors = {
      {"updates", m["updates"]}, {"indices", indices}, {"y", y}};
  form.merge != nullptr ? void(tensors.emplace("data", m["data"])) : m.store(y, m["data"]);
  add_call(m, kernel, tensors, {{"M", y.dim(1)}});
}

void add_scatter(PatternTable& table) {
  table.add("halyard.scatter", is("Scatter", {any("data"), any("indices"), any("updates")}),
            call_scatter);
}

HALYARD_PATTERNS(add_scatter);

}  // namespace
}  // namespace halyard::graph::internal
