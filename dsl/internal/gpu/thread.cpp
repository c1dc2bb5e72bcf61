#include "dsl/internal/gpu/thread.h"

#include <span>

#include "base/text.h"
#include "dsl/internal/gpu/all_reduce.h"
#include "dsl/internal/gpu/operands.h"
#include "dsl/internal/gpu/pipeline.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/tensor_cores.h"

namespace halyard::internal::gpu {
namespace {

// How much an entry assumes.
enum class Assumes : uint8_t {
  resident,  // as wide, and gpu_spread() needs one round: what is loaded can stay in registers
  usual,     // as wide, and see Facts::learn_usual()
  wide,      // vectors are whole and aligned
  operands,  // those of the tensor cores' operands are
  nothing,
};

class Thread {
 public:
  Thread(const Layout& layout, const LaunchLayout& launch, const Buffers& buffers, Entry& entry,
         Assumes assumes, bool fastest)
      : layout_(layout),
        nest_(layout.nest),
        launch_(launch),
        assumes_(assumes),
        memory_(layout, buffers, code_, entry, assumes != Assumes::nothing),
        values_(layout, launch, code_, memory_),
        fastest_(fastest) {
    if (assumes == Assumes::usual)
      memory_.require(values_.facts.learn_usual(*nest_.definition, launch.stages));
    Cursor at = whole_block({});
    Expr rest = block_index();
    for (size_t depth = launch.grid.size(); depth-- > 0;) {
      const Expr outer = depth == 0 ? Expr(0) : code_.name(quotient(rest, launch.grid[depth]));
      const Expr index = depth == 0 ? rest : code_.name(rest - (outer * launch.grid[depth]));
      const LoopLayout& loop = layout.of(*launch.leader).loops[depth];
      at.loops[loop.variable] = loop.reversed ? code_.name(launch.grid[depth] - 1 - index) : index;
      rest = outer;
    }
    const auto all = [&] { run(*launch.leader, 0, at); };
    const bool may_skip = launch.has_fragments || (nest_.target.backend == Backend::cuda &&
                                                   launch.leader->condition.defined());
    may_skip ? code_.branch(has_work(at), all, [] {}) : all();
    entry.body = code_.finish();
    if (!launch.has_fragments) return;
    entry.body = ir::LetStmt::make(
        as_loop(fragment_row()), thread_index() / 4 % 8,
        ir::LetStmt::make(as_loop(fragment_col()), thread_index() % 4, entry.body));
  }

 private:
  using Body = std::function<void(const Cursor&)>;

  // Loops.

  bool uses_shared_operands() const {
    return std::ranges::any_of(launch_.stages, [&](const Stage* stage) {
      return stage->kind == Stage::Kind::pure && layout_.of(*stage).home == Home::shared;
    });
  }

  Cursor whole_block(const Bindings& loops) const {
    Cursor at{loops, launch_.team, ir::is_const_one(launch_.team) ? 0 : thread_index(), {}};
    if (!same_value(launch_.team, launch_.threads))
      at.active.push_back(thread_index() < launch_.team);
    return at;
  }

  // A thread block has none if its first element is past the end.
  Expr has_work(const Cursor& first) {
    Cursor at = first;
    at.rank = 0;
    Expr all = ir::const_true();
    if (nest_.group(*launch_.leader).size() > 1) return all;
    for (const LoopLayout& loop : layout_.of(*launch_.leader).loops)
      at.loops.emplace(loop.variable, 0);
    for (const Expr& guard : layout_.of(*launch_.leader).guards)
      all = all && substitute_loops(at.loops, guard);
    all = simplified(all);
    // Or past the end of a ragged tile.
    const StageLayout& own = layout_.of(*launch_.leader);
    const auto is_of_block = [&](const Expr& e) {
      return std::ranges::all_of(
          loops_in(substitute_loops(own.values, e)),
          [&](const std::string& loop) { return first.loops.contains(loop); });
    };
    for (const Expr& term : own.conditions) {
      const auto* less = term.as<ir::LT>();
      if (less != nullptr && is_of_block(less->b) &&
          (!as_loop(less->a).empty() || is_of_block(less->a)))
        all = all && values_.test(*launch_.leader, term, at);
    }
    return all;
  }

  // For loaded values: half of a thread's registers, of which a thread block has 65536 at most.
  int64_t room_in_bytes() const {
    return 4 * std::min<int64_t>(65536 / launch_.most_threads, 128) / 2;
  }

  bool is_single_round(const LoopLayout& loop) const {
    return assumes_ == Assumes::resident && loop.spread && loop.kind == Level::Kind::serial;
  }

  void enter_threads(const LoopLayout& loop, Cursor& at) {
    const bool everyone = same_value(loop.extent * loop.team, at.team);
    Expr own = ir::is_const_zero(at.rank) ? at.rank : code_.name(quotient(at.rank, loop.team));
    at.rank = ir::is_const_one(loop.team) ? Expr(0) : code_.name(at.rank - (own * loop.team));
    at.team = loop.team;
    if (!everyone && loop.reduces) {
      // Spare threads repeat the others' work, so that they too have the result.
      own = code_.name(own & (loop.extent - 1));
    } else if (!everyone) {
      at.active.push_back(own < loop.extent);
    }
    at.loops[loop.variable] = own;
  }

  void iterate(const LoopLayout& loop, Cursor at, const Body& body) {
    if (loop.kind == Level::Kind::blocks) return body(at);
    if (loop.lane.defined()) {
      at.loops[loop.variable] = loop.lane;
      at.rank = 0, at.team = 1;
      return body(at);
    }
    if (loop.is_threads()) {
      enter_threads(loop, at);
      return body(at);
    }
    if (is_single_round(loop)) memory_.require(loop.extent <= 1);
    const bool once = is_single_round(loop) || ir::is_const_one(loop.extent);
    const auto iteration = [&](const Expr& i) {
      at.loops[loop.variable] = i;
      const int before = shared_writes_;
      body(at);
      // The next iteration overwrites what slower threads may still be reading.
      if (!once && shared_writes_ > before) code_.barrier();
    };
    if (once) return iteration(0);
    // Operands that come straight from global memory are loaded ahead, for all of a loop's steps.
    const bool loads_ahead = loop.kind == Level::Kind::unrolled && loop.reduces &&
                             !uses_shared_operands() && assumes_ != Assumes::nothing;
    if (launch_.has_fragments && !loads_ahead) {
      return loop.kind == Level::Kind::unrolled
                 ? code_.unrolled(as_constant(loop.extent).value_or(0), iteration)
                 : code_.loop(loop.extent, iteration);
    }
    // The general entry is kept short.
    if (loop.kind != Level::Kind::unrolled || (loop.spread && assumes_ == Assumes::nothing)) {
      return code_.loop(max(loop.extent, 1), [&](const Expr& i) {
        at.active.push_back(loop.extent > 0);
        iteration(i);
      });
    }

    // The loads of several iterations go first and together, as far as there are registers.
    const int count = as_constant(loop.extent).value_or(0);
    int64_t in_flight = 0;
    for (int i = 0; i < count; ++i) {
      const size_t before = memory_.loads();
      iteration(i);
      const int64_t each = memory_.bytes_loaded_since(before);
      in_flight += each;
      if (i + 1 == count || in_flight + each <= room_in_bytes()) continue;
      code_.settle();
      in_flight = 0;
    }
  }

  // A stage's loops from this depth, with all that is inside them.
  void run(const Stage& stage, size_t depth, const Cursor& at) {
    std::vector<const Stage*> starting;  // the reductions that begin here
    for (const Stage* member : nest_.group(stage)) {
      const bool shares =
          member->with && !stage.with && nest_.depth(*member->with) >= static_cast<int>(depth);
      if ((member == &stage || shares) && member->reduces() &&
          layout_.of(*member).first_reduction() == depth)
        starting.push_back(member);
    }
    for (const Stage* member : starting) begin_reduction(*member, at);

    const std::vector<LoopLayout>& loops = layout_.of(stage).loops;
    if (depth == loops.size() || loops[depth].kind == Level::Kind::vectorized) {
      compute(stage, at);
    } else if (stage.levels[depth].name == stage.tensorized) {
      memory_.set_wide(assumes_ <= Assumes::operands);
      multiply_on_tensor_cores(code_, layout_, values_, stage, accumulators_.at(stage.name), at);
    } else if (depth != stage.fragment_depth() || !run_each_side(stage, at)) {
      run_loop(stage, depth, at);
    }
    for (const Stage* member : starting) end_reduction(*member, at);
  }

  // A branch() that the whole tile takes alike goes around the loops of its fragments.
  bool run_each_side(const Stage& stage, const Cursor& at) {
    const Expr value = values_.facts.apply(stage.value());
    if (stage.reduces() || !is_branch(value)) return false;
    const Expr condition = without_hints(value.as<ir::Call>()->args[0]);
    const FragmentAxes axes = stage.fragments.value_or(FragmentAxes{});
    if (ir::expr_uses_var(condition, axes.rows) || ir::expr_uses_var(condition, axes.cols))
      return false;
    Cursor first = at;
    first.rank = 0;
    for (const LoopLayout& loop : layout_.of(stage).loops) first.loops.emplace(loop.variable, 0);
    const auto side = [&](bool holds) {
      return [&, holds] {
        const Facts before = values_.facts;
        values_.facts.learn(condition, holds);
        run(stage, stage.fragment_depth(), at);
        values_.facts = before;
      };
    };
    // If the first side only goes to registers, it may as well always run. The second can then use
    // its values, as a mask does.
    const bool always = layout_.of(stage).home == Home::fragments &&
                        has_node(value.as<ir::Call>()->args[2],
                                 [&](const Expr& node) {
                                   return ir::graph_equal(node, value.as<ir::Call>()->args[1]);
                                 }) &&
                        reads_in(value.as<ir::Call>()->args[1]).size() == 1;
    if (always) side(true)();
    code_.branch(values_.test(stage, condition, first),
                 always ? std::function<void()>([] {}) : side(true), side(false));
    return true;
  }

  void run_loop(const Stage& stage, size_t depth, Cursor at) {
    const Place here{stage.name, stage.levels[depth].name};
    LoopLayout loop = layout_.of(stage).loops[depth];
    if (loop.reduces && loop.kind == Level::Kind::serial && !loop.spread &&
        nest_.group(stage).size() == 1)
      loop.extent = values_.trip_count(stage, depth, at);
    // The slower entries are kept short.
    if (depth == stage.fragment_depth() && !stage.at && !stage.reduces() && !fastest_)
      loop.kind = Level::Kind::serial;

    const Pipeline pipeline(layout_, here);
    for (const Pipeline::Fill& fill : pipeline.first_fills()) {
      run_ahead(fill.stages, loop, fill.ahead, at);
      code_.add(commit_copies());
    }
    iterate(loop, at, [&](const Cursor& inside) {
      const auto sums = accumulators_.find(stage.name);
      if (sums != accumulators_.end()) sums->second.begin_iteration(depth);
      const std::function<void()> finish_fill = run_producers(here, loop, pipeline, inside);
      run(stage, depth + 1, inside);
      for (const Stage& other : nest_.stages) {
        if (other.with == here) run(other, depth + 1, inside);
      }
      finish_fill();
      if (sums != accumulators_.end()) sums->second.end_iteration(depth);
    });
    if (!pipeline.first_fills().empty()) code_.add(await_copies(0));
    for (const Stage* producer : nest_.producers_at(here))
      shared_writes_ += producer->storage.buffers > 1 || pipeline.contains(producer) ? 1 : 0;
  }

  // Computes stages in shared memory for a later iteration of a loop, which may be past its end.
  void run_ahead(const std::vector<const Stage*>& stages, const LoopLayout& loop, int ahead,
                 const Cursor& at) {
    if (stages.empty()) return;
    const Place here = stages[0]->at.value_or(Place{});
    Cursor all = whole_block(at.loops);
    const auto [iteration, before_loop] = all.loops.emplace(loop.variable, 0);
    iteration->second = before_loop ? ahead : iteration->second + ahead;
    if (before_loop || ahead > 0) all.wanted = {iteration->second < loop.extent};
    all.settled = {simplified(iteration->second <
                              layout_.of(nest_.stage(here.stage)).loops[nest_.depth(here)].extent)};
    for (const Stage* stage : stages) run(*stage, 0, all);
  }

  // Waits for what a step of a pipelined loop reads, and starts the next copies. Returns a function
  // that computes the operands which are not copies: after the step, so that their loads overlap
  // it.
  std::function<void()> advance(const Pipeline& pipeline, const Pipeline::Fill& fill,
                                const LoopLayout& loop, const Cursor& at) {
    code_.add(await_copies(pipeline.slack()));
    code_.barrier();
    code_.settle();
    std::vector<const Stage*> copied, computed;
    for (const Stage* stage : fill.stages)
      (is_copy(layout_, *stage) ? copied : computed).push_back(stage);
    run_ahead(copied, loop, fill.ahead, at);
    code_.add(commit_copies());
    return [=, this] { run_ahead(computed, loop, fill.ahead, at); };
  }

  // Returns the rest of the pipeline's last fill.
  std::function<void()> run_producers(const Place& place, const LoopLayout& loop,
                                      const Pipeline& pipeline, const Cursor& at) {
    std::set<const Stage*> unseen;  // shared, and written since the last barrier
    const auto synchronize = [&] {
      if (std::ranges::any_of(unseen, [&](const Stage* s) { return layout_.of(*s).is_operand; })) {
        code_.add(commit_copies());
        code_.add(await_copies(0));
      }
      code_.barrier();
      unseen.clear();
    };
    std::function<void()> finish_fill = [] {};
    const auto begin_step = [&](size_t step) {
      if (const auto fill = pipeline.fill_at(step)) {
        finish_fill();
        finish_fill = advance(pipeline, *fill, loop, at);
      }
    };
    const std::vector<const Stage*> producers = nest_.producers_at(place);

    const size_t before = memory_.loads();
    for (size_t step = 0; const Stage* stage : producers) {
      begin_step(step++);
      if (pipeline.contains(stage)) continue;
      if (std::ranges::any_of(unseen, [&](const Stage* s) { return nest_.depends_on(*stage, *s); }))
        synchronize();
      if (layout_.of(*stage).home != Home::shared) {
        values_.allocate(*stage);
        run(*stage, 0, at);
      } else {
        run(*stage, 0, whole_block(at.loops));
        unseen.insert(stage);
        // With several buffers, the barrier of one iteration protects those of the others.
        if (stage->storage.buffers == 1) ++shared_writes_;
      }
    }
    // In place, one thread of a team may be about to store what another has yet to load.
    const bool racy = !producers.empty() && code_.loaded_in_place && !ir::is_const_one(at.team);
    if (!unseen.empty() || racy) synchronize();
    begin_step(producers.size());
    // The consumer's loads go with the producers' only if those leave them room.
    if (memory_.bytes_loaded_since(before) > room_in_bytes() / 2) code_.settle();
    return finish_fill;
  }

  // Stages.

  void compute(const Stage& stage, const Cursor& at) {
    const bool is_operand = layout_.of(stage).is_operand;
    memory_.set_wide(assumes_ <= (is_operand ? Assumes::operands : Assumes::wide));
    const std::vector<Point> points =
        values_.points(stage, at, true, accumulators_.contains(stage.name) && !stage.is_scan());
    if (stage.kind == Stage::Kind::store) return values_.store_output(stage, points);
    if (is_operand) return values_.fill(stage, points);
    const Index terms = values_.compute(stage, points);
    if (!stage.reduces()) return values_.write(stage, points, terms);

    const size_t count = stage.components();
    // The results at one point, given where its state starts in a list.
    const auto advance = [&](size_t point, Index::const_iterator first) {
      Index state(first, first + static_cast<ptrdiff_t>(count)), next;
      // Each value is stored before the next is computed.
      for (Expr& value : count > 1 ? std::span(state) : std::span<Expr>())
        value = code_.bind(either(points[point].kept, value, ir::make_zero(stage.type)));
      if (stage.kind == Stage::Kind::maximum) return Index{combine(stage, state[0], terms[point])};
      for (size_t c = 0; c < count; ++c)
        next.push_back(stage.step(state, terms[(point * count) + c]));
      return next;
    };
    if (const auto array = accumulators_.find(stage.name); array != accumulators_.end()) {
      std::vector<Guarded> updates;
      Index states;
      for (size_t i = 0; i < points.size(); ++i) {
        const Index state = array->second.load(points[i].loops);
        states.insert(states.end(), state.begin(), state.end());
        for (int c = 0; const Expr& next : advance(i, state.begin()))
          updates.push_back({points[i].kept, array->second.store(points[i].loops, c++, next)});
        // The next lane of a vector that reduces starts from this state.
        if (stage.components() > 1 && !stage.is_scan() && layout_.of(stage).loops.back().reduces)
          code_.add(std::exchange(updates, {}));
      }
      code_.add(updates);
      // These load the accumulators, and so give the new state.
      if (stage.is_scan()) values_.write(stage, points, states);
      return;
    }
    // The lanes of a vector that reduces must take turns.
    const ptrdiff_t together = layout_.of(stage).loops.back().reduces ? 1 : std::ssize(points);
    for (ptrdiff_t first = 0; first < std::ssize(points); first += together) {
      const std::vector<Point> some(points.begin() + first, points.begin() + first + together);
      const Index states = values_.read(stage, some);
      Index sums;
      for (ptrdiff_t i = 0; i < together; ++i)
        std::ranges::copy(advance(first + i, states.begin() + (i * std::ssize(stage.writes))),
                          std::back_inserter(sums));
      values_.write(stage, some, sums);
    }
  }

  // Reductions. A thread keeps its sums in registers if they are few, and otherwise in the stage.

  // For each element that the reduction loops from this depth add to.
  void for_each_sum(const Stage& stage, size_t depth, const Cursor& at,
                    const std::function<void(const std::vector<Point>&)>& f) {
    const std::vector<LoopLayout>& loops = layout_.of(stage).loops;
    if (depth == loops.size() || loops[depth].kind == Level::Kind::vectorized)
      return f(values_.points(stage, at, false));
    const Body next = [&](const Cursor& inside) { for_each_sum(stage, depth + 1, inside, f); };
    loops[depth].reduces ? next(at) : iterate(loops[depth], at, next);
  }

  void begin_reduction(const Stage& stage, const Cursor& at) {
    if (const auto sums = Accumulators::begin(code_, layout_, stage, assumes_ == Assumes::resident))
      return void(accumulators_.emplace(stage.name, *sums));
    for_each_sum(stage, layout_.of(stage).first_reduction(), at, [&](const auto& points) {
      Index identities;
      for (size_t i = 0; i < points.size() * stage.components(); ++i)
        identities.push_back(stage.identity(i % stage.components()));
      values_.write(stage, points, identities);
    });
  }

  void end_reduction(const Stage& stage, const Cursor& at) {
    const auto array = accumulators_.extract(stage.name);
    if (array.empty() || stage.is_scan()) return;
    array.mapped().finish();
    memory_.set_wide(assumes_ <= Assumes::wide);
    const StageLayout& own = layout_.of(stage);
    for_each_sum(stage, own.first_reduction(), at, [&](const std::vector<Point>& points) {
      Index sums;
      for (const Point& point : points) {
        Index state = array.mapped().load(point.loops);
        if (own.reduced_across() != nullptr) {
          if (own.exchange_offset.defined() && !sums.empty()) code_.barrier();
          state = all_reduce(code_, layout_, stage, state);
          if (own.exchange_offset.defined()) ++shared_writes_;
        }
        sums.insert(sums.end(), state.begin(), state.end());
      }
      values_.write(stage, points, sums);
    });
  }

  const Layout& layout_;
  const Nest& nest_;
  const LaunchLayout& launch_;
  Assumes assumes_;
  Code code_;
  GlobalMemory memory_;
  Values values_;
  bool fastest_;
  std::map<std::string, Accumulators> accumulators_;  // by stage
  int shared_writes_ = 0;
};

}  // namespace

std::vector<Entry> entries_of(const Layout& layout, const LaunchLayout& launch,
                              const Buffers& buffers) {
  const auto any_loop = [&](const auto& test) {
    return std::ranges::any_of(launch.stages, [&](const Stage* s) {
      return std::ranges::any_of(layout.of(*s).loops, test);
    });
  };
  const auto needs_many_registers = [&](const Stage* s) {
    const Definition& definition = *layout.nest.definition;
    const auto is_of_bytes = [&](const Read& read) {
      const int t = definition.readable(read.name);
      return t >= 0 && definition.operands[t].dtype == u8;
    };
    return s->fragments || layout.of(*s).home == Home::shared ||
           (s->reduces() && std::ranges::any_of(s->reads(), is_of_bytes));
  };
  std::vector<Entry> entries;
  const auto add = [&](Assumes assumes, const char* suffix) {
    Entry& entry = entries.emplace_back();
    const Nest& nest = layout.nest;
    entry.name = fmt::format("{}_{}_{}_{}", nest.definition->interface.name,
                             &launch - layout.launches.data(), launch.leader->name, suffix);
    if (nest.alternative > 0) entry.name += fmt::format("_{}", nest.alternative);
    entry.capability =
        layout.of(*launch.leader).is_packed && !launch.has_fragments ? 0 : nest.capability();
    std::ranges::replace(entry.name, '.', '_');
    const bool fastest = entries.size() == 1 && assumes != Assumes::nothing;
    entry.is_lean = fastest && std::ranges::none_of(launch.stages, needs_many_registers);
    entry.most_threads = launch.most_threads;
    entry.shared_bytes = launch.shared_bytes;
    const Thread thread(layout, launch, buffers, entry, assumes, fastest);
    hoist_scalars(entry);
  };
  const Assumption assumption = launch.has_fragments ? layout.nest.assumption : Assumption::nothing;
  const bool has_usual = Facts().learn_usual(*layout.nest.definition, launch.stages).defined();
  if (has_usual) add(Assumes::usual, "usual");
  if (has_usual && assumption == Assumption::usual) return entries;
  if (!launch.has_fragments && any_loop([](const LoopLayout& loop) { return loop.spread; }))
    add(Assumes::resident, "resident");
  const auto is_vector = [](const LoopLayout& loop) {
    return loop.kind == Level::Kind::vectorized;
  };
  const bool has_wide = launch.has_fragments
                            ? std::ranges::any_of(layout.of(*launch.leader).loops, is_vector)
                            : any_loop(is_vector);
  if (has_wide) add(Assumes::wide, "wide");
  if (has_wide && assumption != Assumption::nothing) return entries;
  if (launch.has_fragments) add(Assumes::operands, "operands");
  if (assumption != Assumption::nothing) return entries;
  add(Assumes::nothing, "general");
  return entries;
}

}  // namespace halyard::internal::gpu
