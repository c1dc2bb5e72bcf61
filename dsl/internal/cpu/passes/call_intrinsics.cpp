// Replaces the tensorized loops of a sum with a call of its intrinsic's microkernel. Where it can,
// the call also takes in the loops around those, and the clearing of the sums.
#include <span>

#include "base/text.h"
#include "dsl/internal/cpu/microkernel.h"
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/ir/sizes.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;

Stmt call(const std::string& function, const Index& arguments = {}) {
  return ir::Evaluate::make(ir::Call::make(Halide::Int(32), function, arguments, ir::Call::Extern));
}

struct TileAccess {
  std::string buffer;
  Expr index;
};

// In 32 bits, where Halide can cancel terms. Only differences within a tile are taken of it.
Expr narrowed(const Expr& e) {
  if (e.type() == Halide::Int(32)) return ir::lower_intrinsics(e);
  const Expr plain = ir::lower_intrinsics(e);
  if (const auto* op = plain.as<ir::Add>()) return narrowed(op->a) + narrowed(op->b);
  if (const auto* op = plain.as<ir::Sub>()) return narrowed(op->a) - narrowed(op->b);
  if (const auto* op = plain.as<ir::Mul>()) return narrowed(op->a) * narrowed(op->b);
  const auto* widened = plain.as<ir::Cast>();
  return widened != nullptr ? narrowed(widened->value) : ir::simplify(cast<int>(plain));
}

// Serial loops from zero and one store, with no lets. `value` is undefined for any other statement.
struct PlainNest {
  explicit PlainNest(Stmt s) {
    std::map<std::string, Expr> lets;
    const auto resolved = [&](const Expr& e) {
      return ir::substitute_in_all_lets(ir::substitute(lets, e));
    };
    while (s.as<ir::Store>() == nullptr) {
      if (const auto* let = s.as<ir::LetStmt>()) {
        lets[let->name] = resolved(let->value);
        s = let->body;
      } else if (const auto* loop = s.as<ir::For>(); loop != nullptr &&
                                                     ir::is_const_zero(loop->min) &&
                                                     loop->for_type == ir::ForType::Serial) {
        variables.push_back(loop->name);
        extents.push_back(resolved(loop->extent));
        s = loop->body;
      } else {
        return;
      }
    }
    const auto* store = s.as<ir::Store>();
    stored = {store->name, resolved(store->index)};
    value = resolved(store->value);
  }

  // The index where all loops but the given ones are at their start.
  Expr at(const TileAccess& access, std::map<std::string, Expr> given = {}) const {
    for (const std::string& variable : variables) given.emplace(variable, 0);
    return ir::substitute(given, access.index);
  }

  std::vector<std::string> variables;
  Index extents;
  TileAccess stored;
  Expr value;
};

// A tile's three loops, inside any that the microkernel can run as well.
class TileCall {
 public:
  TileCall(PlainNest nest, const Intrinsic& intrinsic)
      : nest_(std::move(nest)), intrinsic_(intrinsic) {
    std::vector<TileAccess> operands;
    for_each_node(nest_.value, [&](const Expr& node) {
      const auto* load = node.as<ir::Load>();
      if (load != nullptr && load->name != nest_.stored.buffer &&
          load->type.bytes() == bytes_of(intrinsic.operand))
        operands.push_back({load->name, load->index});
    });
    if (operands.size() != 2 || !ir::is_const(nest_.extents.end()[-3], intrinsic.rows) ||
        !ir::is_const(nest_.extents.end()[-2], intrinsic_.cols))
      fail("less than a whole tile is computed: block the stage by the tile first");
    if (ir::expr_uses_var(nest_.extents.back(), row_) ||
        ir::expr_uses_var(nest_.extents.back(), col_))
      fail("the reduction must be as long for every element of a tile");
    const bool swapped = !ir::expr_uses_var(operands[0].index, row_);
    a_ = operands[swapped ? 1 : 0], b_ = operands[swapped ? 0 : 1];
  }

  // Whether the outer loops keep to one tile of sums, and step evenly through the operands.
  bool takes_outer_loops() const {
    const auto varies = [&](const Expr& e) {
      return std::ranges::any_of(outer(), [&](const auto& v) { return ir::expr_uses_var(e, v); });
    };
    const auto steps_evenly = [&](const TileAccess& access) {
      Expr first = narrowed(access.index), steps = 0;
      for (const std::string& v : outer()) {
        first = ir::substitute(v, 0, first);
        steps += loop_variable(v) * step(access, v);
      }
      return ir::is_const_zero(difference(narrowed(access.index), first + steps));
    };
    return outer().empty() ||
           (outer().size() <= kRepeats && !varies(nest_.stored.index) &&
            std::ranges::none_of(nest_.extents, varies) && steps_evenly(a_) && steps_evenly(b_));
  }

  // Whether a nest does nothing but set these sums to zero.
  bool is_cleared_by(const PlainNest& other) const {
    if (!other.value.defined() || !ir::is_const_zero(other.value) || other.variables.size() != 2 ||
        other.stored.buffer != nest_.stored.buffer ||
        !ir::is_const(other.extents[0], intrinsic_.rows) ||
        !ir::is_const(other.extents[1], intrinsic_.cols))
      return false;
    const Expr cleared = other.at(other.stored, {{other.variables[0], loop_variable(row_)},
                                                 {other.variables[1], loop_variable(col_)}});
    return ir::is_const_zero(difference(narrowed(cleared), narrowed(nest_.stored.index)));
  }

  Stmt make(bool from_zero) const {
    check_layouts();
    // The fields of a runtime::TileProduct.
    Index words = {address(nest_.stored, intrinsic_.sum),
                   address(a_, intrinsic_.operand),
                   address(b_, intrinsic_.operand),
                   wide_step(nest_.stored, row_),
                   wide_step(a_, row_),
                   max(nest_.extents.back(), 0),
                   from_zero ? 1 : 0};
    for (size_t i = outer().size(); i < kRepeats; ++i) words.insert(words.end(), {1, 0, 0});
    for (size_t i = 0; i < outer().size(); ++i)
      words.insert(words.end(),
                   {nest_.extents[i], wide_step(a_, outer()[i]), wide_step(b_, outer()[i])});
    for (Expr& word : words) word = cast<int64_t>(word);
    return call(
        microkernel_name(intrinsic_),
        {ir::Call::make(Halide::Handle(), ir::Call::make_struct, words, ir::Call::Intrinsic)});
  }

 private:
  static constexpr size_t kRepeats = 2;

  std::span<const std::string> outer() const {
    return {nest_.variables.begin(), nest_.variables.end() - 3};
  }

  Expr step(const TileAccess& access, const std::string& variable) const {
    return difference(narrowed(nest_.at(access, {{variable, 1}})), narrowed(nest_.at(access)));
  }

  // The same in 64 bits, for the call.
  Expr wide_step(const TileAccess& access, const std::string& variable) const {
    return cast<int64_t>(nest_.at(access, {{variable, 1}})) - cast<int64_t>(nest_.at(access));
  }

  void check_layouts() const {
    const Expr i = loop_variable(row_), j = loop_variable(col_), depth = loop_variable(k_);
    const auto expect = [&](const TileAccess& access, const Expr& k, const Expr& offset,
                            const std::string& layout) {
      ir::Scope<ir::Interval> ranges;
      ranges.push(row_, {0, intrinsic_.rows - 1});
      ranges.push(col_, {0, intrinsic_.cols - 1});
      const Expr actual = narrowed(nest_.at(access, {{row_, i}, {col_, j}, {k_, k}}));
      if (!ir::is_const_zero(
              difference(ir::simplify(actual, true, ranges), narrowed(nest_.at(access)) + offset)))
        fail("{} must lie in memory as {}", access.buffer, layout);
    };
    expect(nest_.stored, depth, (i * step(nest_.stored, row_)) + j, "[row][col]");
    expect(a_, depth, (i * step(a_, row_)) + depth, "[row][k]");
    const int group = intrinsic_.interleave;
    for (int member = 0; member < group; ++member)
      expect(b_, (group * depth) + member,
             (depth * (group * intrinsic_.cols)) + (group * j) + member,
             fmt::format("[k / {0}][col][k % {0}]", group));
  }

  Expr address(const TileAccess& access, DType dtype) const {
    const Expr base =
        Halide::reinterpret<int64_t>(ir::Variable::make(Halide::Handle(), access.buffer));
    return base + (cast<int64_t>(nest_.at(access)) * bytes_of(dtype));
  }

  PlainNest nest_;
  const Intrinsic& intrinsic_;
  std::string row_ = nest_.variables.end()[-3], col_ = nest_.variables.end()[-2],
              k_ = nest_.variables.back();
  TileAccess a_, b_;
};

class CallMicrokernel : public ir::IRMutator {
 public:
  explicit CallMicrokernel(const Stage& sum) : sum_(sum) {}

  int calls = 0;

 private:
  using IRMutator::visit;

  bool is_row(const std::string& loop) const {
    return loop.starts_with(func_name(sum_) + ".s1.") &&
           loop.ends_with("." + sum_.tensorized.value_or(""));
  }

  std::optional<TileCall> as_tile(const Stmt& s) const {
    PlainNest nest(s);
    if (!nest.value.defined() || nest.variables.size() < 3 || !is_row(nest.variables.end()[-3]))
      return {};
    TileCall tile(std::move(nest), *sum_.intrinsic);
    return tile.takes_outer_loops() ? std::optional(tile) : std::nullopt;
  }

  Stmt visit(const ir::Block* op) override {
    const auto tile = as_tile(op->rest);
    if (!tile || !tile->is_cleared_by(PlainNest(op->first))) return IRMutator::visit(op);
    ++calls;
    return tile->make(true);
  }

  Stmt visit(const ir::For* op) override {
    const auto tile = as_tile(op);
    if (!tile && is_row(op->name))
      fail("the tile has a test in it: block the stage by the tile first");
    if (!tile) return IRMutator::visit(op);
    ++calls;
    return tile->make(false);
  }

  const Stage& sum_;
};

// Sets the tile registers up once for each task that uses them, or else for each call.
class ConfigureTiles : public ir::IRMutator {
 public:
  explicit ConfigureTiles(const Intrinsic& intrinsic) : function_(microkernel_name(intrinsic)) {}

 private:
  using IRMutator::visit;

  Stmt configured(const Stmt& s) const {
    return ir::Block::make({call(function_ + "_begin"), s, call(function_ + "_end")});
  }

  Stmt visit(const ir::Evaluate* op) override {
    const auto* called = op->value.as<ir::Call>();
    if (called == nullptr || called->name != function_) return op;
    ++calls_;
    return in_task_ ? op : configured(op);
  }

  Stmt visit(const ir::For* op) override {
    if (op->for_type != ir::ForType::Parallel) return IRMutator::visit(op);
    const ir::ScopedValue in_task(in_task_, true);
    const int before = calls_;
    const Stmt body = mutate(op->body);
    if (calls_ == before) return op;
    return ir::For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy,
                         op->device_api, configured(body));
  }

  std::string function_;
  bool in_task_ = false;
  int calls_ = 0;
};

}  // namespace

ir::Stmt call_intrinsics(const ir::Stmt& s, const PassInput& kernel) {
  Stmt result = s;
  for (const Stage& stage : kernel.nest.stages) {
    if (stage.intrinsic == nullptr) continue;
    CallMicrokernel pass(stage);
    within("tensorize " + stage.name, [&] {
      result = pass.mutate(result);
      if (pass.calls == 0) fail("its loops were not found");
    });
  }
  for (const Intrinsic* intrinsic : kernel.nest.intrinsics()) {
    if (intrinsic->registers == Intrinsic::Registers::tiles)
      result = ConfigureTiles(*intrinsic).mutate(result);
  }
  return result;
}

}  // namespace halyard::internal
