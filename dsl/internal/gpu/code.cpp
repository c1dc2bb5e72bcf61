#include "dsl/internal/gpu/code.h"

#include <ranges>

#include "base/text.h"

namespace halyard::internal::gpu {
namespace {

using ir::Stmt;

// A vector's first element is aligned to the whole of it.
ir::ModulusRemainder alignment(const Expr& index) { return {index.type().lanes(), 0}; }

}  // namespace

Expr load(Halide::Type type, const std::string& buffer, const Expr& index) {
  return ir::Load::make(type, buffer, index, {}, {}, ir::const_true(type.lanes()),
                        alignment(index));
}

Stmt store(const std::string& buffer, const Expr& index, const Expr& value) {
  return ir::Store::make(buffer, value, index, {}, ir::const_true(value.type().lanes()),
                         alignment(index));
}

Expr Code::insert_let(const Expr& value, size_t position) {
  const std::string variable = fmt::format("v{}", count_++);
  std::vector<Step>& steps = scopes_.back().steps;
  steps.insert(steps.begin() + static_cast<ptrdiff_t>(position),
               [=](const Stmt& rest) { return ir::LetStmt::make(variable, value, rest); });
  return ir::Variable::make(value.type(), variable);
}

Expr Code::name(const Expr& value) {
  if (ir::is_const(value) || value.as<ir::Variable>() != nullptr) return value;
  for (const Scope& scope : scopes_) {
    if (const auto known = scope.names.find(value); known != scope.names.end())
      return known->second;
  }
  const bool late =
      std::ranges::any_of(loops_in(value), [&](const auto& v) { return bound_.contains(v); });
  return scopes_.back().names[value] =
             late ? bind(value) : insert_let(value, scopes_.back().early++);
}

Expr Code::bind(const Expr& value) {
  Expr variable = insert_let(value, scopes_.back().steps.size());
  bound_.insert(as_loop(variable));
  at_barrier_ = false;
  return variable;
}

void Code::settle() { scopes_.back().early = scopes_.back().steps.size(); }

void Code::add(const Stmt& statement) {
  scopes_.back().steps.emplace_back([=](const Stmt& rest) {
    return ir::is_no_op(rest) ? statement : ir::Block::make(statement, rest);
  });
  at_barrier_ = false;
}

void Code::add(const std::vector<Guarded>& statements) {
  for (auto it = statements.begin(); it != statements.end();) {
    const Expr predicate = it->predicate;
    std::vector<Stmt> together;
    for (; it != statements.end() && ir::equal(it->predicate, predicate); ++it)
      together.push_back(it->statement);
    if (ir::is_const_zero(predicate)) continue;
    const Stmt all = ir::Block::make(together);
    add(ir::is_const_one(predicate) ? all : ir::IfThenElse::make(predicate, all));
  }
}

std::string Code::allocate(Halide::Type type, int64_t size) {
  std::string array = fmt::format("registers{}", count_++);
  scopes_.back().steps.emplace_back([=](const Stmt& rest) {
    return ir::Allocate::make(array, type, Halide::MemoryType::Register, {static_cast<int>(size)},
                              ir::const_true(), ir::Block::make(rest, ir::Free::make(array)));
  });
  return array;
}

Stmt Code::nested(const std::function<void()>& body) {
  at_barrier_ = false;
  scopes_.emplace_back();
  body();
  return finish();
}

void Code::loop(const Expr& extent, ir::ForType type, const Body& body) {
  const std::string variable = fmt::format("i{}", count_++);
  add(ir::For::make(variable, 0, extent, type, Halide::Partition::Never, Halide::DeviceAPI::None,
                    nested([&] { body(loop_variable(variable)); })));
}

void Code::unrolled(int extent, const Body& body) {
  extent == 1 ? body(0) : loop(extent, ir::ForType::Unrolled, body);
}

void Code::branch(const Expr& condition, const std::function<void()>& then,
                  const std::function<void()>& otherwise) {
  const Stmt first = nested(then);
  add(ir::IfThenElse::make(condition, first, nested(otherwise)));
}

void Code::barrier() {
  constexpr int kFences = ir::CodeGen_GPU_Dev::Device | ir::CodeGen_GPU_Dev::Shared;
  if (!at_barrier_ || loaded_in_place) {
    add(ir::Evaluate::make(ir::Call::make(Halide::Int(32), ir::Call::gpu_thread_barrier, {kFences},
                                          ir::Call::Intrinsic)));
  }
  at_barrier_ = true;
  loaded_in_place = false;
}

Stmt Code::finish() {
  Stmt all = ir::Evaluate::make(0);
  for (const Step& step : std::views::reverse(scopes_.back().steps)) all = step(all);
  scopes_.pop_back();
  return all;
}

}  // namespace halyard::internal::gpu
