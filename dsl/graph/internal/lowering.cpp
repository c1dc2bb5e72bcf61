#include "dsl/graph/internal/lowering.h"

#include <numeric>
#include <ranges>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/placement.h"

namespace halyard::graph::internal {
namespace {

using Home = runtime::Buffer::Home;
using runtime::Operand;

bool is_dense(const Layout& layout) { return layout == Layout::dense(layout.shape()); }

class Lowerer {
 public:
  Lowerer(const Cut& cut, const std::string& vendor) : cut_(cut) {
    for (const auto& [name, value] : cut.graph.inputs()) {
      const Placed placed =
          allocate(value, Layout::dense(value.shape()), Home::input, result_.inputs.size());
      result_.inputs.push_back(to_operand(placed, 0));
    }
    for (const auto& [name, value] : cut.graph.outputs()) {
      const int buffer = add_buffer(value, Home::output, result_.outputs.size());
      result_.outputs.push_back(
          to_operand({buffer, value.dtype(), Layout::dense(value.shape())}, 0));
      outputs_.insert(&value.node());
    }
    for (; group_ < cut.groups.size(); ++group_) {
      const Cut::Group& group = cut.groups[group_];
      within(cut.title(group), [&] {
        for (const GraphCall& call : group.calls) {
          call.op.empty() ? store(call.outputs.at("y"), call.inputs.at("x"))
                          : add_call(call, backend_of(group.pattern) == vendor);
        }
      });
    }
    for (size_t i = 0; i < result_.outputs.size(); ++i)
      deliver(cut.graph.outputs()[i].value, result_.outputs[i].buffer);
    reuse_inputs();
  }

  Lowered take() { return std::move(result_); }

 private:
  // What a step still has to settle.
  struct Pending {
    std::vector<std::pair<int, int>> pairs;  // an output and an input that it may be, as operands
    std::optional<Formula> formula = {};
    Shape steps = {};
  };

  int add_buffer(const Value& value, Home home, size_t place = 0) {
    result_.buffers.push_back(
        {home, static_cast<int64_t>(place), value.count() * runtime::bytes_of(value.dtype())});
    return static_cast<int>(result_.buffers.size()) - 1;
  }

  // Gives a value's node its storage.
  Placed allocate(const Value& value, const Layout& layout, Home home = Home::workspace,
                  size_t place = 0) {
    // The node must outlive its entry.
    kept_.push_back(value);
    return stored_[&value.node()] = {add_buffer(value.whole(), home, place), value.dtype(), layout};
  }

  // A constant goes into the file as it is read, but for any repetition.
  Placed place_constant(const Value& value, bool dense) {
    const Value distinct = dense ? value : unbroadcast(value);
    auto weight = std::ranges::find(result_.weights, distinct, &Lowered::Weight::value);
    if (weight == result_.weights.end())
      weight = result_.weights.insert(weight, {distinct, add_buffer(distinct, Home::weights)});
    const Shape strides = *Layout::dense(distinct.shape()).strides();
    return {weight->buffer, value.dtype(), Layout::strided(value.shape(), strides)};
  }

  Placed place(const Value& value) {
    if (value.is_constant()) return place_constant(value, false);
    if (!stored_.contains(&value.node())) store(value.whole(), value.whole());
    const Placed& whole = stored_.at(&value.node());
    if (const auto layout = compose(whole.layout, value.layout()))
      return {whole.buffer, whole.dtype, *layout};
    const Placed copy = place_densely(value.whole());
    return {copy.buffer, copy.dtype, value.layout()};
  }

  Placed place_densely(const Value& value) {
    if (value.is_constant()) return place_constant(value, true);
    if (Placed placed = place(value); is_dense(placed.layout)) return placed;
    auto known = std::ranges::find(copies_, value, [](const auto& copy) { return copy.first; });
    if (known != copies_.end()) return known->second;
    const Value copy = copy_of(value);
    const Placed placed = allocate(copy, Layout::dense(value.shape()));
    store(copy, value);
    return copies_.emplace_back(value, placed).second;
  }

  void store(const Value& part, const Value& value) {
    const Formula formula(value, [&](const Node& node) { return stored_.contains(&node); });
    std::vector<Placed> placed;
    for (const Value& read : formula.reads())
      placed.push_back(place(read.broadcast(value.shape())));
    if (!stored_.contains(&part.node())) allocate(part, choose_layout(part, placed));
    const Placed& whole = stored_.at(&part.node());
    const auto layout = compose(whole.layout, part.layout());
    if (!layout) fail("a part that it stores has no strides");
    placed.push_back({whole.buffer, whole.dtype, *layout});

    const auto line_up = [&] {
      std::vector<Layout> layouts;
      for (const Placed& p : placed) layouts.push_back(p.layout);
      return as_rows(layouts);
    };
    for (size_t t = 0; t < formula.reads().size() && !line_up(); ++t) {
      if (!placed[t].layout.strides())
        placed[t] = place_densely(formula.reads()[t].broadcast(value.shape()));
    }
    const auto rows = line_up();
    if (!rows) fail("a part that it stores has no strides");
    add_formula(formula, placed, *rows);
  }

  // Channels that are last stay last, from one convolution to the next.
  Layout choose_layout(const Value& part, const std::vector<Placed>& reads) const {
    const Shape& shape = part.node().shape;
    const auto is_full = [](const Placed& p) {
      return std::ranges::count(p.layout.flattened(), 0, &Layout::Mode::stride) == 0;
    };
    const auto model = std::ranges::find_if(reads, [&](const Placed& p) {
      return is_full(p) && result_.buffers[p.buffer].home != Home::weights;
    });
    if (model == reads.end() || outputs_.contains(&part.node()) || part.node().kind == "Identity")
      return Layout::dense(shape);
    return dense_like(shape, model->layout);
  }

  void add_formula(const Formula& formula, std::vector<Placed> placed,
                   const std::vector<Layout>& rows) {
    Lowered::Step step{group_, "", {}, {}, {{"n", std::to_string(rows[0].shape().back())}}};
    Pending pending{{}, formula};
    const int y = static_cast<int>(placed.size()) - 1;
    for (int t = 0; t <= y; ++t) {
      placed[t].layout = rows[t];
      pending.steps.push_back(rows[t].shape().back() == 1 ? 1 : rows[t].strides()->back());
      if (pending.steps.back() == 0) placed[t].layout.axes.pop_back();
      step.operands.push_back(to_operand(placed[t], t));
      if (t < y && !is_integer(placed[t].dtype)) pending.pairs.emplace_back(y, t);
    }
    result_.steps.push_back(std::move(step));
    pending_.push_back(std::move(pending));
  }

  void add_call(const GraphCall& call, bool offloaded) {
    const Interface& op = interface_of(call.op);
    Lowered::Step step{group_, call.op, find_operator(call.op), {}, call.params, offloaded};
    Pending pending;
    for (const auto& [name, value] : call.inputs) {
      const int t = index_of(op.tensors, name);
      Placed placed = place(value);
      if (!suits(placed, op.signature.tensors[t], offloaded)) placed = place_densely(value);
      step.operands.push_back(to_operand(placed, t));
    }
    for (const auto& [name, value] : call.outputs) {
      const int t = index_of(op.tensors, name);
      const int buffer = allocate(value, *value.layout().inverse()).buffer;
      const auto like =
          std::ranges::find(step.operands, op.signature.tensors[t].like, &Operand::tensor);
      if (like != step.operands.end() && !offloaded)
        pending.pairs.emplace_back(step.operands.size(), like - step.operands.begin());
      step.operands.push_back(to_operand({buffer, value.dtype(), Layout::dense(value.shape())}, t));
    }
    result_.steps.push_back(std::move(step));
    pending_.push_back(std::move(pending));
  }

  // A vendor may assume that a tensor is dense, unless it is a slice, and then that its rows are
  // aligned.
  bool suits(const Placed& placed, const runtime::TensorSpec& spec, bool offloaded) const {
    const Layout& layout = placed.layout;
    if (!layout.strides()) return false;
    const bool has_rows =
        layout.axes.empty() || layout.axes.back().empty() || layout.strides()->back() == 1;
    if (!offloaded) return has_rows || spec.innermost == runtime::Innermost::any;
    if (count_of(layout.shape()) * runtime::bytes_of(placed.dtype) >=
        result_.buffers[placed.buffer].bytes)
      return is_dense(layout);
    const auto is_aligned = [&](int64_t n) {
      return n * runtime::bytes_of(placed.dtype) % runtime::kGpuAlignment == 0;
    };
    const auto is_apart = [&](const Layout::Mode& m) {
      return m.stride == 1 || (m.stride > 0 && is_aligned(m.stride));
    };
    return has_rows && is_aligned(layout.offset) &&
           std::ranges::all_of(layout.flattened(), is_apart);
  }

  void rename(int from, int to) {
    for (Lowered::Step& step : result_.steps) {
      for (Operand& operand : step.operands)
        operand.buffer = operand.buffer == from ? to : operand.buffer;
    }
    for (Placed& placed : stored_ | std::views::values)
      placed.buffer = placed.buffer == from ? to : placed.buffer;
    for (Placed& placed : copies_ | std::views::values)
      placed.buffer = placed.buffer == from ? to : placed.buffer;
    result_.buffers[from].bytes = 0;
  }

  // A buffer that holds just what the caller wants becomes the caller's.
  void deliver(const Value& value, int output) {
    if (value.count() == 0) return;
    if (!value.is_constant()) {
      const Placed placed = place(value);
      const runtime::Buffer& buffer = result_.buffers[placed.buffer];
      if (buffer.home == Home::workspace && buffer.bytes == result_.buffers[output].bytes &&
          is_dense(placed.layout))
        return rename(placed.buffer, output);
    }
    if (value.dtype() == DType::i32) fail("an output cannot be of i32");
    const Value copy = kept_.emplace_back(copy_of(value));
    stored_[&copy.node()] = {output, value.dtype(), Layout::dense(value.shape())};
    store(copy, value);
  }

  // An output takes the place of an input that nothing reads afterwards.
  void reuse_inputs() {
    std::vector<size_t> first(result_.buffers.size(), SIZE_MAX), last(result_.buffers.size());
    for (size_t s = 0; s < result_.steps.size(); ++s) {
      for (const Operand& o : result_.steps[s].operands)
        first[o.buffer] = std::min(first[o.buffer], s), last[o.buffer] = s;
    }
    for (size_t s = 0; s < result_.steps.size(); ++s) {
      Lowered::Step& step = result_.steps[s];
      int in_place = -1;
      for (const auto& [output, input] : pending_[s].pairs) {
        const Operand y = step.operands[output], x = step.operands[input];
        if (first[y.buffer] != s || last[x.buffer] != s || !can_replace(y, x, step)) continue;
        first[y.buffer] = first[x.buffer];
        rename(x.buffer, y.buffer);
        in_place = input;
      }
      if (const Pending& pending = pending_[s]; pending.formula) {
        step.op = pending.formula->identity(pending.steps, in_place);
        step.entry = pending.formula->entry(pending.steps, in_place);
      }
    }
  }

  bool can_replace(const Operand& y, const Operand& x, const Lowered::Step& step) const {
    const runtime::Buffer& old = result_.buffers[x.buffer];
    return old.home == Home::workspace && old.bytes == result_.buffers[y.buffer].bytes &&
           std::ranges::count(step.operands, x.buffer, &Operand::buffer) == 1 &&
           std::ranges::count(step.operands, y.buffer, &Operand::buffer) == 1 &&
           std::tie(x.element, x.offset, x.rank, x.shape, x.strides) ==
               std::tie(y.element, y.offset, y.rank, y.shape, y.strides);
  }

  const Cut& cut_;
  Lowered result_;
  size_t group_ = 0;
  Nodes outputs_;
  std::vector<Value> kept_;
  std::map<const Node*, Placed> stored_;
  std::vector<std::pair<Value, Placed>> copies_;
  std::vector<Pending> pending_;  // parallel to the steps
};

}  // namespace

Lowered lower(const Cut& cut, const std::string& vendor) { return Lowerer(cut, vendor).take(); }

}  // namespace halyard::graph::internal
