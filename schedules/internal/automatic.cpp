// The automatic schedule. Attention and products get their recipes. Each other stage is inlined, or
// computed inside the loops of its reader as far in as that repeats no work, or else gets loops of
// its own.
#include "schedules/automatic.h"

#include <ranges>

#include "base/text.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/schedule/directives.h"
#include "schedules/attention.h"
#include "schedules/gpu_recipes.h"
#include "schedules/internal/automatic.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"

namespace halyard::internal {
namespace {

// Each does less than the one before. An operator that may be in place, or one with too much for a
// GPU's thread block, needs a later one.
struct Ambition {
  bool recipes, inlines, places;
};
constexpr std::array<Ambition, 5> kAmbitions = {{{true, true, true},
                                                 {false, true, true},
                                                 {false, false, true},
                                                 {false, true, false},
                                                 {false, false, false}}};

bool has_attention(const std::vector<Stage>& stages) {
  return std::ranges::all_of(
             std::array{"first", "last", "queries", "keys", "values", "scores", "logits", "state"},
             [&](const char* name) { return index_of(stages, name) >= 0; }) &&
         !stages[index_of(stages, "state")].term.empty();
}

// Whether every loop of its one reader indexes a stage, so that inlining it repeats no work.
bool is_read_once(const Nest& nest, const Stage& stage) {
  const std::vector<const Stage*> readers = nest.consumers(stage);
  if (readers.size() != 1) return false;
  // A window reads each element several times, though each of its loops is an index.
  for (const Read& read : readers[0]->reads()) {
    const auto is_window = [](const Expr& index) { return loops_in(index).size() > 1; };
    if (read.name == stage.name && !as_read(stage.value()) &&
        std::ranges::any_of(read.index, is_window))
      return false;
  }
  const Sharing sharing(nest, *readers[0]);
  return std::ranges::all_of(readers[0]->levels, [&](const Level& level) {
    return sharing.along(stage.name, level) == Sharing::Elements::distinct;
  });
}

// Such as exp, or a division.
bool has_slow_operation(const Expr& value) {
  return has_node(value, [](const Expr& e) {
    return e.type().is_float() && !as_read(e) && !as_rounding(e) &&
           (e.as<ir::Call>() != nullptr || e.as<ir::Div>() != nullptr);
  });
}

class Automatic {
 public:
  Automatic(Schedule& s, const Ambition& ambition) : s_(s), ambition_(ambition) {
    if (ambition.recipes && gpu_) gpu_prepack_constants(s_);
    if (ambition.recipes && has_attention(nest().stages)) {
      const std::string output = nest().consumers(nest().stage("state"))[0]->name;
      gpu_ ? schedule_attention_gpu(s, output) : schedule_attention(s, output);
    }
    if (!gpu_) choices_ = Choices(s_);
    if (ambition.inlines)
      each_stage([&](const Stage& stage) {
        if (should_inline(stage)) s_.compute_inline(stage.name);
      });
    if (ambition.recipes)
      each_stage([&](const Stage& stage) {
        if (as_product(nest(), stage)) schedule_product(stage);
      });
    const auto is_packed_stage = [](const Stage& stage) { return stage.storage.packed; };
    if (ambition.recipes && !gpu_ &&
        (is_packed(s_) || std::ranges::any_of(nest().stages, is_packed_stage)))
      prepack_constants(s_);
    if (ambition.recipes && !gpu_) each_stage([&](const Stage& stage) { share_with_sums(stage); });
    each_stage([&](const Stage& stage) {
      if (!gpu_) follow_reader(stage);
      if (!gpu_ && ambition.recipes && schedule_scan_cpu(s_, stage.name)) return;
      Top top = top_of(nest().stage(stage.name));
      // Of outputs that share a loop, the one with the most producers leads.
      for (const Stage& output : nest().stages) {
        if (output.tensor < 0 || !is_unscheduled(nest(), output)) continue;
        Top other = top_of(output);
        if (std::ranges::count(other.siblings, stage.name) > 0 &&
            other.inside.size() > top.inside.size())
          top = std::move(other);
      }
      gpu_ ? schedule_top_gpu(s_, top) : schedule_top_cpu(s_, top, choices_);
    });
  }

 private:
  const Nest& nest() const { return nest_of(s_); }

  // Consumers first, for those that nothing has scheduled yet.
  void each_stage(const std::function<void(const Stage&)>& f) {
    const std::vector<std::string> names = names_of(nest().stages);
    for (const std::string& name : std::views::reverse(names)) {
      const int index = index_of(nest().stages, name);
      if (index < 0 || !is_unscheduled(nest(), nest().stages[index])) continue;
      const Stage copy = nest().stages[index];
      f(copy);
    }
  }

  bool should_inline(const Stage& stage) const {
    if (stage.kind != Stage::Kind::pure) return false;
    for (const Stage* reader : nest().consumers(stage)) {
      if (!is_unscheduled(nest(), *reader)) return false;
      // The recipe decides on a product's operands.
      if (ambition_.recipes && as_product(nest(), *reader)) return false;
    }
    if (const auto place = choices_.place_of(stage.name); place != Choices::Place::as_usual)
      return place == Choices::Place::inlined;
    if (is_read_once(nest(), stage) || is_cheap_between_outputs(stage)) return true;
    // A GPU computes a value again more cheaply than it stores it, unless that takes f64 or serves
    // a whole row.
    const auto is_f64 = [&](const Expr& e) {
      return e.type().is_float() && e.type().bits() > nest().definition->real.bits() &&
             !loops_in(e).empty();
    };
    const bool of_row =
        ambition_.places && std::ranges::any_of(nest().stages, [&](const Stage& other) {
          return reduces_row(other) && other.axes.size() == stage.axes.size() &&
                 (nest().depends_on(stage, other) || nest().depends_on(other, stage));
        });
    return gpu_ && !of_row && !has_node(stage.value(), is_f64);
  }

  // Outputs of more than two axes can share their loops only if they share no stage.
  bool is_cheap_between_outputs(const Stage& stage) const {
    const auto reads_it = [&](const Stage& other) {
      return other.tensor >= 0 && other.axes.size() > 2 &&
             nest().depends_on(other, nest().stage(stage.name));
    };
    int operations = 0;
    for_each_node(stage.value(), [&](const Expr& e) {
      operations += e.type().is_float() && !as_read(e) && !ir::is_const(e) ? 1 : 0;
    });
    return !gpu_ && ambition_.recipes && operations <= 4 && !has_slow_operation(stage.value()) &&
           std::ranges::count_if(nest().stages, reads_it) > 1;
  }

  void schedule_product(const Stage& sum) {
    const ProductShape shape = as_product(nest(), sum).value_or(ProductShape{});
    const std::string reader = nest().consumers(sum)[0]->name;
    gpu_ ? schedule_matmul_gpu(s_, reader, sum.name) : schedule_matmul(s_, reader, sum.name);
    // A window of an image is read where it lies.
    const int left = index_of(nest().stages, shape.left.name);
    if (gpu_ || left < 0 || nest().stages[left].kind != Stage::Kind::pure ||
        !is_unscheduled(nest(), nest().stages[left]))
      return;
    const auto copied = as_read(nest().stages[left].value());
    if (copied && nest().definition->readable(copied->name) < 0) s_.compute_inline(shape.left.name);
  }

  // A backward pass has sums over the very rows that an output goes through.
  void share_with_sums(const Stage& output) {
    if (output.tensor < 0 || output.axes.size() != 2) return;
    const Rows rows = rows_of(s_, output.name);
    if (rows.rank != 1 || !rows.outside.empty()) return;
    const auto is_same = [](const Axis& a, const Axis& b) {
      return a.name == b.name && same_value(a.extent, b.extent);
    };
    const auto is_inside = [&](const Name& producer) {
      return std::ranges::count(rows.inside, producer.text(), &Name::text) > 0;
    };
    std::vector<Name> sums;
    for (const Stage& sum : nest().stages) {
      if (sum.axes.size() == 1 && sum.reductions.size() == 1 && !sum.is_ordered() &&
          is_unscheduled(nest(), sum) && is_same(sum.reductions[0], output.axes[0]) &&
          is_same(sum.axes[0], output.axes[1]) && !is_inside(sum.name) &&
          std::ranges::all_of(s_.get_loops().producers(sum.name), is_inside))
        sums.emplace_back(sum.name);
    }
    const std::vector<std::string> inputs = inputs_by_rows(nest(), top_of(output), output);
    if (sums.empty() || inputs.empty()) return;
    // An output that may be in place cannot always share its loops.
    Log& log = Log::of(s_);
    const Log before = log;
    try {
      schedule_rows_and_sums(s_, output.name, inputs[0], sums);
      check_loops(nest());
    } catch (const Error&) {
      log = before;
    }
  }

  // Stores a pointwise stage so that the vectors of its one reader are adjacent in it.
  void follow_reader(const Stage& stage) {
    const std::vector<const Stage*> readers = nest().consumers(stage);
    if (!ambition_.recipes || stage.kind != Stage::Kind::pure || readers.size() != 1 ||
        readers[0]->levels.empty())
      return;
    const Level& vector = readers[0]->levels.back();
    if (vector.kind != Level::Kind::vectorized) return;
    std::set<std::string> moving;
    for (const Read& read : readers[0]->reads()) {
      for (size_t i = 0; read.name == stage.name && i < read.index.size(); ++i) {
        const auto moves = [&](const std::string& loop) {
          return ir::expr_uses_var(read.index[i], loop);
        };
        if (std::ranges::any_of(vector.origins, moves)) moving.insert(stage.axes[i].name);
      }
    }
    if (moving.size() == 1 && *moving.begin() != stage.axes.back().name)
      s_.store(stage.name, {.order = {*moving.begin()}});
  }

  bool reduces_row(const Stage& stage) const {
    if (stage.is_scan())
      return nest().fastest_axis(stage.name) == index_of(stage.axes, stage.scanned);
    return stage.reduces() && !contiguous_reduction(nest(), stage).empty();
  }

  // Or has a window along its vectors, whose sums would be too few to hide the latency.
  bool tests_padding(const Stage& stencil, const std::string& vectors) const {
    const Expr index = fastest_index(nest(), stencil);
    const auto is_input = [&](const Read& read) {
      return nest().definition->readable(read.name) >= 0;
    };
    return std::ranges::any_of(stencil.reads(), is_input) || !index.defined() ||
           as_loop(index) != vectors;
  }

  // Outputs of the same rows, which read something in common. In one loop they find it in the
  // cache. Only the first of them can have producers inside a fused loop.
  std::vector<std::string> siblings_of(const Stage& stage) const {
    std::vector<std::string> siblings;
    const auto same_axis = [](const Axis& a, const Axis& b) {
      return a.name == b.name && same_value(a.extent, b.extent);
    };
    const auto is_input = [&](const Read& read) {
      return nest().definition->readable(read.name) >= 0;
    };
    for (const Stage& other : nest().stages) {
      const auto is_shared = [&](const Stage& producer) {
        return nest().depends_on(stage, producer) && nest().depends_on(other, producer);
      };
      const auto is_shared_input = [&](const Read& read) {
        return read.index.size() == stage.axes.size() && stage.consumes(read.name);
      };
      const std::vector<Read> reads = other.reads();
      const bool shares = stage.axes.size() == 2 ? std::ranges::any_of(nest().stages, is_shared)
                                                 : std::ranges::all_of(reads, is_input) &&
                                                       std::ranges::any_of(reads, is_shared_input);
      if (&other != &nest().stage(stage.name) && other.tensor >= 0 && stage.tensor >= 0 &&
          is_unscheduled(nest(), other) && std::ranges::equal(other.axes, stage.axes, same_axis) &&
          shares)
        siblings.push_back(other.name);
    }
    return siblings;
  }

  Top top_of(const Stage& stage) const {
    Top top{stage.name, {}, reduces_row(stage), {}};
    for (const bool once : {true, false}) {
      for (const Axis& axis : stage.axes) {
        if (axis.name != stage.scanned && nest().runs_once(axis.extent) == once)
          top.axes.push_back(axis.name);
      }
    }
    if (top.axes.size() > 2 && choices_.order != Choices::Order::as_declared) {
      const bool all = choices_.order == Choices::Order::reversed;
      std::reverse(all ? top.axes.begin() : top.axes.end() - 3, top.axes.end() - 1);
    }
    if (!ambition_.places) return top;
    if (!gpu_ && !stage.reduces() && top.axes.size() > 1) {
      std::erase_if(top.axes, [&, last = top.axes.back()](const std::string& axis) {
        const bool unrolls =
            axis != last && is_short(stage.axes[index_of(stage.axes, axis)].extent);
        if (unrolls) top.unrolled.push_back(axis);
        return unrolls;
      });
      if (ambition_.recipes && top.unrolled.empty() && choices_.shares_loops)
        top.siblings = siblings_of(stage);
    }

    const Sharing sharing(nest(), stage);
    std::map<std::string, size_t> depths = {{stage.name, top.axes.size()}};
    for (const std::string& sibling : top.siblings) depths[sibling] = top.axes.size() - 1;
    const auto deepest = [&](const Stage& producer) {
      size_t depth = 0;
      while (depth < top.axes.size() &&
             sharing.along(producer.name, top.axes[depth]) == Sharing::Elements::distinct)
        ++depth;
      for (const Stage* reader : nest().consumers(producer))
        depth = std::min(depth, depths.contains(reader->name) ? depths[reader->name] : 0);
      return depth;
    };
    for (const Stage& producer : std::views::reverse(nest().stages)) {
      if (!nest().depends_on(stage, producer) || !is_unscheduled(nest(), producer)) continue;
      size_t depth = deepest(producer);
      const size_t all = top.axes.size();
      // A stencil takes a line at a time, so that only the ends of that test the padding.
      if (!gpu_ && depth == all && all > 1 && producer.reductions.size() > 1 &&
          !reduces_row(producer) && tests_padding(producer, top.axes.back()))
        --depth;
      const Choices::Place place = choices_.place_of(producer.name);
      if (place == Choices::Place::outermost) continue;
      const bool moves_out = place == Choices::Place::further_out && depth > 0;
      if (moves_out) --depth;
      // Too far out, a stage would leave too few tasks. A GPU has no room there for more than a
      // row's statistics.
      const bool of_row = depth + (top.reduces_rows ? 0 : 1) >= all;
      const bool fits = gpu_ ? of_row && producer.axes.size() <= depth && !producer.is_scan()
                             : of_row || (depth >= 2 && !producer.reduces());
      if (depth == 0 || !(fits || moves_out)) continue;
      depths[producer.name] = depth;
      top.inside.insert(top.inside.begin(), {producer.name, depth});
      top.reduces_rows |= depth == all && !stage.reduces() && reduces_row(producer);
    }
    return top;
  }

  Schedule& s_;
  Ambition ambition_;
  Choices choices_;
  bool gpu_ = nest().target.is_gpu();
};

// The paths that the recipes can use.
std::vector<Op::Path> automatic_paths(const Op& op) {
  const Definition& definition = Builder::of(op).definition;
  const runtime::Signature& signature = definition.interface.signature;
  // While the algorithm declares paths of its own, it has stored nothing yet.
  const bool is_complete =
      std::ranges::count(definition.stages, Stage::Kind::store, &Stage::kind) > 0;
  if (!is_complete || signature.derived.count == std::ssize(signature.derived.items) ||
      definition.interface.selectors.size() == runtime::kMaxSelectors)
    return {};
  if (has_attention(definition.stages)) return attention_paths(op);
  const Nest nest(std::make_shared<const Definition>(definition), host_target());
  std::optional<Expr> rows;
  for (const Stage& stage : definition.stages) {
    const auto product = as_product(nest, stage);
    if (!product) continue;
    const Expr& extent = stage.axes[index_of(stage.axes, product->rows)].extent;
    if (!product->right_along_depth || !extent.defined() || as_symbol(extent).empty() ||
        (rows && !same_value(*rows, extent)))
      return {};
    rows = extent;
  }
  return rows ? matmul_paths(*rows) : std::vector<Op::Path>{};
}

[[maybe_unused]] const bool kRegistered =
    register_automatic(schedule_automatically, automatic_paths);

}  // namespace

std::vector<Name> order_loops(Schedule& s, const Top& top) {
  const StageLoops own = s.get_loops()[top.name];
  std::vector<Name> loops;
  for (const std::string& axis : top.axes) loops.push_back(own[axis]);
  std::vector<Name> order = loops;
  for (const std::string& axis : top.unrolled) order.push_back(own[axis]);
  for (const Level& level : stage_of(s, top.name).levels) {
    if (level.reduces) order.push_back(own[level.name]);
  }
  if (!std::ranges::equal(order, own.loops(), {}, &Name::text, &Name::text)) s.reorder(order);
  return loops;
}

}  // namespace halyard::internal

void halyard::schedule_automatically(Schedule& s) {
  internal::Log& log = internal::Log::of(s);
  for (const internal::Ambition& ambition : internal::kAmbitions) {
    const auto tried = std::make_shared<internal::Log>(log);
    try {
      Schedule trial(tried);
      const internal::Automatic automatic(trial, ambition);
      for (const internal::Nest& nest : tried->alternatives()) internal::check_loops(nest);
      log = *tried;
      return;
    } catch (const Error&) {
      if (&ambition == &internal::kAmbitions.back()) throw;
    }
  }
}
