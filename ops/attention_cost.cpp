// The roofline of attention, which counts only the keys that each query sees.
#include <algorithm>
#include <cstdint>

#include "dsl/roofline.h"

namespace halyard {
namespace {

// For one head: the pairs of a query and a key that it sees, and the keys that any query sees.
struct Visible {
  Visible(const Evaluate& value, double queries, double length) {
    const bool causal = value("causal != 'none'") != 0;
    const double shift = value("causal == 'bottom_right'") * (length - queries);
    const double window = value("window");
    double covered = 0;
    for (int64_t query = 0; query < static_cast<int64_t>(queries); ++query) {
      const double after = static_cast<double>(query) + 1 + shift;
      const double last = causal ? std::clamp(after, 0.0, length) : length;
      const double first = window > 0 ? std::clamp(after - window, 0.0, last) : 0;
      pairs += last - first;
      keys += last - std::max(first, covered);
      covered = last;
    }
  }

  double pairs = 0, keys = 0;
};

double bias_bytes(const Evaluate& value) {
  return value("0 if bias is None else elem_bytes * product(bias.shape)");
}

Cost attention_cost(const Evaluate& value) {
  const Visible seen(value, value("Sq"), value("Sk"));
  return {2 * seen.pairs * value("B * H * (D + Dv)"),
          (value("elem_bytes * B * (D + Dv)") * (value("Sq * H") + (seen.keys * value("Hk")))) +
              bias_bytes(value)};
}

Cost attention_stacked_cost(const Evaluate& value) {
  const Visible seen(value, value("S"), value("S"));
  return {2 * seen.pairs * value("B * y.shape[2] * (head_dim + y.shape[3])"),
          value("elem_bytes * (product(qkv.shape) + product(y.shape))") + bias_bytes(value)};
}

HALYARD_ROOFLINE(attention_cost);
HALYARD_ROOFLINE(attention_stacked_cost);

}  // namespace
}  // namespace halyard
