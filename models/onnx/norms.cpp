// Norms. Their node works along its last axis, and has no weights.
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

// The mean, and 1 / sqrt(variance + epsilon).
std::array<Value, 2> statistics_of(const Value& rows, double epsilon) {
  const Value mean = mean_of(rows), centred = sub(rows, mean);
  return {mean, compute("Reciprocal", {compute("Sqrt", {add(mean_of(mul(centred, centred)),
                                                            number_like(rows, epsilon))})})};
}

Value standardize(Operation& op, const Value& x, int first) {
  op.ignore("stash_type");
  expect_real(x);
  const Value rows = flattened(x, first);
  const double epsilon = op.real("epsilon", 1e-5);
  if (has_kernels({x}))
    return add_node({"LayerNormalization", x.dtype(), rows.dims(), {rows}, {{"epsilon", epsilon}}})
        .reshaped(x.dims());
  const auto [mean, scale] = statistics_of(widest(rows), epsilon);
  return mul(sub(widest(rows), mean), scale).cast(x.dtype()).reshaped(x.dims());
}

// Exporters give a norm that has no weights ones and zeros.
Value affine(Value x, const Value& scale, const std::optional<Value>& shift) {
  for (const Value& weight : {scale, shift.value_or(scale)})
    weight.broadcast(x.dims()), expect_one_type({x, weight});
  if (scale.uniform() != 1) x = mul(x, scale);
  return shift && shift->uniform() != 0 ? add(x, *shift) : x;
}

// As a vector that lies along x's channels.
Value by_channel(const Value& values, const Value& x) {
  Dims shape(std::max(x.rank() - 1, 1), 1);
  shape[0] = x.rank() > 1 ? x.dim(1) : 1;
  return values.reshaped(shape);
}

Value layer_norm(Operation& op) {
  const Value x = op[0];
  const int axis = axis_of(op.integer("axis", -1), x.rank());
  if (op.outputs > 1) {
    for (const Value& statistic :
         statistics_of(widest(flattened(x, axis)), op.real("epsilon", 1e-5)))
      op.more.push_back(statistic.cast(from_onnx(op.integer("stash_type", 1)))
                            .reshaped(dims_between(x, 0, axis) + Dims(x.rank() - axis, 1)));
  }
  return affine(standardize(op, x, axis), op[1], op.optional(2));
}

Value normalize_groups(Operation& op, const Value& x, int64_t groups) {
  if (groups < 1 || x.size(1) % groups != 0)
    fail("{} channels do not make {} groups", x.size(1), groups);
  const Value apart =
      x.reshaped({x.dim(0), groups, x.size(1) / groups * product_of(dims_between(x, 2, x.rank()))});
  const auto weights = [&](const Value& w) {
    // Before version 21 there was one for each group.
    expect_one_type({op[0], w});
    const Value all = w.dims() == Dims{groups} ? repeated(w, 0, x.size(1) / groups, true) : w;
    return by_channel(all, x).cast(x.dtype());
  };
  return affine(standardize(op, apart, 2).reshaped(x.dims()), weights(op[1]), weights(op[2]));
}

// Unlike the other norms, it is not defined to round before it scales. Exporters spell a group norm
// with one that does not scale.
Value instance_norm(Operation& op) {
  const bool scales = op[1].uniform() != 1 || op[2].uniform() != 0;
  unify(op[0].dim(1), elements_in(op[1]));
  return normalize_groups(op, scales ? widened(op[0]) : op[0], op[0].size(1)).cast(op[0].dtype());
}

Value rms_norm(Operation& op) {
  op.ignore("stash_type");
  expect_real(op[0]);
  const Value x = widened(flattened(op[0], axis_of(op.integer("axis", -1), op[0].rank())));
  const Value root =
      compute("Sqrt", {add(mean_of(mul(x, x)), number_like(x, op.real("epsilon", 1e-5)))});
  return affine(div(x, root).cast(op[1].dtype()).reshaped(op[0].dims()), op[1], {});
}

// The mean comes off first, or the error would grow with it. The patterns of convolution merge
// these nodes into the weights.
Value batch_norm(Operation& op) {
  op.ignore("momentum");
  op.expect("training_mode", 0), op.expect("spatial", 1);
  if (op.outputs > 1) throw Unsupported("training, which more than one output asks for,");
  expect_real(op[0]);
  const Value x = widened(op[0]);
  const DType wide = can_precompute({op[1], op[4]}, 0) ? f64 : x.dtype();
  const auto given = [&](size_t i, DType dtype) { return by_channel(op[i], x).cast(dtype); };
  const Value root =
      compute("Sqrt", {add(given(4, wide), constant(wide, {}, {op.real("epsilon", 1e-5)}))});
  const Value scale = div(given(1, wide), root).cast(x.dtype());
  return add(mul(sub(x, given(3, x.dtype())), scale), given(2, x.dtype())).cast(op[0].dtype());
}

Value mean_variance_norm(Operation& op) {
  const Value x = widest(op[0]);
  const Attributes axes = {{"axes", op.integers("axes", Shape{0, 2, 3})}};
  const Value centred = sub(x, compute("ReduceMean", {x}, axes));
  const Value deviation = compute("Sqrt", {compute("ReduceMean", {mul(centred, centred)}, axes)});
  return div(centred, add(deviation, number_like(x, 1e-9))).cast(op[0].dtype());
}

Value local_response_norm(Operation& op) {
  const Value x = widest(op[0]);
  const int64_t size = op.integer("size");
  if (size < 1 || size > 1024) fail("size is {}, and may be from 1 to 1024", size);
  const Value squares =
      padded(mul(x, x), axis_of(1, x.rank()), (size - 1) / 2, size / 2, number_like(x, 0));
  Value total = squares.sliced(1, 0, x.dim(1));
  for (int64_t i = 1; i < size; ++i) total = add(total, squares.sliced(1, i, x.dim(1)));
  const Value base = add(mul(total, op.real("alpha", 1e-4) / static_cast<double>(size)),
                         number_like(x, op.real("bias", 1)));
  return div(x, compute("Pow", {base, number_like(x, op.real("beta", 0.75))})).cast(op[0].dtype());
}

void define_norms(Definitions& d) {
  d["GroupNormalization"] = [](Operation& op) {
    return normalize_groups(op, op[0], op.integer("num_groups"));
  };
  d.insert({{"InstanceNormalization", instance_norm},
            {"LayerNormalization", layer_norm},
            {"RMSNormalization", rms_norm},
            {"SimplifiedLayerNormalization", rms_norm},
            {"BatchNormalization", batch_norm},
            {"MeanVarianceNormalization", mean_variance_norm},
            {"LRN", local_response_norm}});
}

HALYARD_DEFINITIONS(define_norms);

}  // namespace
}  // namespace halyard::graph::internal
