#include "dsl/graph/internal/lowering.h"

#include <numeric>
#include <ranges>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/elements.h"
#include "dsl/graph/internal/in_place.h"
#include "dsl/graph/internal/scope.h"

namespace halyard::graph::internal {
namespace {

using Home = Lowered::Home;
using StepKind = runtime::Step::Kind;

bool is_dense(const Layout& layout) { return layout == Layout::dense(layout.dims()); }

Layout without_first_axis(Layout layout) {
  layout.axes.erase(layout.axes.begin());
  return layout;
}

// One element along the first axis, which must be one mode.
Placed element_at(Placed placed, const Dim& index) {
  if (!placed.layout.axes[0].empty())
    placed.layout.offset += index * placed.layout.axes[0][0].stride;
  placed.layout = without_first_axis(placed.layout);
  return placed;
}

class Lowerer {
 public:
  Lowerer(const Cut& cut, std::string vendor, const std::vector<Cache>& caches)
      : cut_(cut), vendor_(std::move(vendor)) {
    add_ports(caches);
    size_t reads = 0;
    for (; group_ <= cut.groups.size(); ++group_) {
      for (; reads < cut.reads_after.size() && cut.reads_after[reads] == group_; ++reads)
        add_step(
            {group_, StepKind::read, {}, {{0, place(cut.graph.scope().readings[reads].element)}}});
      if (group_ == cut.groups.size()) break;
      within(cut.title(cut.groups[group_]), [&] { add_group(cut.groups[group_]); });
    }
    for (size_t i = cut.graph.inputs().size(); const auto& output : cut.graph.outputs())
      deliver(output.value, result_.ports[i++].placed);

    const std::vector<int> replaced = reuse_inputs(result_, merged_, pairs_);
    std::map<std::string, std::shared_ptr<const Kernel>> kernels;
    for (auto& [s, pending] : formulas_) {
      auto& [formula, form] = pending;
      form.in_place = replaced[s];
      const std::string identity = formula.identity(form);
      if (!kernels.contains(identity))
        kernels[identity] = std::make_shared<Kernel>(identity, formula.entry(form));
      result_.steps[s].kernel = kernels[identity];
    }
  }

  Lowered take() { return std::move(result_); }

 private:
  void add_ports(const std::vector<Cache>& caches) {
    const Graph& graph = cut_.graph;
    const auto add = [&](const Value& value, Home home, int place) {
      const auto cache =
          std::ranges::find(caches, place, home == Home::input ? &Cache::past : &Cache::present);
      Lowered::Port port{
          {add_buffer(value, home, place), value.dtype(), Layout::dense(value.dims())}};
      if (cache != caches.end() && cache->axis < value.rank()) {
        Dims room = value.dims();
        room[cache->axis] = port.capacity = graph.scope().symbols->add_symbol(
            {.op = SizeOp::symbol, .name = "capacity", .range = {0, kHugeSize}});
        port.placed.layout = Layout::strided(value.dims(), *Layout::dense(room).strides());
        port.cache_axis = cache->axis;
      }
      return result_.ports.emplace_back(port).placed;
    };
    for (int i = 0; const auto& [name, value] : graph.inputs())
      stored_[&value.node()] = add(value, Home::input, i++);
    const std::vector<Cache> own = find_caches(graph);
    for (int i = 0; const auto& [name, value] : graph.outputs()) {
      const Placed placed = add(value, Home::output, i);
      outputs_.insert(&value.node());
      const auto cache = std::ranges::find(caches, i++, &Cache::present);
      if (cache == caches.end() || std::ranges::count(own, *cache) == 0) continue;
      targets_.emplace(&value.node(), placed);
      result_.ports.back().past = cache->past;
    }
  }

  void add_group(const Cut::Group& group) {
    if (group.body) return add_loop(group);
    for (const GraphCall& call : group.calls) {
      call.kernel ? add_call(call, backend_of(group.pattern) == vendor_)
                  : store(call.outputs.at("y"), call.inputs.at("x"));
    }
  }

  void add_loop(const Cut::Group& group) {
    const Value& result = group.calls[0].outputs.at("y");
    const std::vector<Value>& inputs = result.node().inputs;
    const Graph& body = group.body->graph;
    const Dim steps = result.dim(0) - 1,
              t = body.scope().symbols->add_symbol({.op = SizeOp::symbol,
                                                    .name = "step",
                                                    .range = {0, runtime::kMaxExtent},
                                                    .typical = 0});
    const Placed all = allocate(result, Layout::dense(result.dims()));
    for (int i = 0; const auto& [name, value] : body.inputs()) {
      const bool is_state = i < std::ssize(body.outputs());
      if (is_state) copy_to(element_at(element_at(all, 0), i), inputs[i]);
      const Placed sequence = is_state ? all : place(inputs[i]);
      stored_[&value.node()] =
          is_state
              ? element_at(element_at(all, t), i)
              : element_at(
                    sequence.layout.axes[0].size() <= 1 ? sequence : place_densely(inputs[i]), t);
      ++i;
    }
    const int first = static_cast<int>(result_.steps.size());
    const auto next = [&](int i) { return element_at(element_at(all, t + 1), i); };
    for (int i = 0; const auto& [name, value] : body.outputs()) {
      if (value.is_whole()) targets_.emplace(&value.node(), next(i));
      ++i;
    }
    for (const Cut::Group& inner : group.body->groups) add_group(inner);
    for (int i = 0; const auto& [name, value] : body.outputs()) {
      if (place(value) != next(i)) copy_to(next(i), value);
      ++i;
    }
    add_step(
        {.group = group_, .kind = StepKind::repeat, .first = first, .counter = t, .count = steps});
  }

  int add_buffer(const Value& value, Home home, int place = 0) {
    result_.buffers.push_back({home, place, elements_in(value) * runtime::bytes_of(value.dtype())});
    return merged_.emplace_back(static_cast<int>(merged_.size()));
  }

  void add_step(Lowered::Step step, std::vector<InPlacePair> pairs = {}) {
    result_.steps.push_back(std::move(step));
    pairs_.push_back(std::move(pairs));
  }

  // Gives a value's node its storage.
  Placed allocate(const Value& value, const Layout& layout) {
    // The node must outlive its entry.
    kept_.push_back(value);
    return stored_[&value.node()] = {add_buffer(value.whole(), Home::workspace), value.dtype(),
                                     layout};
  }

  // A constant goes into the file as it is read, but for any repetition.
  Placed place_constant(const Value& value, bool dense) {
    const Value distinct = dense ? value : unbroadcast(value);
    std::vector<int>& known = weights_[&distinct.node()];
    auto buffer = std::ranges::find(
        known, distinct, [&](int b) { return result_.weights[result_.buffers[b].place]; });
    if (buffer == known.end()) {
      buffer = known.insert(
          buffer, add_buffer(distinct, Home::weights, static_cast<int>(result_.weights.size())));
      result_.weights.push_back(distinct);
    }
    return {*buffer, value.dtype(),
            Layout::strided(value.dims(), *Layout::dense(distinct.dims()).strides())};
  }

  Placed place(const Value& value) {
    const Node& node = value.node();
    if (value.is_constant()) return place_constant(value, false);
    if (node.kind == kConstant)
      return {place_constant(value.whole(), true).buffer, node.dtype, value.layout()};
    if (node.kind == kSizes && !stored_.contains(&node)) {
      const Value list = value.whole().reshaped({std::ssize(node.sizes)});
      allocate(value, Layout::dense(node.shape));
      for (int64_t i = 0; i < list.count(); ++i) store(list.sliced(0, i, 1), list.sliced(0, i, 1));
    }
    if (!stored_.contains(&node)) store(value.whole(), value.whole());
    const Placed& whole = stored_.at(&node);
    if (const auto layout = compose(whole.layout, value.layout()))
      return {whole.buffer, whole.dtype, *layout};
    const Placed copy = place_densely(value.whole());
    return {copy.buffer, copy.dtype, value.layout()};
  }

  Placed place_densely(const Value& value) {
    if (value.is_constant() && value.layout().is_fixed()) return place_constant(value, true);
    if (Placed placed = place(value); is_dense(placed.layout)) return placed;
    std::vector<std::pair<Value, Placed>>& copies = copies_[&value.node()];
    const auto known =
        std::ranges::find(copies, value, [](const auto& copy) { return copy.first; });
    if (known != copies.end()) return known->second;
    const Placed placed{add_buffer(value, Home::workspace), value.dtype(),
                        Layout::dense(value.dims())};
    copy_to(placed, value);
    return copies_[&value.node()].emplace_back(value, placed).second;
  }

  // Densely, but with one element along each axis on which it only repeats itself.
  Placed place_compactly(const Value& value) {
    const Value distinct = unbroadcast(value);
    Placed placed = place_densely(distinct);
    placed.layout = Layout::strided(value.dims(), *placed.layout.strides(), placed.layout.offset);
    return placed;
  }

  void copy_to(const Placed& to, const Value& value) {
    const Value copy = kept_.emplace_back(copy_of(value));
    stored_[&copy.node()] = to;
    store(copy, value);
  }

  void store(const Value& part, const Value& value) {
    if (elements_in(part) == 0) return;
    const Formula formula(value, [&](const Node& node) { return stored_.contains(&node); });
    const std::vector<Formula::Read>& reads = formula.reads();
    std::vector<Placed> placed;
    for (const auto& [read, use] : reads) {
      placed.push_back(place(read));
      if (use == Formula::Use::table && placed.back().layout.axes[0].size() > 1)
        placed.back() = place_compactly(read);
    }
    const Node& node = part.node();
    if (targets_.contains(&node)) stored_.emplace(&node, targets_.at(&node));
    if (!stored_.contains(&node)) allocate(part, choose_layout(part, placed));
    const Placed& whole = stored_.at(&node);
    std::optional<Layout> layout = compose(whole.layout, part.layout());
    if (!layout) fail("a part that it stores has no strides");
    if (formula.reduces()) layout->axes.back() = {{formula.shape().back(), 0}};
    placed.push_back({whole.buffer, whole.dtype, layout->simplified()});

    const auto is_table = [&](size_t t) {
      return t < reads.size() && reads[t].use == Formula::Use::table;
    };
    const auto line_up = [&] {
      std::vector<Layout> layouts;
      for (const Placed& p : placed)
        layouts.push_back(is_table(layouts.size()) ? without_first_axis(p.layout) : p.layout);
      const auto rows = as_rows(layouts, formula.folds());
      const bool has_table =
          std::ranges::count(reads, Formula::Use::table, &Formula::Read::use) > 0;
      return rows && rows->front().axes.size() + (has_table ? 1 : 0) <= runtime::kMaxRank
                 ? rows
                 : std::nullopt;
    };
    for (size_t t = 0; t < reads.size() && !line_up(); ++t) {
      if (!placed[t].layout.strides()) placed[t] = place_compactly(reads[t].value);
    }
    const auto rows = line_up();
    if (!rows) fail("its strides need more than {} axes", runtime::kMaxRank);
    add_formula(formula, placed, *rows);
  }

  // Channels that are last stay last, from one convolution to the next.
  Layout choose_layout(const Value& part, const std::vector<Placed>& reads) const {
    const Dims& shape = part.node().shape;
    const auto model = std::ranges::find_if(reads, [&](const Placed& p) {
      return p.layout.dims() == part.dims() && result_.buffers[p.buffer].home != Home::weights &&
             std::ranges::count(p.layout.flattened(), Dim(0), &Layout::Mode::stride) == 0;
    });
    if (model == reads.end() || outputs_.contains(&part.node()) || part.node().kind == "Identity" ||
        part.node().kind == "Scatter" || part.rank() != std::ssize(shape))
      return Layout::dense(shape);
    return dense_like(shape, model->layout);
  }

  void add_formula(const Formula& formula, std::vector<Placed> placed,
                   const std::vector<Layout>& rows) {
    const Dim n = rows[0].dims().back();
    Lowered::Step step{.group = group_, .sized = {{"n", size_value(n)}}};
    for (const Value& size : formula.sizes())
      step.sized.emplace(fmt::format("s{}", step.sized.size() - 1), size);
    Formula::Form form;
    std::vector<InPlacePair> pairs;
    const int y = static_cast<int>(placed.size()) - 1;
    for (int t = 0; t <= y; ++t) {
      const bool is_table = t < y && formula.reads()[t].use == Formula::Use::table;
      const Dim stride = t == y && formula.reduces() ? 0 : n == 1 ? 1 : rows[t].strides()->back();
      form.steps.push_back(stride == 0 ? 0 : stride == 1 ? 1 : 2);
      Layout layout = rows[t];
      if (is_table) layout.axes.insert(layout.axes.end() - 1, placed[t].layout.axes[0]);
      if (stride == 0) layout.axes.pop_back();
      step.operands.push_back({t, {placed[t].buffer, kernel_type(placed[t].dtype), layout}});
      if (t < y && !is_integer(placed[t].dtype) && !is_table && !formula.folds())
        pairs.emplace_back(y, t);
    }
    const Lowered::Buffer &from = result_.buffers[placed[0].buffer],
                          &to = result_.buffers[placed[y].buffer];
    if (formula.is_copy() && from.home == Home::input && to.home == Home::output &&
        result_.ports[placed[y].buffer].past == from.place)
      step.kind = StepKind::copy_past;
    formulas_.emplace(result_.steps.size(), std::pair(formula, form));
    add_step(std::move(step), std::move(pairs));
  }

  void add_call(const GraphCall& call, bool offloaded) {
    const Interface& op = call.kernel->interface;
    Lowered::Step step{group_,      offloaded ? StepKind::offloaded : StepKind::call,
                       call.kernel, {},
                       call.params, call.sized};
    std::vector<InPlacePair> pairs;
    const auto add = [&](int t, Placed placed) {
      placed.dtype = kernel_type(placed.dtype);
      step.operands.push_back({t, placed});
    };
    for (const auto& [name, value] : call.inputs) {
      const int t = index_of(op.tensors, name);
      Placed placed = place(value);
      if (!suits(placed, op.signature.tensors[t], offloaded)) placed = place_compactly(value);
      if (!suits(placed, op.signature.tensors[t], offloaded)) placed = place_densely(value);
      add(t, placed);
    }
    for (const auto& [name, value] : call.outputs) {
      const int t = index_of(op.tensors, name);
      // A scatter stores to a node that has been filled.
      const Placed placed = stored_.contains(&value.node())
                                ? place(value)
                                : Placed{allocate(value, *value.layout().inverse()).buffer,
                                         value.dtype(), Layout::dense(value.dims())};
      const auto like =
          std::ranges::find(step.operands, op.signature.tensors[t].like, &Lowered::Operand::tensor);
      if (like != step.operands.end() && !offloaded)
        pairs.emplace_back(step.operands.size(), like - step.operands.begin());
      add(t, placed);
    }
    add_step(std::move(step), std::move(pairs));
  }

  // A vendor may assume that a tensor is dense, unless it is a slice, and then that its rows are
  // aligned.
  bool suits(const Placed& placed, const runtime::TensorSpec& spec, bool offloaded) const {
    const Layout& layout = placed.layout;
    if (!layout.strides()) return false;
    const bool has_rows =
        layout.axes.empty() || layout.axes.back().empty() || layout.strides()->back() == 1;
    if (!offloaded)
      return has_rows || spec.innermost == runtime::Innermost::any || spec.axes.count == 0;
    const int size = runtime::bytes_of(placed.dtype);
    if (proves_at_most(result_.buffers[placed.buffer].bytes, product_of(layout.dims()) * size))
      return is_dense(layout);
    const auto is_aligned = [&](const Dim& n) {
      return exact_quotient(n * size, runtime::kGpuAlignment).has_value();
    };
    const auto is_apart = [&](const Layout::Mode& m) {
      return m.stride == 1 || (m.stride.lowest() > 0 && is_aligned(m.stride));
    };
    return has_rows && is_aligned(layout.offset) &&
           std::ranges::all_of(layout.flattened(), is_apart);
  }

  // A buffer that holds just what the caller wants becomes the caller's.
  void deliver(const Value& value, const Placed& output) {
    if (elements_in(value) == 0) return;
    if (stored_.contains(&value.node())) {
      const Placed placed = place(value);
      const Lowered::Buffer& buffer = result_.buffers[placed.buffer];
      if (placed == output) return;
      if (buffer.home == Home::workspace && merged_[placed.buffer] == placed.buffer &&
          is_dense(output.layout) && buffer.bytes == result_.buffers[output.buffer].bytes &&
          is_dense(placed.layout) && std::ranges::all_of(value.dims(), [&](const Dim& d) {
            return stage_of(d) <= stage_of(buffer.bytes);
          }))
        return void(merged_[placed.buffer] = output.buffer);
    }
    copy_to(output, value);
  }

  const Cut& cut_;
  std::string vendor_;
  Lowered result_;
  size_t group_ = 0;
  Nodes outputs_;
  std::vector<Value> kept_;
  // Where nodes are, and where some should go.
  std::map<const Node*, Placed> stored_, targets_;
  std::map<const Node*, std::vector<std::pair<Value, Placed>>> copies_;
  std::map<const Node*, std::vector<int>> weights_;
  std::vector<int> merged_;
  std::vector<std::vector<InPlacePair>> pairs_;                   // parallel to the steps
  std::map<size_t, std::pair<Formula, Formula::Form>> formulas_;  // by step
};

}  // namespace

std::vector<Cache> find_caches(const Graph& graph) {
  std::vector<Cache> caches;
  Nodes taken;
  for (int present = 0; const auto& [name, value] : graph.outputs()) {
    const Node& node = value.node();
    if (node.kind == "Concat" && value.is_whole()) {
      const auto past = std::ranges::find(graph.inputs(), node.inputs[0], &Graph::Port::value);
      const int axis = static_cast<int>(node.integers("axis")[0]);
      if (past != graph.inputs().end() && !past->value.dim(axis).known() &&
          taken.insert(&past->value.node()).second)
        caches.push_back({static_cast<int>(past - graph.inputs().begin()), present, axis});
    }
    ++present;
  }
  return caches;
}

Lowered lower(const Cut& cut, const std::string& vendor, const std::vector<Cache>& caches) {
  return Lowerer(cut, vendor, caches).take();
}

}  // namespace halyard::graph::internal
