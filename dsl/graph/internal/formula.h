// Pointwise nodes as one generated kernel.
#pragma once

#include "dsl/graph/internal/node.h"
#include "dsl/internal/driver/catalog.h"

namespace halyard::graph::internal {

// The name of those kernels, and of their schedules.
inline const std::string kPointwiseName = "pointwise";

// Keeps a kernel within the tensors that one may have, and its expression from growing
// exponentially.
class FormulaSize {
 public:
  explicit FormulaSize(const Node& result) : count_(count_of(result.shape)) { add(result, 1); }

  // For a node that only this formula uses. False if it had better be stored.
  bool absorb(const Node& node);

 private:
  void add(const Node& node, int64_t copies);

  int64_t count_, total_ = 0;
  // How often the expression mentions each tensor that it reads.
  std::vector<std::pair<Value, int64_t>> reads_;
};

// A value, in terms of those that are stored already. Its kernel has them as the tensors x0, x1 and
// so on, and then y, all of one shape: [..., N], or [...] for one that is the same along a row.
class Formula {
 public:
  Formula(const Value& value, const std::function<bool(const Node&)>& is_stored);

  const std::vector<Value>& reads() const { return reads_; }

  // `steps` has the stride along a row of each tensor, with y's last. y may be the input
  // `in_place`.
  CatalogEntry entry(const Shape& steps, int in_place) const;
  // Equal for equal entries.
  std::string identity(const Shape& steps, int in_place) const;

 private:
  // An input, a number, or a node of earlier terms.
  struct Term {
    DType dtype;
    int read = -1;
    double number = 0;
    const Pointwise* function = nullptr;
    std::vector<int> inputs = {};
  };

  int add(const Value& value, const std::function<bool(const Node&)>& is_stored);

  std::vector<Value> reads_, seen_;
  std::vector<Term> terms_;  // parallel to seen_
};

}  // namespace halyard::graph::internal
