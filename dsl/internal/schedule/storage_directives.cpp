// The directives that change how a stage is stored.
#include <span>
#include <utility>

#include "base/text.h"
#include "dsl/internal/ir/factors.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

using Bindings = std::map<std::string, Expr>;

void check_blockable(const Nest& nest, const Stage& stage) {
  if (stage.kind == Stage::Kind::halide)
    fail("{} is plain Halide, and has its own schedule", stage.name);
  if (nest.group(stage).size() > 1) fail("{} shares its loops, by compute_with", stage.name);
  if (stage.is_scan() && !stage.transforms.empty())
    fail("{} is a scan, so its axes can only change places: use block_reduction", stage.name);
  if (stage.storage.slides) fail("{} slides, by reuse_at", stage.name);

  if (!stage.levels.empty() && stage.levels.back().reduces &&
      stage.levels.back().kind == Level::Kind::vectorized)
    fail("the reduction of {} is vectorized: block it before that", stage.name);
  for (const runtime::Id t : nest.definition->interface.signature.stores) {
    if (nest.definition->aliased_input(t) >= 0)
      fail("{} may be in place, where padding would read what others store",
           nest.definition->operands[t].name);
  }
  if (nest.target.is_gpu() && !stage.transforms.empty() &&
      (stage.at || stage.kind != Stage::Kind::pure))
    fail("on a GPU, only an outermost pointwise stage is padded, so {} must not be split yet",
         stage.name);
  for (const Transform& t : stage.transforms) {
    if (!t.is_split || !as_constant(t.factor))
      fail("{}.{} is fused, or split by no constant: block it before that", stage.name, t.whole);
  }
  for (const Axis& axis : stage.axes) {
    if (!ir::is_const_zero(axis.min))
      fail("{} is read at an offset, so its blocks would not line up", stage.name);
  }
  for (const Stage& other : nest.stages) {
    if (std::ranges::count(other.inputs, stage.name) > 0)
      fail("{} is read by plain Halide", stage.name);
    for (const Prefetch& prefetch : other.prefetches) {
      if (prefetch.read.name == stage.name)
        fail("{} is prefetched: block it before that", stage.name);
    }
  }
}

// A stage's axes and reductions, in terms of its loops as they are now.
class Blocks {
 public:
  Blocks(const Nest& nest, const Stage& stage) : nest_(nest) {
    for (const Level& level : stage.levels)
      loops_.push(level.name, {0, ir::simplify(level.extent - 1)});
    for (const auto* axes : {&stage.axes, &stage.reductions}) {
      for (const Axis& axis : *axes) {
        Expr value = loop_variable(axis.name);
        // An intermediate stage computes its padding too, from its last element, so that a tile has
        // no tests in it.
        const bool padded = stage.tensor < 0 && axes == &stage.axes;
        Index tests;
        for (const Transform& t : stage.transforms) {
          if (!ir::expr_uses_var(value, t.whole)) continue;
          if (!ir::is_const_zero(ir::simplify(t.extent % t.factor)))
            tests.push_back(loop_variable(t.whole) < t.extent);
          const Bindings split = {
              {t.whole, (loop_variable(t.outer) * t.factor) + loop_variable(t.inner)}};
          value = substitute_loops(split, value);
          for (Expr& test : tests) test = substitute_loops(split, test);
        }
        exact_[axis.name] = value;
        safe_[axis.name] = tests.empty() ? value
                           : padded      ? min(likely(value), axis.extent - 1)
                                         : ir::promise_clamped(value, value, axis.extent - 1);
        for (const Expr& test : padded ? Index{} : tests)
          guard = guard.defined() ? guard && likely(test) : likely(test);
      }
    }
  }

  // An index is left as simple as it can be, unless that could take it out of what it indexes.
  Index convert(const std::string& name, Index index) const {
    const int t = index_of(nest_.definition->operands, name);
    for (size_t i = 0; i < index.size(); ++i) {
      const Expr extent =
          t >= 0 ? nest_.definition->operands[t].extents[i] : nest_.stage(name).axes[i].extent;
      const Expr exact = substitute_loops(exact_, index[i]),
                 safe = substitute_loops(safe_, index[i]);
      const Expr simple = ir::substitute_in_all_lets(ir::simplify(exact, true, loops_));
      const ir::Interval range = ir::bounds_of_expr_in_scope(simple, loops_);
      // What an algorithm promises of an index does not hold in the padding.
      const bool promised = !ir::graph_equal(exact, without_hints(exact));
      const bool inside =
          ir::graph_equal(exact, safe) ||
          (!promised && range.is_bounded() && ir::can_prove(range.min >= 0 && range.max < extent));
      index[i] = inside ? simple : safe;
    }
    return index;
  }

  Expr convert(const Expr& e) const {
    return substitute_loops(exact_, rewrite(e, [&](const Expr& node) {
                              auto read = as_read(node);
                              if (read) read->index = convert(read->name, read->index);
                              return read ? make_read(node.type(), *read) : node;
                            }));
  }

  Expr guard;  // false in the padding

 private:
  const Nest& nest_;
  ir::Scope<ir::Interval> loops_;
  Bindings exact_, safe_;
};

// Where an element of a stage will be, once its loops are its axes.
Index blocked_index(const Stage& stage, const Index& index) {
  Bindings values = stage.axes_at(index);
  for (const Transform& t : stage.transforms) {
    if (t.reduces) continue;
    values[t.outer] = values[t.whole] / t.factor;
    values[t.inner] = values[t.whole] % t.factor;
  }
  Index result;
  for (const Level& level : stage.levels) {
    if (!level.reduces || stage.is_scan()) result.push_back(values[level.name]);
  }
  return result;
}

}  // namespace

void block(Nest& nest, const std::string& name) {
  Stage& stage = nest.stage(name);
  check_blockable(nest, stage);
  for (Stage& consumer : nest.stages) {
    if (stage.tensor >= 0) break;
    consumer.replace_reads(name, [&](Halide::Type type, const Read& read) {
      return make_read(type, {name, blocked_index(stage, read.index), read.component});
    });
  }

  const Blocks blocks(nest, stage);
  if (stage.condition.defined()) stage.condition = blocks.convert(stage.condition);
  if (stage.needed.defined()) stage.needed = blocks.convert(stage.needed);
  if (stage.rough.defined()) stage.rough = blocks.convert(stage.rough);
  stage.term.clear();
  if (blocks.guard.defined())
    stage.condition = stage.condition.defined() ? blocks.guard && stage.condition : blocks.guard;
  for (auto& [read, ahead] : stage.prefetches) {
    for (Expr& e : ahead == 0 ? std::span(read.index) : std::span<Expr>()) e = blocks.convert(e);
    if (ahead != 0) read.index = blocks.convert(read.name, read.index);
  }
  const std::vector<Axis> before = std::exchange(stage.axes, {});
  stage.reductions.clear();
  for (Level& level : stage.levels) {
    const int old = index_of(before, level.name);
    const bool inner =
        old >= 0 ? before[old].whole
                 : std::ranges::count(stage.transforms, level.name, &Transform::inner) > 0;
    (level.reduces && !stage.is_scan() ? stage.reductions : stage.axes)
        .push_back({level.name, level.extent, 0, level.bound, inner});
    // The loops around a store hold whole stages, which are too long to copy for a tail.
    if (stage.tensor >= 0) level.origins.clear();
    level.origins.insert(level.name);
  }
  stage.transforms.clear();
  for (Write& write : stage.writes) {
    write.value = blocks.convert(write.value);
    for (Expr& e : write.index) e = blocks.convert(e);
    if (stage.tensor < 0) write.index = stage.axis_variables();
  }
}

void keep_narrow(Nest& nest, const std::string& name) {
  Stage& stage = intermediate(nest, name);
  if (stage.rough.defined()) {
    stage.writes[0].value =
        make_rounding({nest.definition->variant.dtype, std::exchange(stage.rough, {})});
    return;
  }
  if (stage.stored_type()) return;
  const std::optional<DType> type = narrowest_type(nest, stage);
  if (!type) fail("{} is not a plain copy of an input, so a narrower type would change it", name);
  stage.writes[0].value = make_rounding({*type, stage.value()});
}

void prepack(Nest& nest, const std::string& name) {
  if (nest.definition->interface.signature.packable == 0) fail("no input is declared constant");
  intermediate(nest, name).storage.packed = true;
}

Memory parse_memory(std::string_view word) {
  return static_cast<Memory>(parse_choice("memory", word, {"registers", "shared", "fragments"}));
}

void store_in(Nest& nest, const std::string& name, const std::string& memory) {
  intermediate(nest, name).storage.space = parse_memory(memory);
}

void swizzle(Nest& nest, const std::string& name, int bytes) {
  if (bytes != 4 && bytes != 8 && bytes != 16)
    fail("the size is {} bytes, expected 4, 8 or 16", bytes);
  intermediate(nest, name).storage.swizzle = bytes;
}

void multi_buffer(Nest& nest, const std::string& name, int count) {
  check_factor("number of buffers", count, 8);
  intermediate(nest, name).storage.buffers = count;
}

const Declare kStoreInDirective("store_in", "stage, memory", store_in, For::gpu);
const Declare kSwizzleDirective("swizzle", "stage, bytes", swizzle, For::gpu);
const Declare kMultiBufferDirective("multi_buffer", "stage, count", multi_buffer, For::gpu);
const Declare kBlockDirective("block", "stage", block);
const Declare kKeepNarrowDirective("keep_narrow", "stage", keep_narrow);
const Declare kPrepackDirective("prepack", "stage", prepack);

}  // namespace halyard::internal
