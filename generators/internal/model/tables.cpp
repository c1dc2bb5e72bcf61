#include "generators/internal/model/tables.h"

#include <ranges>

#include "base/numbers.h"
#include "base/text.h"
#include "dsl/graph/internal/scope.h"
#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/model/paths.h"
#include "runtime/model/step.h"

namespace halyard::graph::internal {
namespace {

using Program = ModelTables::Program;
using runtime::SizeId;
using Resolver = std::function<SizeId(const Dim&)>;

runtime::Operand to_operand(const Lowered::Operand& operand, const Resolver& id_of) {
  const auto& [buffer, dtype, layout] = operand.placed;
  const Dims shape = layout.dims();
  if (shape.size() > runtime::kMaxRank)
    fail("its strides need more than {} axes", runtime::kMaxRank);
  Dims strides = *layout.strides();
  // As if it were compact, for those who look at the stride of a single element.
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) strides[i] = i + 1 < shape.size() ? strides[i + 1] * shape[i + 1] : 1;
  }
  runtime::Operand result{operand.tensor,
                          buffer,
                          dtype,
                          static_cast<int32_t>(shape.size()),
                          id_of(layout.offset * runtime::bytes_of(dtype)),
                          {},
                          {}};
  std::ranges::transform(shape, result.shape.begin(), id_of);
  std::ranges::transform(strides, result.strides.begin(), id_of);
  return result;
}

// Sets the operands and the parameters.
void fill_call(ModelTables::Step& step, const Lowered::Step& source, SizeTable& table,
               const Resolver& id_of) {
  step.operands.clear(), step.sized.clear();
  for (const Lowered::Operand& operand : source.operands)
    step.operands.push_back(to_operand(operand, id_of));
  if (!source.kernel) return;
  const Interface& op = source.kernel->interface;
  step.params = flatten(op, source.params).params;
  for (const auto& [name, list] : source.sized) {
    using Form = runtime::SizedParam::Form;
    auto p = std::ranges::find(op.params, name, &Interface::Param::title) - op.params.begin();
    const Dims values = *known_sizes(list);
    for (const Dim& value : values) {
      const runtime::ParamSpec& spec = op.signature.params[static_cast<int>(p++)];
      const Form form = spec.kind != runtime::ParamKind::real ? Form::whole
                        : is_integer(list.dtype())            ? Form::whole_as_real
                                                              : Form::real;
      const SizeId id = id_of(value);
      if (form == Form::whole && table.sizes[id].op == SizeOp::constant) {
        step.params[1 + spec.field] = table.sizes[id].value;
      } else {
        step.sized.push_back({spec.field, form, id});
      }
    }
  }
}

class ProgramWriter {
 public:
  ProgramWriter(ModelTables& model, std::string vendor)
      : model_(model), vendor_(std::move(vendor)) {}

  void add(const Cut& cut) {
    const Lowered lowered = lower(cut, vendor_, model_.caches);
    const Scope& scope = cut.graph.scope();
    Program& program = model_.programs.emplace_back(Program{&cut, SizeTable(scope.symbols.get())});
    SizeTable& table = program.table;
    const Resolver id_of = [&](const Dim& dim) { return table.id_of(dim); };
    for (const auto& [home, place, bytes] : lowered.buffers) {
      const bool is_weight = home == Lowered::Home::weights;
      program.buffers.push_back({home,
                                 is_weight ? model_.weights.add(lowered.weights[place]) : place,
                                 id_of(bytes), stage_of(bytes)});
    }
    std::set<SizeId> bound = add_ports(program, lowered, id_of);

    std::vector<bool> is_size;
    for (const Scope::Reading& reading : scope.readings)
      is_size.push_back(table.has(reading.symbol));
    for (const auto& [symbol, element, most] : scope.readings) {
      const std::string& name = scope.symbols->atoms()[symbol.symbolic()->terms.as_variable()].name;
      program.readings.push_back({program.texts.emplace_back("the size " + name).c_str(),
                                  *bound.insert(table.id_as_given(symbol)).first, id_of(most),
                                  is_size[program.readings.size()]});
    }
    for (const auto& [symbol, element, most] : scope.input_readings) {
      const auto input =
          std::ranges::find(cut.graph.inputs(), element.whole(), &Graph::Port::value) -
          cut.graph.inputs().begin();
      const Placed placed{static_cast<int>(input), element.dtype(), element.layout()};
      program.input_readings.push_back(
          {*bound.insert(table.id_as_given(symbol)).first, to_operand({0, placed}, id_of)});
    }
    if (scope.runs) bound.insert(program.run_count = table.id_as_given(*scope.runs));
    for (const auto& [kind, left, right, text] : scope.symbols->rules()) {
      program.rules.push_back(
          {text.c_str(), kind, table.id_of(left), table.id_of(right),
           std::max(scope.symbols->stage_of(left), scope.symbols->stage_of(right))});
    }

    alike_.clear();
    for (const Lowered::Step& source : lowered.steps) {
      const std::string title = source.kind == runtime::Step::Kind::read ? "reading a size"
                                : source.group < cut.groups.size()
                                    ? cut.title(cut.groups[source.group])
                                    : "the copy to an output";
      ModelTables::Step step{.title = title,
                             .kind = source.kind,
                             .first = source.first,
                             .count = id_of(source.count),
                             .group = source.group};
      if (source.kind == runtime::Step::Kind::repeat)
        bound.insert(step.counter = table.id_as_given(source.counter));
      within(title, [&] {
        fill_call(step, source, table, id_of);
        if (source.kernel) add_call(program, step, source);
      });
      program.steps.push_back(std::move(step));
    }
    table.expect_only(bound);
  }

 private:
  // Returns the symbols that they give.
  std::set<SizeId> add_ports(Program& program, const Lowered& lowered,
                             const Resolver& id_of) const {
    std::set<SizeId> bound;
    const Graph& graph = program.cut->graph;
    for (size_t i = 0; const Lowered::Port& port : lowered.ports) {
      const bool is_input = i < graph.inputs().size();
      const Dims shape = is_input ? graph.inputs()[i].value.node().shape
                                  : graph.outputs()[i - graph.inputs().size()].value.dims();
      runtime::Operand operand{0,
                               port.placed.buffer,
                               port.placed.dtype,
                               static_cast<int32_t>(shape.size()),
                               id_of(0),
                               {},
                               {}};
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        operand.shape[axis] = is_input ? *bound.insert(program.table.id_as_given(shape[axis])).first
                                       : id_of(shape[axis]);
        program.buffers[i].stage = std::max(program.buffers[i].stage, stage_of(shape[axis]));
        // The workspace is ordered at typical sizes, and a batch is typically small.
        runtime::Size& size = program.table.sizes[operand.shape[axis]];
        if (is_input && axis == 0 && shape.size() > 1 && size.op == SizeOp::symbol)
          size.value = std::max<int64_t>(shape[0].lowest(), 1);
      }
      program.ports.push_back({operand, port.cache_axis,
                               *bound.insert(program.table.id_as_given(port.capacity)).first,
                               port.past});
      ++i;
    }
    return bound;
  }

  void add_call(const Program& program, ModelTables::Step& step, const Lowered::Step& source) {
    const Kernel& kernel = *source.kernel;
    const auto [entry, fresh] = indices_.emplace(kernel.identity, model_.ops.size());
    if (fresh) model_.ops.push_back({kernel.entry, {kernel.interface, {}, {}, {}}});
    step.op = entry->second;
    if (kernel.entry.backend_for(model_.backend) != model_.backend)
      fail("{} runs only on the host", kernel.entry.name);

    const runtime::Signature& signature = form_of(kernel.interface.forms, step.params.data());
    const auto is_constant = [&](const runtime::Operand& o) {
      return signature.is_constant(o.tensor);
    };
    const auto constant = std::ranges::find_if(step.operands, is_constant);
    const bool may_pack =
        step.kind != runtime::Step::Kind::offloaded &&
        std::ranges::count_if(step.operands, is_constant) == 1 &&
        program.buffers[constant->buffer].home == Lowered::Home::weights &&
        source.operands[constant - step.operands.begin()].placed.layout.is_fixed();
    // Layers repeat, and only the first of those that are alike need be looked into.
    std::string form =
        fmt::format("{} {} {} {}", step.op, may_pack, static_cast<int>(step.kind), step.params);
    for (const runtime::Operand& o : step.operands)
      form += fmt::format(" {} {} {} {}", o.tensor, name_of(o.element), o.shape, o.strides);
    for (const runtime::SizedParam& p : step.sized) form += fmt::format(" {}", p.value);
    const auto [known, is_new] =
        alike_.try_emplace(form, static_cast<int>(program.steps.size()), 0);
    auto& [first, size] = known->second;
    if (is_new) {
      size = find_example(program.is_static(),
                          [&](int64_t tried) { examine(step, source, tried, may_pack); });
    } else {
      step.problem = program.steps[first].problem, step.key = program.steps[first].key;
    }
    step.first = first;
    if (step.problem->packed)
      step.pack = add_pack(step, source, size, *constant, program.buffers[constant->buffer].place);
  }

  // The step as it is where the symbols are about this size.
  static ModelTables::Step at_size(ModelTables::Step step, const Lowered::Step& source,
                                   int64_t size, SizeTable& table) {
    fill_call(step, source, table,
              [&](const Dim& dim) { return table.id_of(Dim(typical(dim, size))); });
    return step;
  }

  void examine(ModelTables::Step& step, const Lowered::Step& source, int64_t size, bool may_pack) {
    ModelTables::Operator& op = model_.ops[step.op];
    const runtime::Operator forms{op.library.interface.forms, {}};
    SizeTable table;
    ModelTables::Step example = at_size(step, source, size, table);
    std::vector<int64_t> sizes(table.sizes.size());
    evaluate(table.sizes, sizes.data());
    std::set<int> sized;
    for (const runtime::SizedParam& p : step.sized) sized.insert(p.field);
    const runtime::Key strided = model_.backend == Backend::cpu ? 0 : runtime::kStridedKey;
    for (example.pack = may_pack ? 0 : -1;; example.pack = -1) {
      const runtime::StepArguments arguments(model_.backend, example.view(&forms), sizes.data());
      runtime::Call call(arguments.signature);
      require_ok(describe(call, arguments.in_order.data(), arguments.params.data(),
                          runtime::Outputs::given));
      step.key = call.key & ~strided;
      if (example.pack >= 0) {
        const auto [known, fresh] = packs_.try_emplace({step.op, step.key});
        if (fresh)
          known->second =
              op.entry.packs(variant_of(op.library.interface, step.key), model_.backend);
        if (!known->second) continue;
      }
      step.problem = std::make_shared<Problem>(
          Problem{arguments.signature, {}, example.params, example.pack >= 0});
      if (arguments.packed != nullptr)
        step.problem->params[arguments.packed - arguments.params.data()] = 1;
      step.problem->tensors.resize(arguments.signature.tensors.count);
      for (const DLTensor* t = arguments.tensors.data();
           const runtime::Operand& o : example.operands)
        step.problem->tensors[o.tensor] = {o.element, {t->shape, t->shape + o.rank}}, ++t;
      if (step.kind == runtime::Step::Kind::offloaded) return;
      for (const runtime::Key key : possible_keys(source, call, sized))
        op.keys.insert(key & ~strided);
      return;
    }
  }

  // Every path of an operator that depends on the sizes reads the same packed layout.
  int add_pack(const ModelTables::Step& step, const Lowered::Step& source, int64_t size,
               const runtime::Operand& constant, int weight) {
    Program& packing = model_.packing;
    ModelTables::Step example = at_size(step, source, size, packing.table);
    const runtime::Operand& own = example.operands[&constant - step.operands.data()];
    const std::string identity =
        fmt::format("{} {} {} {} {} {} {}", step.op, weight, name_of(step.operands[0].element),
                    own.offset, own.shape, own.strides, step.params);
    const auto [entry, fresh] =
        packed_.try_emplace(identity, static_cast<int>(packing.steps.size()));
    if (!fresh) return entry->second;
    for (runtime::Operand& operand : example.operands)
      operand.buffer = static_cast<int>(packing.buffers.size());
    packing.buffers.push_back({Lowered::Home::weights, weight, 0, 0});
    example.pack = entry->second;
    packing.steps.push_back(std::move(example));
    return entry->second;
  }

  ModelTables& model_;
  std::string vendor_;
  std::map<std::string, int> indices_, packed_;
  std::map<std::pair<int, runtime::Key>, bool> packs_;
  std::map<std::string, std::pair<int, int64_t>>
      alike_;  // the first such step, and a size for its example
};

}  // namespace

ModelTables::ModelTables(const Cut& cut, Backend backend, const std::string& vendor)
    : cut(cut), backend(backend), caches(find_caches(cut.graph)) {
  for (const Cut& other : cut.alternatives) {
    for (const Cache& cache : find_caches(other.graph)) {
      if (std::ranges::count(caches, cache.past, &Cache::past) +
              std::ranges::count(caches, cache.present, &Cache::present) ==
          0)
        caches.push_back(cache);
    }
  }
  ProgramWriter writer(*this, vendor);
  writer.add(cut);
  for (const Cut& other : cut.alternatives) writer.add(other);
  // A weight is read into memory to be packed, so the largest go first, while there is room.
  const auto bytes_in = [&](const Step& step) {
    return weights.bytes(packing.buffers[step.operands[0].buffer].place);
  };
  std::ranges::stable_sort(packing.steps, std::greater(), bytes_in);
}

}  // namespace halyard::graph::internal
