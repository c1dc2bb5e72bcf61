// Elementwise nodes as one generated kernel, which may end in a reduction or a scan.
#pragma once

#include "dsl/graph/internal/node.h"
#include "dsl/internal/driver/catalog.h"

namespace halyard::graph::internal {

// The name of those kernels.
inline const std::string kPointwiseName = "pointwise";

// Keeps a kernel within the tensors that one may have, and its expression from growing
// exponentially.
class FormulaSize {
 public:
  explicit FormulaSize(const Node& result, const Value& whole);

  // For a node that only this formula uses. False if it had better be stored.
  bool absorb(const Node& node);

 private:
  struct Read {
    Value value;
    int64_t mentions;  // in the expression
    bool must_be_stored;
  };

  bool add(const Value& value, int64_t copies);

  DType dtype_;
  Dim count_;
  int64_t total_ = 0;
  std::vector<Read> reads_;
};

// A value, in terms of those that are stored already. Its kernel has them as its first tensors, and
// then y. They are all of one shape: [..., n], or [...] for one that is the same along a row.
class Formula {
 public:
  // A table has one more axis, before those. The tensor that indexes it comes next.
  enum class Use : uint8_t { plain, table, index };
  struct Read {
    Value value;
    Use use;
  };
  // Of each tensor, y last. A step is its stride along a row, if that is 0 or 1, and otherwise 2.
  struct Form {
    std::vector<int> steps;
    int in_place = -1;  // the tensor that y may be
  };

  Formula(const Value& value, const std::function<bool(const Node&)>& is_stored);

  // What the kernel's loops go through. A reduction or a scan is along the last axis.
  const Dims& shape() const { return shape_; }
  bool folds() const { return merge_ != nullptr; }
  bool reduces() const { return folds() && !scans_; }
  bool is_copy() const {
    return terms_.size() == 1 && terms_[0].read == 0 && reads_.size() == 1 && !folds();
  }
  const std::vector<Read>& reads() const { return reads_; }
  // The values of its parameters s0, s1 and so on.
  const std::vector<Value>& sizes() const { return sizes_; }

  CatalogEntry entry(const Form& form) const;
  // Equal for equal entries.
  std::string identity(const Form& form) const;

  // One of these: an input, an element of a table, a parameter, the column, a number, or a node of
  // earlier terms.
  struct Term {
    DType dtype;
    int read = -1, size = -1;
    bool is_column = false;
    std::string number = {};
    const Pointwise* function = nullptr;
    std::vector<int> inputs = {};
  };

 private:
  int add(const Value& value, const std::function<bool(const Node&)>& is_stored);

  Dims shape_;
  const Pointwise* merge_ = nullptr;
  bool scans_ = false, adds_ = false;
  std::string identity_;
  std::vector<Read> reads_;
  std::vector<Value> sizes_, seen_;
  std::vector<Term> terms_;  // parallel to seen_
};

}  // namespace halyard::graph::internal
