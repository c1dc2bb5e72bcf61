// Puts calls of a matrix unit in place of tensorized loops.
#include <span>

#include "base/text.h"
#include "dsl/internal/cpu/passes.h"
#include "dsl/internal/ir/sizes.h"
#include "runtime/matrix.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;
using runtime::kMatrixTile;

Stmt call(const std::string& function, const Index& arguments = {}) {
  return ir::Evaluate::make(ir::Call::make(Halide::Int(32), function, arguments, ir::Call::Extern));
}

struct TileLoops {
  std::string func, row;
  int rows;
};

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

// A tile's three loops, inside any that the matrix unit's function can run as well.
class TileCall {
 public:
  TileCall(PlainNest nest, int rows) : nest_(std::move(nest)), rows_(rows) {
    std::vector<TileAccess> operands;
    for_each_node(nest_.value, [&](const Expr& node) {
      const auto* load = node.as<ir::Load>();
      if (load != nullptr && load->type.bits() == 16) operands.push_back({load->name, load->index});
    });
    if (operands.size() != 2 || !ir::is_const(nest_.extents.end()[-3], rows) ||
        !ir::is_const(nest_.extents.end()[-2], kMatrixTile))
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
        other.stored.buffer != nest_.stored.buffer || !ir::is_const(other.extents[0], rows_) ||
        !ir::is_const(other.extents[1], kMatrixTile))
      return false;
    const Expr cleared = other.at(other.stored, {{other.variables[0], loop_variable(row_)},
                                                 {other.variables[1], loop_variable(col_)}});
    return ir::is_const_zero(difference(narrowed(cleared), narrowed(nest_.stored.index)));
  }

  Stmt make(const std::string& function, bool from_zero) const {
    check_layouts();
    // The fields of a runtime::TileProduct.
    Index words = {address(nest_.stored, 4), address(a_, 2),
                   address(b_, 2),           wide_step(nest_.stored, row_),
                   wide_step(a_, row_),      max(nest_.extents.back(), 0),
                   from_zero ? 1 : 0};
    for (size_t i = outer().size(); i < kRepeats; ++i) words.insert(words.end(), {1, 0, 0});
    for (size_t i = 0; i < outer().size(); ++i)
      words.insert(words.end(),
                   {nest_.extents[i], wide_step(a_, outer()[i]), wide_step(b_, outer()[i])});
    for (Expr& word : words) word = cast<int64_t>(word);
    return call(function, {ir::Call::make(Halide::Handle(), ir::Call::make_struct, words,
                                          ir::Call::Intrinsic)});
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
    const Expr i = loop_variable(row_), j = loop_variable(col_), pair = loop_variable(k_);
    const auto expect = [&](const TileAccess& access, const Expr& k, const Expr& offset,
                            const char* layout) {
      ir::Scope<ir::Interval> ranges;
      ranges.push(row_, {0, rows_ - 1});
      ranges.push(col_, {0, kMatrixTile - 1});
      const Expr actual = narrowed(nest_.at(access, {{row_, i}, {col_, j}, {k_, k}}));
      if (!ir::is_const_zero(
              difference(ir::simplify(actual, true, ranges), narrowed(nest_.at(access)) + offset)))
        fail("{} must lie in memory as {}", access.buffer, layout);
    };
    expect(nest_.stored, pair, (i * step(nest_.stored, row_)) + j, "[row][col]");
    expect(a_, pair, (i * step(a_, row_)) + pair, "[row][k]");
    for (const int half : {0, 1})
      expect(b_, (2 * pair) + half, (pair * (2 * kMatrixTile)) + (2 * j) + half,
             "[k / 2][col][k % 2]");
  }

  Expr address(const TileAccess& access, int bytes) const {
    const Expr base =
        Halide::reinterpret<int64_t>(ir::Variable::make(Halide::Handle(), access.buffer));
    return base + (cast<int64_t>(nest_.at(access)) * bytes);
  }

  PlainNest nest_;
  int rows_;
  std::string row_ = nest_.variables.end()[-3], col_ = nest_.variables.end()[-2],
              k_ = nest_.variables.back();
  TileAccess a_, b_;
};

class CallMatrixUnit : public ir::IRMutator {
 public:
  CallMatrixUnit(const TileLoops& loops, const std::string& function)
      : loops_(loops), function_(function) {}

  int calls = 0;

 private:
  using IRMutator::visit;

  bool is_row(const std::string& loop) const {
    return loop.starts_with(loops_.func + ".s1.") && loop.ends_with("." + loops_.row);
  }

  std::optional<TileCall> as_tile(const Stmt& s) const {
    PlainNest nest(s);
    if (!nest.value.defined() || nest.variables.size() < 3 || !is_row(nest.variables.end()[-3]))
      return {};
    TileCall tile(std::move(nest), loops_.rows);
    return tile.takes_outer_loops() ? std::optional(tile) : std::nullopt;
  }

  Stmt visit(const ir::Block* op) override {
    const auto tile = as_tile(op->rest);
    if (!tile || !tile->is_cleared_by(PlainNest(op->first))) return IRMutator::visit(op);
    ++calls;
    return tile->make(function_, true);
  }

  Stmt visit(const ir::For* op) override {
    const auto tile = as_tile(op);
    if (!tile && is_row(op->name))
      fail("the tile has a test in it: block the stage by the tile first");
    if (!tile) return IRMutator::visit(op);
    ++calls;
    return tile->make(function_, false);
  }

  const TileLoops& loops_;
  const std::string& function_;
};

class ConfigureAmx : public ir::IRMutator {
  using IRMutator::visit;

  static Stmt configured(const Stmt& s) {
    return ir::Block::make({call("halyard_configure_amx"), s, call("halyard_release_amx")});
  }

  Stmt visit(const ir::Evaluate* op) override {
    const auto* called = op->value.as<ir::Call>();
    if (called == nullptr || called->name != "halyard_tile_amx") return op;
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

  bool in_task_ = false;
  int calls_ = 0;
};

}  // namespace

ir::Stmt call_intrinsics(const ir::Stmt& s, const PassInput& kernel) {
  const Target& target = kernel.nest.target;
  Stmt result = s;
  for (const Stage& stage : kernel.nest.stages) {
    if (!stage.tensorized) continue;
    const std::string function = "halyard_tile_" + name_of(target.scheduled_isa()) +
                                 (target.isa < target.scheduled_isa() ? "_stand_in" : "");
    const TileLoops loops{func_name(stage), *stage.tensorized, target.matrix_rows()};
    CallMatrixUnit pass(loops, function);
    within("tensorize " + stage.name, [&] {
      result = pass.mutate(result);
      if (pass.calls == 0) fail("its loops were not found");
    });
  }
  return ConfigureAmx().mutate(result);
}

}  // namespace halyard::internal
