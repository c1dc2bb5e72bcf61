#include "dsl/internal/gpu/thread.h"

#include <span>

#include "base/text.h"
#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/gpu/all_reduce.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/values.h"

namespace halyard::internal::gpu {
namespace {

// A long sum takes twice the registers, so a thread may have only one vector of them.
constexpr int kMostLongSums = 8;

// How much an entry assumes.
enum class Assumes : uint8_t {
  resident,  // as wide, and gpu_spread() needs one round: what is loaded can stay in registers
  wide,      // vectors are whole and aligned
  nothing,
};

class Thread {
 public:
  Thread(const Layout& layout, const LaunchLayout& launch, const Buffers& buffers, Entry& entry,
         Assumes assumes)
      : layout_(layout),
        nest_(layout.nest),
        launch_(launch),
        assumes_(assumes),
        memory_(layout, buffers, code_, entry, assumes != Assumes::nothing),
        values_(layout, code_, memory_) {
    Cursor at = whole_block({});
    Expr rest = block_index();
    for (size_t depth = launch.grid.size(); depth-- > 0;) {
      const Expr outer = depth == 0 ? Expr(0) : code_.name(quotient(rest, launch.grid[depth]));
      at.loops[layout.of(*launch.leader).loops[depth].variable] =
          depth == 0 ? rest : code_.name(rest - (outer * launch.grid[depth]));
      rest = outer;
    }
    run(*launch.leader, 0, at);
    entry.body = code_.finish();
  }

 private:
  using Body = std::function<void(const Cursor&)>;

  // Loops.

  Cursor whole_block(const Bindings& loops) const {
    Cursor at{loops, launch_.team, ir::is_const_one(launch_.team) ? 0 : thread_index(), {}};
    if (!same_value(launch_.team, launch_.threads))
      at.active.push_back(thread_index() < launch_.team);
    return at;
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
    } else {
      const Place here{stage.name, stage.levels[depth].name};
      LoopLayout loop = loops[depth];
      if (loop.reduces && loop.kind == Level::Kind::serial && !loop.spread &&
          nest_.group(stage).size() == 1)
        loop.extent = values_.trip_count(stage, depth, at);
      iterate(loop, at, [&](const Cursor& inside) {
        run_producers(here, inside);
        run(stage, depth + 1, inside);
        for (const Stage& other : nest_.stages) {
          if (other.with == here) run(other, depth + 1, inside);
        }
        if (const auto sum = long_sums_.find(stage.name);
            sum != long_sums_.end() && sum->second.depth == depth)
          carry(stage, sum->second);
      });
      for (const Stage* producer : nest_.producers_at(here))
        shared_writes_ += producer->storage.buffers > 1 ? 1 : 0;
    }
    for (const Stage* member : starting) end_reduction(*member, at);
  }

  void run_producers(const Place& loop, const Cursor& at) {
    std::set<const Stage*> unseen;  // shared, and written since the last barrier
    const auto synchronize = [&] {
      code_.barrier();
      unseen.clear();
    };
    const std::vector<const Stage*> producers = nest_.producers_at(loop);

    const size_t before = memory_.loads();
    for (const Stage* stage : producers) {
      if (std::ranges::any_of(unseen, [&](const Stage* s) { return nest_.depends_on(*stage, *s); }))
        synchronize();
      if (layout_.of(*stage).home == Home::registers) {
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
    // The consumer's loads go with the producers' only if those leave them room.
    if (memory_.bytes_loaded_since(before) > room_in_bytes() / 2) code_.settle();
  }

  // Stages.

  void compute(const Stage& stage, const Cursor& at) {
    const std::vector<Point> points =
        values_.points(stage, at, true, accumulators_.contains(stage.name) && !stage.is_scan());
    if (stage.kind == Stage::Kind::store) return values_.store_output(stage, points);
    const Index terms = values_.compute(stage, points);
    if (!stage.reduces()) return values_.write(stage, points, terms);

    const size_t count = stage.components();
    // The results at one point, given where its state starts in a list.
    const auto advance = [&](size_t point, Index::const_iterator first) {
      Index state(first, first + static_cast<ptrdiff_t>(count)), next;
      // Each value is stored before the next is computed.
      for (Expr& value : count > 1 ? std::span(state) : std::span<Expr>())
        value = code_.bind(either(points[point].predicate, value, ir::make_zero(stage.type)));
      for (size_t c = 0; c < count; ++c)
        next.push_back(stage.step(state, terms[(point * count) + c]));
      return next;
    };
    if (const auto array = accumulators_.find(stage.name); array != accumulators_.end()) {
      std::vector<Guarded> updates;
      Index states;
      for (size_t i = 0; i < points.size(); ++i) {
        const Index state = load_sums(stage, array->second, points[i]);
        states.insert(states.end(), state.begin(), state.end());
        for (int c = 0; const Expr& next : advance(i, state.begin()))
          updates.push_back(
              {points[i].predicate, store(array->second, slot(stage, points[i], c++), next)});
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

  // The loops that tell a thread's sums apart, and their extents: 0 if that is not constant.
  std::vector<std::pair<std::string, int>> sum_loops(const Stage& stage) const {
    const StageLayout& own = layout_.of(stage);
    std::vector<std::pair<std::string, int>> loops;
    for (size_t depth = own.first_reduction(); depth < own.loops.size(); ++depth) {
      const LoopLayout& loop = own.loops[depth];
      if (!loop.reduces && !loop.is_threads())
        loops.emplace_back(loop.variable,
                           is_single_round(loop) ? 1 : as_constant(loop.extent).value_or(0));
    }
    return loops;
  }

  Expr slot(const Stage& stage, const Point& point, int component) const {
    Expr flat = 0;
    for (const auto& [variable, extent] : sum_loops(stage))
      flat = (flat * extent) + point.loops.at(variable);
    return ir::simplify((flat * static_cast<int>(stage.components())) + component);
  }

  Index load_sums(const Stage& stage, const std::string& array, const Point& point) const {
    Index sums;
    for (int c = 0; c < std::ssize(stage.writes); ++c)
      sums.push_back(load(stage.type, array, slot(stage, point, c)));
    return sums;
  }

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
    const auto identities = [&](size_t count) {
      Index all;
      for (size_t i = 0; i < count; ++i) all.push_back(stage.identity(i % stage.components()));
      return all;
    };
    int64_t count = std::ssize(stage.writes);
    for (const auto& loop : sum_loops(stage))
      count = std::min<int64_t>(count * loop.second, INT32_MAX);
    if (count < 1 || count > kMaxRegisters) {
      return for_each_sum(stage, layout_.of(stage).first_reduction(), at, [&](const auto& points) {
        values_.write(stage, points, identities(points.size() * stage.components()));
      });
    }
    const std::string& array = accumulators_[stage.name] = code_.allocate(stage.type, count);
    for (int i = 0; const Expr& identity : identities(count))
      code_.add(store(array, i++, identity));
    if (stage.is_long_sum() && count <= kMostLongSums) begin_long_sum(stage, count);
  }

  // As in compensate_sums(), but a block is one iteration, since a counter would take a register.

  struct LongSum {
    std::string high;
    int size;
    size_t depth;  // of the innermost serial loop that reduces
  };

  void begin_long_sum(const Stage& stage, int size) {
    const std::vector<LoopLayout>& loops = layout_.of(stage).loops;
    for (size_t depth = loops.size(); depth-- > 0;) {
      const LoopLayout& loop = loops[depth];
      if (!loop.reduces || loop.is_threads() || loop.kind != Level::Kind::serial) continue;
      if (is_single_round(loop) || nest_.group(stage).size() > 1) return;
      const LongSum& sum = long_sums_[stage.name] = {code_.allocate(stage.type, size), size, depth};
      for (int i = 0; i < size; ++i) code_.add(store(sum.high, i, ir::make_zero(stage.type)));
      return;
    }
  }

  void carry(const Stage& stage, const LongSum& sum) {
    const std::string& low = accumulators_.at(stage.name);
    for (int i = 0; i < sum.size; ++i) {
      const auto [high, error] =
          two_sum(code_.bind(load(stage.type, sum.high, i)), code_.bind(load(stage.type, low, i)));
      code_.add(store(sum.high, i, high));
      code_.add(store(low, i, error));
    }
  }

  void end_long_sum(const Stage& stage, const std::string& low) {
    const auto sum = long_sums_.extract(stage.name);
    for (int i = 0; !sum.empty() && i < sum.mapped().size; ++i)
      code_.add(store(low, i, load(stage.type, low, i) + load(stage.type, sum.mapped().high, i)));
  }

  void end_reduction(const Stage& stage, const Cursor& at) {
    const auto array = accumulators_.extract(stage.name);
    if (array.empty() || stage.is_scan()) return;
    end_long_sum(stage, array.mapped());
    const StageLayout& own = layout_.of(stage);
    for_each_sum(stage, own.first_reduction(), at, [&](const std::vector<Point>& points) {
      Index sums;
      for (const Point& point : points) {
        Index state = load_sums(stage, array.mapped(), point);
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
  std::map<std::string, std::string> accumulators_;  // by stage
  std::map<std::string, LongSum> long_sums_;         // by stage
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
  std::vector<Entry> entries;
  const auto add = [&](Assumes assumes, const char* suffix) {
    Entry& entry = entries.emplace_back();
    entry.name = fmt::format("{}_{}_{}_{}", layout.nest.definition->interface.name,
                             &launch - layout.launches.data(), launch.leader->name, suffix);
    std::ranges::replace(entry.name, '.', '_');
    entry.fastest = entries.size() == 1 && assumes != Assumes::nothing;
    entry.most_threads = launch.most_threads;
    entry.shared_bytes = launch.shared_bytes;
    const Thread thread(layout, launch, buffers, entry, assumes);
    hoist_scalars(entry);
  };
  if (any_loop([](const LoopLayout& loop) { return loop.spread; }))
    add(Assumes::resident, "resident");
  if (any_loop([](const LoopLayout& loop) { return loop.kind == Level::Kind::vectorized; }))
    add(Assumes::wide, "wide");
  add(Assumes::nothing, "general");
  return entries;
}

}  // namespace halyard::internal::gpu
