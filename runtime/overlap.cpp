#include "runtime/overlap.h"

#include <algorithm>
#include <cstdlib>

namespace halyard::runtime {
namespace {

// The set of sums of step * i, with i in [0, last] for each term.
class Sums {
 public:
  // Adds the term step * i for i in [low, high], where step may be negative.
  void add(int64_t step, int64_t low, int64_t high) {
    base_ += std::min(step * low, step * high);
    if (step != 0 && high > low) terms_[count_++] = {std::abs(step), high - low};
  }

  bool contains(int64_t target) {
    simplify();
    return search(count_, target - base_);
  }

 private:
  struct Term {
    int64_t step, last;
  };

  // Sorts the terms by step, and merges those that together leave no gaps.
  void simplify() {
    for (int i = 1; i < count_; ++i) {
      for (int j = i; j > 0 && terms_[j].step < terms_[j - 1].step; --j) {
        std::swap(terms_[j], terms_[j - 1]);
      }
    }
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      const Term term = terms_[i];
      Term* below = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (below != nullptr && term.step <= below->step * (below->last + 1) &&
          term.step % below->step == 0) {
        below->last += term.step / below->step * term.last;
      } else {
        terms_[kept++] = term;
      }
    }
    count_ = kept;
    reach_[0] = 0;
    for (int i = 0; i < count_; ++i) reach_[i + 1] = reach_[i] + (terms_[i].step * terms_[i].last);
  }

  // Whether the first `count` terms can sum to the target. In the usual layouts a large step leaves
  // one or two candidates, so this takes a few steps.
  bool search(int count, int64_t target) {
    if (target < 0 || target > reach_[count]) return false;
    if (count == 0) return true;
    const Term& term = terms_[count - 1];
    for (int64_t i = std::min(target / term.step, term.last);
         i >= 0 && target - (i * term.step) <= reach_[count - 1]; --i) {
      if (--budget_ < 0 || search(count - 1, target - (i * term.step))) return true;
    }
    return false;
  }

  static constexpr int kMaxTerms = 2 * (kMaxRank + 3);
  std::array<Term, kMaxTerms> terms_;
  std::array<int64_t, kMaxTerms + 1> reach_;
  int count_ = 0;
  int64_t base_ = 0;
  int budget_ = 1 << 20;
};

int64_t address(const View& view) { return reinterpret_cast<intptr_t>(view.data); }

}  // namespace

bool overlaps(const View& a, const View& b) {
  // A byte of a, less a byte of b, is zero.
  Sums sums;
  for (const View* view : {&a, &b}) {
    const int64_t sign = view == &a ? 1 : -1;
    const int size = bytes_of(view->element);
    sums.add(sign, 0, size - 1);
    for (int i = 0; i < view->rank; ++i) {
      sums.add(sign * size * view->stride[i], 0, view->extent[i] - 1);
    }
  }
  return sums.contains(address(b) - address(a));
}

bool overlaps_itself(const View& view) {
  // Two indices that first differ on axis i have the same offset.
  int64_t reach = 0;
  for (int i = view.rank - 1; i >= 0; --i) {
    const int64_t last = view.extent[i] - 1;
    if (last > 0 && std::abs(view.stride[i]) <= reach) {
      Sums sums;
      sums.add(view.stride[i], 1, last);
      for (int j = i + 1; j < view.rank; ++j) {
        sums.add(view.stride[j], 1 - view.extent[j], view.extent[j] - 1);
      }
      if (sums.contains(0)) return true;
    }
    reach += std::abs(view.stride[i]) * last;
  }
  return false;
}

}  // namespace halyard::runtime
