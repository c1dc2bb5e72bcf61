// Products of matrices, and what follows them in an MLP.
#include "dsl/graph/internal/attempt.h"
#include "dsl/math.h"
#include "models/fusion/common.h"
#include "models/fusion/quantized.h"
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// Gemm takes matrices, so exporters reshape its result before they go on.
Pattern reshaped(const Pattern& value, const std::string& name) { return view_of(value).as(name); }

void check_linear(Match& m, const std::string& activation) {
  const Value product = m["product"];
  for (const char* name : {"branch", "activated"}) m.assume(!m.has(name) || is_reshaped(m[name]));
  m.assume(is_weight(m["weight"]) && elements_in(m.result()) == elements_in(product));
  std::map<std::string, Value> tensors = {{"x", m["x"]},
                                          {"y", m.result().reshaped(product.dims())}};
  if (m.has("bias")) tensors.emplace("bias", per_channel(m, "bias", product, -1));
  if (m.has("residual")) {
    const Value residual = m["residual"].broadcast(m.result().dims());
    const auto layout = compose(residual.layout(), Layout::dense(product.dims()));
    m.assume(layout && layout->strides() && layout->strides()->back() == 1 &&
             unbroadcast(residual).dims() != Dims(residual.rank() - 1, 1) + Dims{residual.dim(-1)});
    tensors.emplace("residual", residual.with_layout(*layout));
  }
  if (product.node().kind != "MatMul") return call_integer_linear(m, tensors, activation);
  if (call_quantized_linear(m, m["weight"], tensors, activation)) return;
  tensors.emplace("weight", m["weight"].moved(0, 1));
  m.call("linear", tensors, {{"activation", activation}});
}

void add_linear(PatternTable& table, const std::string& name, const Pattern& product) {
  for (const bool has_bias : {false, true}) {
    const Pattern sum = has_bias ? is("Add", {product, any("bias")}) : product;
    const std::string stem = name + (has_bias ? "_bias" : "");
    for (const ActivationPattern& activation : activations_of(reshaped(sum, "activated"))) {
      // It would tie with SwiGLU, whose gate it usually is.
      if (!has_bias && activation.name == "silu") continue;
      table.add(stem + activation.suffix(), activation.pattern,
                [kind = activation.name](Match& m) { check_linear(m, kind); });
    }
    table.add(stem + "_add", is("Add", {reshaped(sum, "branch"), any("residual")}),
              [](Match& m) { check_linear(m, "none"); });
  }
}

// y = a @ b.T, which spares a copy of b.
void define_transposed_matmul(Op& op) {
  op.relax_order();
  auto a = op.input("a", "[..., M, K]", {.broadcast_rows = true}),
       b = op.input("b", "[..., N, K]", {.broadcast_rows = true});
  auto y = op.output("y", "[..., M, N]");
  auto [batch, row, col] = op.loops("batch", "row", "col");
  auto k = op.reduce("k", "K");
  auto sum = op.stage("sum");
  sum(batch, row, col) += product(a(batch, row, k), b(batch, col, k));
  y(batch, row, col) = sum(batch, row, col);
}

void call_matmul(Match& m) {
  const Value b = m["weight"];
  m.assume(!is_weight(b));
  const auto is_unit = [&](int axis) {
    return b.layout().axes.end()[axis] == Layout::Axis{{b.dim(axis), 1}};
  };
  if (b.rank() < 2 || !is_unit(-2) || b.is_constant())
    return m.call("matmul", {{"a", m["x"]}, {"b", b}, {"y", m.result()}});
  const std::string name = "matmul_transposed";
  const auto kernel = Kernel::generate(name, name, "halyard_matmul", define_transposed_matmul);
  add_call(m, kernel, {{"a", m["x"]}, {"b", b.moved(-1, -2)}, {"y", m.result()}}, {});
}

void add_products(PatternTable& table) {
  const Pattern product = is("MatMul", {any("x"), any("weight")}).as("product");
  add_linear(table, "halyard.linear", product);
  const Pattern codes =
      is("MatMulInteger", {any("x"), any("weight"), any("x_zero"), any("weight_zero")});
  const Pattern scale = either({is("Mul", {any("x_scale"), any("scale")}), any("scale")});
  add_linear(table, "halyard.linear_int8", is("Mul", {is("Cast", {codes}), scale}).as("product"));
  table.add("halyard.matmul_integer", codes, call_integer_matmul);

  table.add("halyard.matmul", product, call_matmul);

  table.add("halyard.swiglu", is("Mul", {silu_of(any("gate")), any("up")}), [](Match& m) {
    require_full(m, {"gate", "up"});
    m.call("silu_mul", {{"gate", m["gate"]}, {"up", m["up"]}, {"y", m.result()}});
  });
}

HALYARD_PATTERNS(add_products);

}  // namespace
}  // namespace halyard::graph::internal
