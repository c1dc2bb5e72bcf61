#include "dsl/internal/frontend/regions.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

using Region = std::vector<ir::Interval>;

// Halide takes a call with fixed arguments to be known. Only what it returns is unknown here.
ir::Interval bounds_of(const Expr& e, const ir::Scope<ir::Interval>& scope) {
  int count = 0;
  ir::Scope<ir::Interval> inner;
  inner.set_containing_scope(&scope);
  const Expr opaque = rewrite(e, [&](const Expr& node) {
    if (!as_read(node)) return node;
    const std::string name = fmt::format("read#{}", count++);
    inner.push(name, ir::Interval::everything());
    return ir::Variable::make(node.type(), name);
  });
  return ir::bounds_of_expr_in_scope(opaque, inner);
}

bool seems_to_fit(const Expr& integer, Halide::Type type, const ir::Scope<ir::Interval>& scope) {
  const Halide::Type own = integer.type();
  // A hash shares so many of its parts that it would take seconds to go through written out.
  const ir::Interval range = bounds_of(ir::common_subexpression_elimination(integer), scope);
  if (!range.has_upper_bound() || ir::can_prove(range.max > cast(own, type.max()))) return false;
  return own.is_uint() ||
         (range.has_lower_bound() && !ir::can_prove(range.min < cast(own, type.min())));
}

// Halide takes a conversion to int32 or int64 never to wrap, and so turns a range that does wrap
// into an empty one. This hides the range from it, by flipping the top bit twice in different ways.
// The bits of a float need that too, since a bf16 is loaded as an unsigned integer.
Expr allow_wrapping(const Expr& node, const ir::Scope<ir::Interval>& scope) {
  const Halide::Type type = node.type(), bits = type.with_code(Halide::Type::UInt);
  const auto* same = node.as<ir::Reinterpret>();
  const auto* converted = node.as<ir::Cast>();
  if (!type.is_int() || type.bits() < 32 || (same == nullptr && converted == nullptr)) return node;
  const Expr& source = same != nullptr ? same->value : converted->value;
  const bool is_safe = source.type().is_float()
                           ? converted != nullptr
                           : type.can_represent(source.type()) || dividend_of(node).defined() ||
                                 seems_to_fit(source, type, scope);
  if (is_safe) return node;
  const Expr top = ir::make_const(bits, uint64_t{1} << (type.bits() - 1));
  return cast(type,
              ((same != nullptr ? reinterpret(bits, source) : cast(bits, source)) ^ top) + top);
}

class Regions {
 public:
  explicit Regions(Definition& definition) : definition_(definition) {}

  // Consumers come first. Returns whether anything reads the stage.
  bool visit(Stage& stage) {
    if (stage.kind != Stage::Kind::store && !needed_.contains(stage.name)) return false;
    if (stage.kind == Stage::Kind::halide) {
      for (const std::string& input : stage.inputs) access(stage, input, whole(input));
      return true;
    }
    for (size_t i = 0; stage.kind != Stage::Kind::store && i < stage.axes.size(); ++i) {
      ir::Interval& interval = needed_[stage.name][i];
      if (stage.axes[i].name == stage.scanned) start_from_zero(stage, interval);
      stage.axes[i].min = interval.min;
      stage.axes[i].extent = ir::simplify(interval.max - interval.min + 1);
    }
    stage.reset_levels();

    ir::Scope<ir::Interval> scope;
    for (const auto* axes : {&stage.axes, &stage.reductions}) {
      for (const Axis& axis : *axes) scope.push(axis.name, {axis.min, axis.min + axis.extent - 1});
    }
    stage.rewrite_expressions([&](const Expr& e) {
      return rewrite(e, [&](const Expr& node) { return allow_wrapping(node, scope); });
    });
    for (const Read& read : stage.reads()) access(stage, read.name, bounds(read.index, scope));
    for (size_t i = 0; stage.tensor >= 0 && i < stage.writes.size(); ++i) {
      access(stage, definition_.operands[stage.tensor].name, bounds(stage.writes[i].index, scope));
    }
    return true;
  }

 private:
  static Region bounds(const Index& index, const ir::Scope<ir::Interval>& scope) {
    Region region;
    for (const Expr& e : index) region.push_back(bounds_of(e, scope));
    return region;
  }

  void start_from_zero(const Stage& scan, ir::Interval& read) {
    const Expr inside = ir::simplify(read.min >= 0 || read.max < read.min);
    if (ir::can_prove(read.min < 0))
      fail("the scan {} is read before its start: clamp the index", scan.name);
    if (!ir::is_const_one(inside))
      definition_.preconditions.push_back(
          {inside,
           fmt::format("at these sizes, the scan {} would be read before its start", scan.name)});
    read.min = 0;
  }

  Region whole(const std::string& name) const {
    Index extents;
    if (const int t = index_of(definition_.operands, name); t >= 0) {
      extents = definition_.operands[t].extents;
    } else {
      for (const Axis& axis : definition_.stages[index_of(definition_.stages, name)].axes) {
        if (!axis.extent.defined())
          fail("plain Halide reads {}, so its loop {} needs an extent", name, axis.name);
        extents.push_back(axis.extent);
      }
    }
    Region region;
    for (const Expr& extent : extents) region.emplace_back(0, max(extent - 1, 0));
    return region;
  }

  void access(const Stage& stage, const std::string& name, const Region& region) {
    const int t = index_of(definition_.operands, name);
    Region& needed = needed_[name];
    needed.resize(region.size(), ir::Interval::nothing());
    for (size_t i = 0; i < region.size(); ++i) {
      if (!region[i].is_bounded())
        fail("in {}: index {} of {} could be anything: clamp it", stage.name, i, name);
      if (t < 0) {
        needed[i].include(region[i]);
        needed[i] = {ir::simplify(needed[i].min), ir::simplify(needed[i].max)};
        continue;
      }
      const Expr inside =
          ir::simplify(region[i].min >= 0 && region[i].max < definition_.operands[t].extents[i]);
      if (ir::is_const_zero(inside))
        fail("in {}: index {} of {} goes outside it", stage.name, i, name);
      if (ir::is_const_one(inside)) continue;
      // Parameters can be large enough for an index to overflow.
      const auto wide = [](const Expr& e) {
        return in_int64(ir::substitute_in_all_lets(ir::simplify(e)));
      };
      Expr test = wide(region[i].min) >= 0 &&
                  wide(region[i].max) < wide(definition_.operands[t].extents[i]);
      for (const auto* axes : {&stage.axes, &stage.reductions}) {
        for (const Axis& axis : *axes) test = test || wide(axis.extent) <= 0;
      }
      const auto same = [&](const Precondition& p) { return ir::equal(p.condition, test); };
      if (std::ranges::any_of(definition_.preconditions, same)) continue;
      definition_.preconditions.push_back(
          {test, fmt::format("at these sizes, index {} of {} would go outside it in {}", i, name,
                             stage.name)});
    }
  }

  Definition& definition_;
  std::map<std::string, Region> needed_;
};

}  // namespace

void infer_regions(Definition& definition) {
  Regions regions(definition);
  auto& stages = definition.stages;
  for (size_t i = stages.size(); i-- > 0;) {
    if (!regions.visit(stages[i])) stages.erase(stages.begin() + static_cast<ptrdiff_t>(i));
  }
}

}  // namespace halyard::internal
