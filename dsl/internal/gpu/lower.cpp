#include "dsl/internal/gpu/lower.h"

#include <ranges>
#include <sstream>

#include "base/text.h"
#include "dsl/internal/codegen/ieee.h"
#include "dsl/internal/codegen/packing.h"
#include "dsl/internal/gpu/opencl.h"
#include "dsl/internal/gpu/ptx/printer.h"
#include "dsl/internal/gpu/thread.h"
#include "runtime/kernel.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using ir::Stmt;

Stmt launch_entry(const Entry& entry, size_t index, const Expr& blocks, const Expr& threads) {
  std::string sizes;
  Index words;
  for (const auto& values : {{entry.buffers.begin(), entry.buffers.end()}, entry.scalars}) {
    for (const auto& [name, value] : values) {
      sizes += std::to_string(value.type().bytes());
      words.push_back(
          cast<uint64_t>(Halide::reinterpret(Halide::UInt(value.type().bits()), value)));
    }
  }
  if (words.size() > runtime::kMaxGpuArguments)
    fail("{} would take {} arguments, and the limit is {}", entry.name, words.size(),
         runtime::kMaxGpuArguments);
  return ir::Evaluate::make(call_runtime(
      Halide::Int(32), "halyard_launch",
      {static_cast<int>(index), blocks, threads, static_cast<int>(entry.shared_bytes), Expr(sizes),
       ir::Call::make(Halide::Handle(), ir::Call::make_struct, words, ir::Call::Intrinsic)}));
}

// Adds a nest's entries, and returns the host's code. That is `otherwise` if the nest does not suit
// the call or the card, unless this is the last.
Stmt lower_alternative(const Nest& nest, const Buffers& buffers, std::vector<Entry>& entries,
                       const Stmt& otherwise) {
  const Layout layout(nest);
  std::vector<Precondition> preconditions = nest.preconditions();
  std::vector<Stmt> launches, packing;
  int64_t shared_bytes = 0;
  Expr tensors_suit = ir::const_true();
  for (const LaunchLayout& launch : layout.launches) {
    const bool packs = layout.of(*launch.leader).is_packed;
    if (packs && otherwise.defined()) continue;
    // The grid has one dimension, since the others stop at 65535.
    Expr blocks = cast<int64_t>(1);
    for (const Expr& extent : launch.grid) blocks = min(blocks * cast<int64_t>(extent), INT32_MAX);
    preconditions.push_back(
        {blocks <= Expr(runtime::kMaxExtent),
         fmt::format("at these sizes, {} would pass 2^31 thread blocks", launch.leader->name)});
    shared_bytes = std::max(shared_bytes, launch.shared_bytes);
    const size_t first = entries.size();
    std::ranges::move(entries_of(layout, launch, buffers), std::back_inserter(entries));
    tensors_suit = tensors_suit && entries.back().condition;
    Stmt best;
    for (size_t i = entries.size(); i-- > first;) {
      const Stmt own = launch_entry(entries[i], i, cast<int>(blocks), launch.threads);
      best = best.defined() ? ir::IfThenElse::make(entries[i].condition, own, best) : own;
    }
    (packs ? packing : launches).push_back(ir::IfThenElse::make(blocks > 0, best));
  }

  const Expr none = cast<int64_t>(0);
  const Expr verdict = ir::Variable::make(Halide::Int(32), "verdict");
  Stmt run = ir::IfThenElse::make(verdict != static_cast<int>(runtime::Verdict::stop),
                                  ir::Block::make(launches));
  if (!packing.empty()) {
    run = ir::IfThenElse::make(verdict == static_cast<int>(runtime::Verdict::pack),
                               ir::Block::make(packing), run);
  }
  run = ir::LetStmt::make(
      as_loop(verdict),
      call_runtime(Halide::Int(32), "halyard_plan",
                   {otherwise.defined() ? Expr("") : refusal(preconditions), layout.scratch_bytes,
                    none, none, none, layout.packs() ? layout.packed_bytes : none - 1,
                    layout.packs() ? packed_tag(nest) : cast<uint64_t>(0), 0}),
      run);
  const Expr fits = call_runtime(Halide::Int(32), "halyard_accepts",
                                 {nest.capability(), static_cast<int>(shared_bytes),
                                  layout.scratch_bytes, otherwise.defined() ? 0 : 1}) != 0;
  if (!otherwise.defined()) return ir::IfThenElse::make(fits, run);
  // A query for the workspace has no tensors, and is to hear of whatever its sizes might take.
  Expr sizes_suit = ir::const_true();
  for (const auto& [condition, why] : preconditions) sizes_suit = sizes_suit && condition;
  return ir::IfThenElse::make(either(sizes_suit, fits, ir::const_false()) && tensors_suit, run,
                              otherwise);
}

}  // namespace

Lowered lower(const std::vector<Nest>& alternatives, const std::string& name) {
  const Halide::Target target(alternatives[0].target.halide_target());
  const Buffers buffers(*alternatives[0].definition, target);
  Lowered lowered{{}, {}, {name, target}};
  for (const Nest& nest : std::views::reverse(alternatives)) {
    if (!ir::graph_equal(packed_tag(nest), packed_tag(alternatives.back())))
      fail("the alternatives pack different things: call prepack() before begin_choice()");
    lowered.host = lower_alternative(to_ieee(nest), buffers, lowered.entries, lowered.host);
  }
  if (lowered.entries.size() > runtime::kMaxGpuEntries) {
    fail("the program would have {} entries, and the limit is {}", lowered.entries.size(),
         runtime::kMaxGpuEntries);
  }
  lowered.host = map_expressions(lowered.host, [&](const Expr& e) {
    return ir::common_subexpression_elimination(buffers.bind_symbols(expand_sizes(e)));
  });

  std::vector<Halide::Argument> arguments = buffers.arguments();
  arguments.insert(arguments.begin(),
                   {"__user_context", Halide::Argument::InputScalar, Halide::Handle(), 0, {}});
  lowered.module.set_any_strict_float(true);
  lowered.module.append(ir::LoweredFunc(name, arguments,
                                        ir::strip_asserts(ir::unpack_buffers(lowered.host)),
                                        Halide::LinkageType::ExternalPlusArgv));
  return lowered;
}

std::string program_of(const Lowered& lowered, Backend backend) {
  std::array<std::string, 2> sources;
  ir::run_with_large_stack([&] {
    sources = backend == Backend::cuda ? ptx::print_modules(lowered.entries)
                                       : print_opencl(lowered.entries);
  });
  std::string program = sources[0] + '\0';
  for (const Entry& entry : lowered.entries) program += entry.name + '\0';
  return program + '\0' + sources[1] + '\0';
}

std::string statements_of(const Lowered& lowered) {
  std::ostringstream text;
  for (const Entry& entry : lowered.entries)
    text << "// " << entry.name << '\n' << entry.body << '\n';
  text << "// The host\n" << lowered.host;
  return text.str();
}

}  // namespace halyard::internal::gpu
