// Reductions and norms. Each node works along its last axis and keeps it, and has no weights.
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

Value along_last(const std::string& kind, const Value& x, DType dtype, int64_t size,
                 const Attributes& attributes = {}) {
  expect_real(x);
  Shape shape = x.shape();
  shape[axis_of(-1, x.rank())] = size;
  return add_node({kind, dtype, shape, {x}, attributes});
}

// Gives f a view whose last axis has all the axes that are reduced.
Value reduce(Operation& op, const Shape& axes, bool keeps,
             const std::function<Value(const Value&)>& f) {
  const Value x = op[0];
  std::set<int> reduced;
  for (const int64_t axis : axes) reduced.insert(axis_of(axis, x.rank()));
  Shape order, shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (!reduced.contains(i)) order.push_back(i);
    if (!reduced.contains(i) || keeps) shape.push_back(reduced.contains(i) ? 1 : x.size(i));
  }
  const int kept = static_cast<int>(order.size());
  order.insert(order.end(), reduced.begin(), reduced.end());
  return f(flattened(x.transposed(order), kept)).reshaped(shape);
}

Shape axes_from(int first, const Value& x) {
  Shape axes;
  for (int i = first; i < x.rank(); ++i) axes.push_back(i);
  return axes;
}

Value reduce(Operation& op, const std::function<Value(const Value&)>& f) {
  const Shape axes = op.integers("axes", 1, Shape());
  const bool all = op.integer("noop_with_empty_axes", 0) == 0 && axes.empty();
  return reduce(op, all ? axes_from(0, op[0]) : axes, op.integer("keepdims", 1) != 0, f);
}

// Of constants too, as in a weight that is normalised.
Value add_up(const Value& x, bool average) {
  Value node = along_last(average ? "ReduceMean" : "ReduceSum", x, x.dtype(), 1);
  if (!can_precompute({x}, x.count())) return node;
  const int64_t n = x.size(-1);
  std::vector<double> sums(node.count());
  for (int64_t i = 0; const double number : x.numbers()) sums[i++ / n] += number;
  for (double& total : sums) total /= average ? static_cast<double>(n) : 1;
  return constant(x.dtype(), node.shape(), sums);
}

Value mean(const Value& x) { return add_up(x, true); }
Value sum(const Value& x) { return add_up(x, false); }

Value softmax(Operation& op, const std::string& kind) {
  const bool old = op.opset < 13;
  const int axis = axis_of(op.integer("axis", old ? 1 : -1), op[0].rank());
  const Value rows = old ? flattened(op[0], axis) : op[0].moved(axis, -1);
  const Value y = along_last(kind, rows, rows.dtype(), rows.size(-1));
  return old ? y.reshaped(op[0].shape()) : y.moved(-1, axis);
}

Value argmax(Operation& op) {
  op.expect("select_last_index", 0);
  op.result_type = kInt64;
  return reduce(op, {op.integer("axis", 0)}, op.integer("keepdims", 1) != 0,
                [](const Value& x) { return along_last("ArgMax", x, i64, 1); });
}

Value standardize(Operation& op, const Value& x, int first) {
  op.ignore("stash_type");
  const Value rows = flattened(x, first);
  return along_last("LayerNormalization", rows, x.dtype(), rows.size(-1),
                    {{"epsilon", op.real("epsilon", 1e-5)}})
      .reshaped(x.shape());
}

// Exporters give a norm that has no weights ones and zeros.
Value affine(Value x, const Value& scale, const std::optional<Value>& shift) {
  for (const Value& weight : {scale, shift.value_or(scale)})
    weight.broadcast(x.shape()), expect_one_type({x, weight});
  if (scale.uniform() != 1) x = mul(x, scale);
  return shift && shift->uniform() != 0 ? add(x, *shift) : x;
}

// As a vector that lies along x's channels.
Value per_channel(const Value& values, const Value& x) {
  Shape shape(std::max(x.rank() - 1, 1), 1);
  shape[0] = x.rank() > 1 ? x.size(1) : 1;
  return values.reshaped(shape);
}

Value layer_norm(Operation& op) {
  const Value y = standardize(op, op[0], axis_of(op.integer("axis", -1), op[0].rank()));
  return affine(y, op[1], op.has(2) ? std::optional(op[2]) : std::nullopt);
}

Value group_norm(Operation& op, const Value& x, int64_t groups) {
  if (groups < 1 || x.size(1) % groups != 0)
    fail("{} channels do not make {} groups", x.size(1), groups);
  const Value apart = x.reshaped({x.size(0), groups, flattened(x, 1).size(1) / groups});
  const auto weights = [&](const Value& w) {
    // Before version 21 there was one for each group.
    expect_one_type({op[0], w});
    const Value all = w.shape() == Shape{groups} ? repeated(w, 0, x.size(1) / groups, true) : w;
    return per_channel(all, x).cast(x.dtype());
  };
  return affine(standardize(op, apart, 2).reshaped(x.shape()), weights(op[1]), weights(op[2]));
}

// Unlike the other norms, it is not defined to round before it scales. Exporters spell a group norm
// with one that does not scale.
Value instance_norm(Operation& op) {
  const bool scales = op[1].uniform() != 1 || op[2].uniform() != 0;
  return group_norm(op, scales ? widened(op[0]) : op[0], op[0].size(1)).cast(op[0].dtype());
}

Value rms_norm(Operation& op) {
  op.ignore("stash_type");
  expect_real(op[0]);
  const Value x = flattened(op[0], axis_of(op.integer("axis", -1), op[0].rank())).cast(f32);
  const Value root =
      compute("Sqrt", {add(mean(mul(x, x)), number_like(x, op.real("epsilon", 1e-5)))});
  return affine(compute("Div", {x, root}).cast(op[1].dtype()).reshaped(op[0].shape()), op[1], {});
}

// The mean comes off first, or the error would grow with it. The patterns of convolution merge
// these nodes into the weights.
Value batch_norm(Operation& op) {
  op.ignore("momentum");
  op.expect("training_mode", 0), op.expect("spatial", 1);
  if (op.outputs > 1) fail("with more than one output it is for training, which is not supported");
  expect_real(op[0]);
  const Value x = widened(op[0]);
  const DType wide = can_precompute({op[1], op[4]}, 0) ? f64 : f32;
  const auto given = [&](size_t i, DType dtype) { return per_channel(op[i], x).cast(dtype); };
  const Value root =
      compute("Sqrt", {add(given(4, wide), constant(wide, {}, {op.real("epsilon", 1e-5)}))});
  const Value scale = compute("Div", {given(1, wide), root}).cast(x.dtype());
  const Value centred = compute("Sub", {x, given(3, x.dtype())});
  return add(mul(centred, scale), given(2, x.dtype())).cast(op[0].dtype());
}

void define_reductions(Definitions& d) {
  d["ReduceMean"] = [](Operation& op) { return reduce(op, mean); };
  d["ReduceSum"] = [](Operation& op) { return expect_real(op[0]), reduce(op, sum); };
  d["ReduceL2"] = [](Operation& op) {
    expect_real(op[0]);
    return reduce(op, [](const Value& x) {
      const Value wide = widened(x);
      return compute("Sqrt", {sum(mul(wide, wide))}).cast(x.dtype());
    });
  };
  d["GlobalAveragePool"] = [](Operation& op) {
    return reduce(op, axes_from(2, op[0]), true, mean);
  };
  for (const char* kind : {"Softmax", "LogSoftmax"})
    d[kind] = [kind](Operation& op) { return softmax(op, kind); };
  d["GroupNormalization"] = [](Operation& op) {
    return group_norm(op, op[0], op.integer("num_groups"));
  };
  d["InstanceNormalization"] = instance_norm;
  d.insert({{"ArgMax", argmax},
            {"LayerNormalization", layer_norm},
            {"RMSNormalization", rms_norm},
            {"BatchNormalization", batch_norm}});
}

HALYARD_DEFINITIONS(define_reductions);

}  // namespace
}  // namespace halyard::graph::internal
