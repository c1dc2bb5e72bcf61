// A vector whose lanes are far apart is loaded or stored a lane at a time. But where the loop
// around it steps to adjacent elements, a few iterations together cover 16 bytes for each lane.
// Those are moved whole, and transposed in registers.
#include <ranges>

#include "dsl/internal/cpu/passes.h"

namespace halyard::internal {
namespace {

using ir::Stmt;

// Shuffles that stay within this many bytes are the cheapest on every CPU.
constexpr int kRowBytes = 16;

// An index, less whatever it adds to all lanes alike.
Expr across_lanes(const Expr& e) {
  Expr zero = ir::make_zero(e.type());
  if (e.type().is_scalar() || e.as<ir::Broadcast>() != nullptr) return zero;
  if (const auto* op = e.as<ir::Ramp>(); op != nullptr && op->base.type().is_scalar())
    return ir::Ramp::make(ir::make_zero(op->base.type()), op->stride, op->lanes);
  if (const auto* op = e.as<ir::Add>()) return across_lanes(op->a) + across_lanes(op->b);
  if (const auto* op = e.as<ir::Sub>()) return across_lanes(op->a) - across_lanes(op->b);
  if (const auto* op = e.as<ir::Mul>(); op != nullptr && op->b.as<ir::Broadcast>() != nullptr)
    return across_lanes(op->a) * op->b;
  const auto* op = e.as<ir::Cast>();
  const bool widens = op != nullptr && op->value.type().element_of() == Halide::Int(32);
  return widens ? ir::Cast::make(e.type(), across_lanes(op->value)) : e;
}

// Given n vectors, transposes each square that n adjacent lanes of them make.
Index transposed(Index vectors) {
  const int n = static_cast<int>(vectors.size()), lanes = vectors[0].type().lanes();
  for (int round = 1; round < n; round *= 2) {
    Index next;
    for (int v = 0; v < n; ++v) {
      std::vector<int> picks;
      picks.reserve(lanes);
      for (int i = 0; i < lanes; ++i)
        picks.push_back((i % 2 * lanes) + (i / n * n) + (v % 2 * n / 2) + (i % n / 2));
      next.push_back(ir::Shuffle::make({vectors[v / 2], vectors[(v + n) / 2]}, picks));
    }
    vectors = next;
  }
  return vectors;
}

// One access of a loop's body. A pair of loads that are interleaved counts as one, twice as wide.
struct Access {
  std::string buffer;
  Halide::Parameter param;
  Halide::Type element;
  Index indices;
  Expr node = {};  // undefined for the store

  int width() const { return static_cast<int>(indices.size()); }
  int lanes() const { return indices[0].type().lanes(); }
  int steps() const { return kRowBytes / element.bytes() / width(); }
};

// A loop whose body is one store, perhaps under some tests.
class StridedLoop {
 public:
  explicit StridedLoop(const ir::For* loop) : loop_(loop) {
    std::map<std::string, Expr> lets;
    const auto resolved = [&](const Expr& e) {
      return ir::substitute_in_all_lets(ir::substitute(lets, e));
    };
    Stmt s = loop->body;
    while (s.as<ir::LetStmt>() != nullptr || s.as<ir::IfThenElse>() != nullptr) {
      if (const auto* let = s.as<ir::LetStmt>()) {
        lets[let->name] = resolved(let->value);
        s = let->body;
      } else {
        tests_.push_back(resolved(s.as<ir::IfThenElse>()->condition));
        s = s.as<ir::IfThenElse>()->then_case;
      }
    }
    store_ = s.as<ir::Store>();
    if (store_ == nullptr || store_->value.type().is_scalar() ||
        !ir::is_const_one(store_->predicate))
      return;
    value_ = resolved(store_->value), index_ = resolved(store_->index);

    const auto is_update = [&](const Expr& node) {
      return node.as<ir::Load>() != nullptr && node.as<ir::Load>()->name == store_->name;
    };
    if (has_node(value_, is_update)) return;
    find_loads(value_);
    consider({store_->name, store_->param, value_.type().element_of(), {index_}});
  }

  bool gains() const { return !accesses_.empty(); }

  // Whether elements are adjacent is known only as it runs. So each iteration that is not done yet
  // either does several, or is as it was.
  Stmt make() const {
    const int steps = std::ranges::max(accesses_, {}, &Access::steps).steps();
    const std::string done = ir::unique_name("done");
    const auto set_done = [&](const Expr& value) {
      return ir::Store::make(done, value, 0, {}, ir::const_true(), {});
    };
    const Expr so_far = ir::Load::make(Halide::Int(32), done, 0, {}, {}, ir::const_true(), {});
    Stmt s = ir::IfThenElse::make(
        can_do(steps), ir::Block::make(together(steps), set_done(variable_ + steps)), loop_->body);
    s = ir::For::make(loop_->name, loop_->min, loop_->extent, loop_->for_type,
                      loop_->partition_policy, loop_->device_api,
                      ir::IfThenElse::make(variable_ >= so_far, s));
    return ir::Allocate::make(done, Halide::Int(32), Halide::MemoryType::Stack, {1},
                              ir::const_true(), ir::Block::make(set_done(loop_->min), s));
  }

 private:
  // Not those in a branch, which may be out of range when it is not taken.
  void find_loads(const Expr& value) {
    struct Finder : ir::IRGraphVisitor {
      using IRGraphVisitor::visit;
      void visit(const ir::Call* op) override {
        if (!op->is_intrinsic(ir::Call::if_then_else)) IRGraphVisitor::visit(op);
      }
      void visit(const ir::Load* op) override { take(op, {op}); }
      void visit(const ir::Shuffle* op) override {
        if (!op->is_interleave() || op->vectors.size() != 2 || !take(op, op->vectors))
          IRGraphVisitor::visit(op);
      }
      bool take(const Expr& node, const Index& parts) const {
        const auto* first = parts[0].as<ir::Load>();
        Index indices;
        for (const Expr& part : parts) {
          const auto* load = part.as<ir::Load>();
          if (load == nullptr || load->name != first->name || !ir::is_const_one(load->predicate))
            return false;
          indices.push_back(load->index);
        }
        return owner->consider(
            {first->name, first->param, first->type.element_of(), indices, node});
      }
      StridedLoop* owner = nullptr;
    } finder;
    finder.owner = this;
    value.accept(&finder);
  }

  bool consider(Access access) {
    if (access.steps() < 2 || access.lanes() % access.steps() != 0) return false;
    Expr shape;
    for (Expr& index : access.indices) {
      index = ir::lower_intrinsics(index);
      const Expr own = ir::simplify(across_lanes(index));
      const auto* ramp = own.as<ir::Ramp>();
      // Halide has its own shuffles for short strides.
      const auto stride = ramp != nullptr ? ir::as_const_int(ramp->stride) : std::nullopt;
      if (ir::expr_uses_var(own, loop_->name) || !ir::expr_uses_var(index, loop_->name) ||
          (stride && std::abs(*stride) < access.steps() * access.width()) ||
          (shape.defined() && !ir::graph_equal(shape, own)))
        return false;
      shape = own;
    }
    accesses_.push_back(std::move(access));
    return true;
  }

  Expr can_do(int steps) const {
    Index terms = {variable_ + steps <= loop_->min + loop_->extent};
    for (const Expr& test : tests_) {
      for (int step = 0; step < steps; ++step) terms.push_back(at_step(test, step));
    }
    for (const Access& access : accesses_) {
      const Expr start = lane(access.indices[0], 0, 0);
      for (int i = (steps * access.width()) - 1; i > 0; --i)
        terms.push_back(lane(access.indices[i % access.width()], i / access.width(), 0) - start ==
                        i);
    }
    Expr all = ir::const_true();
    for (const Expr& term : std::views::reverse(terms)) all = either(term, all, ir::const_false());
    return all;
  }

  Expr at_step(const Expr& e, int step) const {
    return ir::graph_substitute(loop_->name, variable_ + step, e);
  }
  Expr lane(const Expr& index, int step, int i) const {
    return ir::extract_lane(at_step(index, step), i);
  }
  Expr row_index(const Access& access, int step, int i) const {
    const Expr base = lane(access.indices[0], step, i);
    return ir::Ramp::make(base, ir::make_one(base.type()), access.steps() * access.width());
  }

  // What a load gives in each of its steps, from this one.
  Index load_rows(const Access& access, int step) const {
    const int n = access.steps(), length = n * access.width();
    const Halide::Type word = Halide::UInt(8 * kRowBytes / n, access.lanes());
    Index vectors;
    for (int v = 0; v < n; ++v) {
      Index rows;
      for (int i = v; i < access.lanes(); i += n) {
        rows.push_back(ir::Load::make(access.element.with_lanes(length), access.buffer,
                                      row_index(access, step, i), {}, access.param,
                                      ir::const_true(length), {}));
      }
      vectors.push_back(Halide::reinterpret(word, ir::Shuffle::make_concat(rows)));
    }
    vectors = transposed(vectors);
    for (Expr& vector : vectors) vector = Halide::reinterpret(access.node.type(), vector);
    return vectors;
  }

  Stmt store(const Expr& value, const Expr& index) const {
    return ir::Store::make(store_->name, value, ir::common_subexpression_elimination(index),
                           store_->param, ir::const_true(value.type().lanes()), {});
  }

  Stmt together(int steps) const {
    const Access* scattered = accesses_.back().node.defined() ? nullptr : &accesses_.back();
    // Each step's value, with names in place of the loads.
    Index values(steps, value_);
    std::map<std::string, Expr> loaded;
    for (const Access& access : accesses_) {
      if (&access == scattered) continue;
      for (int step = 0; step < steps; step += access.steps()) {
        int i = step;
        for (const Expr& vector : load_rows(access, step)) {
          const Expr name = ir::Variable::make(vector.type(), ir::unique_name('t'));
          values[i] = ir::graph_substitute(access.node, name, values[i]);
          loaded[name.as<ir::Variable>()->name] = vector, ++i;
        }
      }
    }
    for (int step = 0; step < steps; ++step)
      values[step] = ir::substitute(loaded, at_step(values[step], step));
    for (int step = 0; scattered != nullptr && step < steps; step += scattered->steps()) {
      const auto some = values.begin() + step;
      std::ranges::copy(transposed({some, some + scattered->steps()}), some);
    }

    // All are computed as one, so that they share their shuffles.
    const int lanes = value_.type().lanes(), n = scattered != nullptr ? scattered->steps() : lanes;
    const Expr all = ir::Shuffle::make_concat(values);
    const Expr name = ir::Variable::make(all.type(), ir::unique_name('t'));
    std::vector<Stmt> stores;
    for (int step = 0; step < steps; ++step) {
      for (int i = 0; i < lanes; i += n) {
        stores.push_back(store(ir::Shuffle::make_slice(name, (step * lanes) + i, 1, n),
                               scattered != nullptr
                                   ? row_index(*scattered, step / n * n, i + (step % n))
                                   : at_step(index_, step)));
      }
    }
    return ir::LetStmt::make(name.as<ir::Variable>()->name,
                             ir::common_subexpression_elimination(all), ir::Block::make(stores));
  }

  const ir::For* loop_;
  const ir::Store* store_ = nullptr;
  Expr variable_ = loop_variable(loop_->name), value_, index_;
  Index tests_;
  std::vector<Access> accesses_;
};

class TransposeAccesses : public ir::IRMutator {
  using IRMutator::visit;

  Stmt visit(const ir::For* op) override {
    if (op->for_type != ir::ForType::Serial) return IRMutator::visit(op);
    const StridedLoop loop(op);
    return loop.gains() ? loop.make() : IRMutator::visit(op);
  }
};

}  // namespace

ir::Stmt transpose_accesses(const ir::Stmt& s, const PassInput&) {
  return TransposeAccesses().mutate(s);
}

}  // namespace halyard::internal
