#include "dsl/internal/gpu/ptx/printer.h"

#include <bit>
#include <ranges>

#include "base/text.h"
#include "dsl/internal/gpu/primitives.h"
#include "dsl/internal/gpu/ptx/evaluator.h"

namespace halyard::internal::gpu::ptx {
namespace {

using ir::Stmt;

// The stores in a statement, and its loops.
class Uses : public ir::IRGraphVisitor {
 public:
  explicit Uses(const Stmt& s) { include(s); }

  bool stores_to(const std::string& array) const { return indices.contains(array); }
  // Whether an index is a constant, once the loops are unrolled.
  bool is_static(const Expr& index) const {
    return !has_load(index) && std::ranges::all_of(loops_in(index), [&](const std::string& loop) {
      return unrolled.contains(loop);
    });
  }

  std::map<std::string, Index> indices;  // by array
  std::set<std::string> unrolled;

 private:
  using IRGraphVisitor::visit;
  void include(const Expr& /*e*/) override {}
  using IRGraphVisitor::include;
  void visit(const ir::For* op) override {
    if (op->for_type == ir::ForType::Unrolled) unrolled.insert(op->name);
    IRGraphVisitor::visit(op);
  }
  void visit(const ir::Store* op) override { indices[op->name].push_back(op->index); }
};

class Printer : private ir::IRVisitor {
 public:
  Printer(const Entry& entry, Library& library, int capability)
      : entry_(entry), uses_(entry.body), values_(assembler_, library, capability) {}

  std::string print() {
    declare_inputs();
    entry_.body.accept(this);
    assembler_.perform("ret;");
    // The bound makes ptxas leave a thread block enough registers. With the second, it also takes
    // them, rather than spill to fit one more thread block.
    return fmt::format("\n.visible .entry {}(\n\t{})\n.maxntid {}, 1, 1\n{}{{\n{}{}}}\n",
                       entry_.name, fmt::join(parameters_, ",\n\t"), entry_.most_threads,
                       entry_.is_lean ? "" : ".minnctapersm 1\n",
                       fmt::join(std::views::values(locals_), ""), assembler_.finish());
  }

 private:
  Value compute(Type type, const std::string& opcode, const std::string& source) {
    return Arithmetic::in(
        type, assembler_.compute(fmt::format("{} $0, {};", opcode, source), width_of(type)));
  }

  Value parameter(Type type) {
    const std::string name = fmt::format("parameter{}", parameters_.size());
    parameters_.push_back(fmt::format(".param .b{} {}", type.bits(), name));
    return compute(type, fmt::format("ld.param.b{}", type.bits()), "[" + name + "]");
  }

  void declare_inputs() {
    const Type offset = Halide::Int(32), pointer = Halide::Int(64);
    for (const auto& [name, address] : entry_.buffers) {
      values_.arrays[name] = {"global",
                              math_.apply(pointer, "cvta.to.global.u64", {parameter(pointer)}),
                              !uses_.stores_to(name)};
    }
    for (const auto& [name, value] : entry_.scalars)
      values_.variables[name] = {parameter(value.type())};
    values_.arrays[kShared] = {
        "shared", math_.limited(compute(offset, "mov.u32", "halyard_shared"), INT32_MAX & ~127)};
    values_.variables[as_loop(block_index())] = {
        math_.limited(compute(offset, "mov.u32", "%ctaid.x"), INT32_MAX)};
    values_.variables[as_loop(thread_index())] = {math_.limited(
        compute(offset, "mov.u32", "%tid.x"), std::bit_ceil<uint64_t>(entry_.most_threads) - 1)};
  }

  using IRVisitor::visit;

  void visit(const ir::Evaluate* op) override { values_.evaluate(op->value); }

  void visit(const ir::LetStmt* op) override {
    values_.variables[op->name] = values_.evaluate(op->value);
    op->body.accept(this);
  }

  void visit(const ir::Allocate* op) override {
    Array& array = values_.arrays[op->name];
    const auto is_static = [&](const Expr& index) { return uses_.is_static(index); };
    if (!uses_.stores_to(op->name) || std::ranges::all_of(uses_.indices.at(op->name), is_static)) {
      array.slots.assign(op->constant_allocation_size(), {op->type, {}});
    } else {
      array = {"local", compute(Halide::Int(64), "mov.u64", op->name)};
      locals_[op->name] = fmt::format("\t.local .align 8 .b8 {}[{}];\n", op->name,
                                      op->constant_allocation_size() * op->type.bytes());
    }
    op->body.accept(this);
    values_.arrays.erase(op->name);
  }

  void visit(const ir::Store* op) override { store(op, Arithmetic::constant(Halide::Bool(), 1)); }

  // A store that never runs may be past the end.
  Value* slot_at(Array& array, const Expr& index) {
    const auto at = static_cast<size_t>(values_.evaluate(index)[0].constant);
    return at < array.slots.size() ? &array.slots[at] : nullptr;
  }

  void store(const ir::Store* op, const Value& predicate) {
    const Lanes value = values_.evaluate(op->value);
    Array& array = values_.arrays.at(op->name);
    if (array.space.empty()) {
      if (Value* slot = slot_at(array, op->index)) *slot = value[0];
      return;
    }
    const std::string address =
        math_.address(values_.address_of(op->name, op->index, op->value.type()));
    const std::string words = values_.list(value);
    assembler_.perform(fmt::format("{}st.{}.{} {}, {};", values_.guard(predicate), array.space,
                                   access_suffix(op->value.type()), address, words));
  }

  // The slots in registers that a statement changes, and a variable for each.
  struct Carried {
    std::vector<Value*> slots;
    std::vector<Register> variables;
  };

  Carried carried_through(const Stmt& s) {
    Carried carried;
    const Uses uses(s);
    for (const auto& [name, indices] : uses.indices) {
      const auto array = values_.arrays.find(name);
      if (array == values_.arrays.end() || !array->second.space.empty()) continue;
      bool all = false;
      std::set<const Value*> stored;
      for (const Expr& index : indices) {
        all |= std::ranges::any_of(
            loops_in(index), [&](const std::string& loop) { return uses.unrolled.contains(loop); });
        if (!all) stored.insert(slot_at(array->second, index));
      }
      for (Value& slot : array->second.slots) {
        if (!all && !stored.contains(&slot)) continue;
        carried.slots.push_back(&slot);
        carried.variables.push_back(assembler_.variable(width_of(slot.type)));
      }
    }
    return carried;
  }

  std::vector<std::string> operands(const Carried& carried) {
    std::vector<std::string> texts;
    for (const Value* slot : carried.slots) texts.push_back(math_.operand(*slot));
    return texts;
  }

  static void use_variables(const Carried& carried) {
    for (size_t i = 0; i < carried.slots.size(); ++i)
      *carried.slots[i] = Arithmetic::in(carried.slots[i]->type, carried.variables[i]);
  }

  void visit(const ir::For* op) override {
    const Value extent = values_.evaluate(op->extent)[0];
    const bool unrolled = op->for_type == ir::ForType::Unrolled;
    const ir::ScopedValue<bool> inside(math_.unrolls, unrolled);
    if (!unrolled) return print_loop(op, extent);
    for (int i = 0; i < extent.constant; ++i) {
      values_.variables[op->name] = {Arithmetic::constant(extent.type, i)};
      op->body.accept(this);
    }
  }

  void print_loop(const ir::For* op, const Value& extent) {
    const Type type = extent.type;
    const Value runs = math_.compare("lt", {type, {}}, extent);
    const std::string end = math_.operand(extent);

    const Carried carried = carried_through(op->body);
    std::vector<Assembler::Assignment> initial;
    for (const std::string& value : operands(carried))
      initial.push_back({carried.variables[initial.size()], value});
    initial.push_back({assembler_.variable(width_of(type)), "0"});
    const Value counter = math_.limited(
        Arithmetic::in(type, initial.back().variable),
        extent.is_constant() ? std::bit_ceil<uint64_t>(extent.constant + 1) - 1 : INT32_MAX);
    values_.variables[op->name] = {counter};
    const ir::ScopedValue<Value> inside(math_.counter, counter);
    use_variables(carried);
    assembler_.loop(initial, values_.guard(runs).empty() ? "" : values_.list({runs}), [&] {
      // The schedule has unrolled what it wants to.
      assembler_.perform(".pragma \"nounroll\";");
      op->body.accept(this);
      Assembler::Turn turn{operands(carried), {}};
      turn.next.push_back(math_.operand(math_.add(counter, Arithmetic::constant(type, 1))));
      turn.again =
          values_.list({compute(Halide::Bool(), "setp.lt.s32", turn.next.back() + ", " + end)});
      return turn;
    });
    use_variables(carried);
  }

  // The stores to memory that a statement consists of, if they are as cheap as a jump.
  bool find_stores(const Stmt& s, std::vector<const ir::Store*>& stores) const {
    constexpr int kFewNodes = 64;
    if (const auto* block = s.as<ir::Block>())
      return find_stores(block->first, stores) && find_stores(block->rest, stores);
    const auto* op = stores.emplace_back(s.as<ir::Store>());
    return op != nullptr && !values_.arrays.at(op->name).space.empty() &&
           is_cheap(op->value, values_.arrays, kFewNodes) && !has_load(op->index);
  }

  void visit(const ir::IfThenElse* op) override {
    const Value predicate = values_.evaluate(op->condition)[0];
    const auto run = [&](const Stmt& s) {
      if (s.defined()) s.accept(this);
    };
    if (predicate.is_constant())
      return run(predicate.constant != 0 ? op->then_case : op->else_case);
    if (std::vector<const ir::Store*> stores;
        !op->else_case.defined() && find_stores(op->then_case, stores)) {
      for (const ir::Store* each : stores) store(each, predicate);
      return;
    }

    const Carried carried = carried_through(op);
    Lanes before;
    for (const Value* slot : carried.slots) before.push_back(*slot);
    const auto side = [&](const Stmt& s) {
      return [&] {
        for (size_t i = 0; i < before.size(); ++i) *carried.slots[i] = before[i];
        run(s);
        return operands(carried);
      };
    };
    assembler_.branch(math_.register_of(predicate), carried.variables, side(op->then_case),
                      side(op->else_case));
    use_variables(carried);
  }

  const Entry& entry_;
  const Uses uses_;
  Assembler assembler_;
  Evaluator values_;
  Arithmetic& math_ = values_.math;
  std::vector<std::string> parameters_;
  std::map<std::string, std::string> locals_;  // their declarations
};

}  // namespace

std::array<std::string, 2> print_modules(const std::vector<Entry>& entries) {
  Library library;
  const auto print_entries = [&](int capability) {
    std::string text;
    for (const Entry& entry : entries) {
      if (entry.capability <= capability) text += Printer(entry, library, capability).print();
    }
    return text;
  };
  const std::string newer = print_entries(80), older = print_entries(75);
  const auto module = [&](int capability, const std::string& text) {
    return fmt::format(
        ".version 7.5\n.target sm_{}\n.address_size 64\n"
        ".extern .shared .align 128 .b8 halyard_shared[];\n{}{}",
        capability, library.definitions(), text);
  };
  if (newer == older) return {module(75, older), ""};
  return {module(80, newer), module(75, older)};
}

}  // namespace halyard::internal::gpu::ptx
