#include "dsl/internal/gpu/lower.h"

#include <sstream>

#include "base/text.h"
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

}  // namespace

Lowered lower(const Nest& nest, const std::string& name) {
  const Halide::Target target(nest.target.halide_target());
  const Buffers buffers(*nest.definition, target);
  const Layout layout(nest);
  std::vector<Precondition> preconditions = nest.preconditions();
  std::vector<Entry> entries;
  std::vector<Stmt> launches;
  for (const LaunchLayout& launch : layout.launches) {
    // The grid has one dimension, since the others stop at 65535.
    Expr blocks = cast<int64_t>(1);
    for (const Expr& extent : launch.grid) blocks = min(blocks * cast<int64_t>(extent), INT32_MAX);
    preconditions.push_back(
        {blocks <= Expr(runtime::kMaxExtent),
         fmt::format("at these sizes, {} would pass 2^31 thread blocks", launch.leader->name)});
    const size_t first = entries.size();
    std::ranges::move(entries_of(layout, launch, buffers), std::back_inserter(entries));
    Stmt best;
    for (size_t i = entries.size(); i-- > first;) {
      const Stmt own = launch_entry(entries[i], i, cast<int>(blocks), launch.threads);
      best = best.defined() ? ir::IfThenElse::make(entries[i].condition, own, best) : own;
    }
    launches.push_back(ir::IfThenElse::make(blocks > 0, best));
  }

  const Expr none = cast<int64_t>(0);
  const Expr verdict = call_runtime(
      Halide::Int(32), "halyard_plan",
      {refusal(preconditions), layout.scratch_bytes, none, none, none, none - 1, none});
  const Expr go = verdict != static_cast<int>(runtime::Verdict::stop);
  const Stmt host =
      map_expressions(ir::IfThenElse::make(go, ir::Block::make(launches)), [&](const Expr& e) {
        return ir::common_subexpression_elimination(buffers.bind_symbols(expand_sizes(e)));
      });

  std::vector<Halide::Argument> arguments = buffers.arguments();
  arguments.insert(arguments.begin(),
                   {"__user_context", Halide::Argument::InputScalar, Halide::Handle(), 0, {}});
  Lowered lowered{{name, target}, emit_source(entries, nest.target.backend), names_of(entries), {}};
  lowered.host.set_any_strict_float(true);
  lowered.host.append(ir::LoweredFunc(name, arguments, ir::strip_asserts(ir::unpack_buffers(host)),
                                      Halide::LinkageType::ExternalPlusArgv));
  std::ostringstream text;
  for (const Entry& entry : entries) text << "// " << entry.name << '\n' << entry.body << '\n';
  text << "// The host\n" << host;
  lowered.statements = text.str();
  return lowered;
}

}  // namespace halyard::internal::gpu
