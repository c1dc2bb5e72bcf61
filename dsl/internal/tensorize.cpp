// Hands a tile's loops to a matrix unit: the directive, its checks, and the pass that makes the
// call.
#include "dsl/internal/directives.h"
#include "dsl/internal/gpu/sizes.h"
#include "dsl/internal/passes.h"
#include "dsl/internal/text.h"
#include "runtime/matrix.h"

namespace halyard::internal {
namespace {

using Halide::cast;
using ir::Stmt;
using runtime::kMatrixTile;

// The three loops and their store, with no lets.
class TileNest {
 public:
  explicit TileNest(Stmt s) {
    std::map<std::string, Expr> lets;
    const auto resolved = [&](const Expr& e) {
      return ir::substitute_in_all_lets(ir::substitute(lets, e));
    };
    while (s.as<ir::Store>() == nullptr) {
      if (const auto* let = s.as<ir::LetStmt>()) {
        lets[let->name] = resolved(let->value);
        s = let->body;
      } else if (const auto* loop = s.as<ir::For>();
                 loop != nullptr && ir::is_const_zero(loop->min)) {
        variables.push_back(loop->name);
        extents.push_back(resolved(loop->extent));
        s = loop->body;
      } else {
        fail("the tile has a test in it: block the stage by the tile first");
      }
    }
    const auto* store = s.as<ir::Store>();
    sums = {store->name, resolved(store->index)};
    for_each_node(resolved(store->value), [&](const Expr& node) {
      const auto* load = node.as<ir::Load>();
      if (load != nullptr && load->type.bits() == 16) operands.push_back({load->name, load->index});
    });
  }

  struct Access {
    std::string buffer;
    Expr index;
  };

  std::vector<std::string> variables;
  Index extents;
  Access sums;
  std::vector<Access> operands;
};

class CallMatrixUnit : public ir::IRMutator {
 public:
  CallMatrixUnit(const TileLoops& loops, const std::string& function)
      : loops_(loops), function_(function) {}

  int calls = 0;

 private:
  using IRMutator::visit;
  using Access = TileNest::Access;

  Stmt visit(const ir::For* op) override {
    if (!op->name.starts_with(loops_.func + ".s1.") || !op->name.ends_with("." + loops_.row))
      return IRMutator::visit(op);
    const TileNest tile(op);
    if (tile.variables.size() != 3 || tile.operands.size() != 2 ||
        !ir::is_const(tile.extents[0], loops_.rows) || !ir::is_const(tile.extents[1], kMatrixTile))
      fail("less than a whole tile is computed: block the stage by the tile first");
    const std::string &row = tile.variables[0], &col = tile.variables[1], &k = tile.variables[2];
    const bool swapped = !ir::expr_uses_var(tile.operands[0].index, row);
    const Access &a = tile.operands[swapped ? 1 : 0], &b = tile.operands[swapped ? 0 : 1];

    const auto at = [&](const Access& access, const Expr& i, const Expr& j, const Expr& step) {
      return narrowed(ir::substitute({{row, i}, {col, j}, {k, step}}, access.index));
    };
    const Expr i = loop_variable(row), j = loop_variable(col), pair = loop_variable(k);
    const auto stride_of = [&](const Access& access) {
      return gpu::difference(at(access, 1, 0, 0), at(access, 0, 0, 0));
    };
    const auto expect = [&](const Access& access, const Expr& step, const Expr& offset,
                            const char* layout) {
      ir::Scope<ir::Interval> ranges;
      ranges.push(row, {0, loops_.rows - 1});
      ranges.push(col, {0, kMatrixTile - 1});
      const Expr actual = ir::simplify(at(access, i, j, step), true, ranges);
      if (!ir::is_const_zero(gpu::difference(actual, at(access, 0, 0, 0) + offset)))
        fail("{} must lie in memory as {}", access.buffer, layout);
    };
    expect(tile.sums, pair, (i * stride_of(tile.sums)) + j, "[row][col]");
    expect(a, pair, (i * stride_of(a)) + pair, "[row][k]");
    for (const int half : {0, 1})
      expect(b, (2 * pair) + half, (pair * (2 * kMatrixTile)) + (2 * j) + half,
             "[k / 2][col][k % 2]");

    const auto address = [&](const Access& access, int bytes) {
      const Expr start = cast<int64_t>(ir::substitute({{row, 0}, {col, 0}, {k, 0}}, access.index));
      const Expr base =
          Halide::reinterpret<int64_t>(ir::Variable::make(Halide::Handle(), access.buffer));
      return Halide::reinterpret(Halide::Handle(), base + (start * bytes));
    };
    ++calls;
    const Index arguments = {address(tile.sums, 4), cast<int64_t>(stride_of(tile.sums)),
                             address(a, 2),         cast<int64_t>(stride_of(a)),
                             address(b, 2),         max(tile.extents[2], 0)};
    return ir::Evaluate::make(
        ir::Call::make(Halide::Int(32), function_, arguments, ir::Call::Extern));
  }

  // In 32 bits, where Halide can cancel terms. Only differences within a tile are taken of it.
  static Expr narrowed(const Expr& e) {
    if (e.type() == Halide::Int(32)) return ir::lower_intrinsics(e);
    const Expr plain = ir::lower_intrinsics(e);
    if (const auto* op = plain.as<ir::Add>()) return narrowed(op->a) + narrowed(op->b);
    if (const auto* op = plain.as<ir::Sub>()) return narrowed(op->a) - narrowed(op->b);
    if (const auto* op = plain.as<ir::Mul>()) return narrowed(op->a) * narrowed(op->b);
    const auto* widened = plain.as<ir::Cast>();
    return widened != nullptr ? narrowed(widened->value) : ir::simplify(cast<int>(plain));
  }

  const TileLoops& loops_;
  const std::string& function_;
};

}  // namespace

void tensorize(Nest& nest, const Place& loop) {
  if (!nest.target.has_matrix_unit()) fail("{} has no matrix unit", nest.target.name());
  Stage& stage = nest.stage(loop.stage);
  stage.tensorized = loop.loop;
  check_tensorized(nest, stage);
}

void check_tensorized(const Nest& nest, const Stage& stage) {
  const ir::Call* product =
      stage.kind == Stage::Kind::sum ? as_multiply_add(stage.value()) : nullptr;
  const auto is_bf16 = [&](const Expr& e) {
    const auto read = as_read(e);
    return read && nest.definition->readable(read->name) < 0 &&
           nest.stage(read->name).storage() == bf16;
  };
  if (product == nullptr || !is_bf16(product->args[0]) || !is_bf16(product->args[1]) ||
      !ir::is_const_zero(product->args[2]))
    fail("{} must sum the product() of two stages that are kept in bf16", stage.name);

  const size_t count = stage.levels.size();
  const int rows = nest.target.matrix_rows();
  bool fits = count >= 3 && stage.levels[count - 3].name == stage.tensorized;
  for (size_t d = count - 3; fits && d < count; ++d) {
    const Level& level = stage.levels[d];
    const int axis = index_of(stage.axes, level.name);
    fits =
        level.kind == Level::Kind::serial && nest.producers_at({stage.name, level.name}).empty() &&
        (d + 1 == count ? level.reduces
                        : axis >= 0 && stage.axes[axis].whole &&
                              as_constant(level.extent) == (d + 3 == count ? rows : kMatrixTile));
  }
  if (!fits || !stage.prefetches.empty() || nest.group(stage).size() > 1) {
    fail(
        "{} must end in three plain loops with nothing else in them: blocks of {} rows and {} "
        "columns, and a reduction",
        stage.name, rows, kMatrixTile);
  }
}

Stmt call_matrix_unit(const Stmt& s, const TileLoops& loops, const std::string& function) {
  CallMatrixUnit pass(loops, function);
  Stmt result = pass.mutate(s);
  if (pass.calls == 0) fail("its loops were not found");
  return result;
}

}  // namespace halyard::internal
