#include "dsl/schedule.h"

#include <ostream>

#include "base/text.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/driver/jit.h"
#include "dsl/internal/frontend/define.h"
#include "dsl/internal/schedule/log.h"
#include "dsl/internal/schedule/notes.h"

namespace halyard {
namespace {

using internal::fail;

// In brackets, if it has any of these operators outside brackets.
std::string operand(const Size& size, std::string_view operators) {
  int depth = 0;
  for (const char c : size.text()) {
    depth += (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0);
    if (depth == 0 && operators.find(c) != std::string_view::npos) return "(" + size.text() + ")";
  }
  return size.text();
}

}  // namespace

Size::Size(int64_t value, std::string text)
    : value_(static_cast<int>(value)), text_(std::move(text)) {
  if (value != value_) fail("{} is too large", text_);
}

Size operator+(const Size& a, const Size& b) {
  return {int64_t{a.value_} + b.value_, a.text_ + " + " + operand(b, "+-")};
}

Size operator-(const Size& a, const Size& b) {
  return {int64_t{a.value_} - b.value_, a.text_ + " - " + operand(b, "+-")};
}

Size operator*(const Size& a, const Size& b) {
  return {int64_t{a.value_} * b.value_, operand(a, "+-") + " * " + operand(b, "+-*/")};
}

Size operator/(const Size& a, const Size& b) {
  if (a.value_ < 0 || b.value_ <= 0) fail("cannot divide {} by {}", a.value_, b.value_);
  return {a.value_ / b.value_, operand(a, "+-") + " // " + operand(b, "+-*/")};
}

Name StageLoops::operator[](const std::string& loop) const {
  const internal::Place place{text(), loop};
  log_->nest().depth(place);
  return place.text();
}

Name StageLoops::like(const Name& loop) const { return (*this)[loop.own_name()]; }

std::vector<Name> StageLoops::loops() const {
  std::vector<Name> names;
  for (const internal::Level& level : log_->nest().stage(text()).levels)
    names.push_back((*this)[level.name]);
  return names;
}

StageLoops Loops::operator[](const Name& stage) const {
  return {log_, log_->nest().stage(log_->resolve(stage.text(), scope_)).name};
}

StageLoops Loops::owner(const Name& loop) const {
  return (*this)[loop.text().substr(0, loop.text().rfind('.'))];
}

std::vector<StageLoops> Loops::stages() const {
  std::vector<StageLoops> all;
  for (const internal::Stage& stage : log_->nest().stages) {
    if (stage.name.starts_with(scope_)) all.push_back({log_, stage.name});
  }
  return all;
}

std::vector<Name> Loops::producers(const Name& stage) const {
  const internal::Nest& nest = log_->nest();
  const internal::Stage& consumer = nest.stage((*this)[stage].text());
  std::vector<Name> found;
  for (const StageLoops& other : stages()) {
    if (nest.depends_on(consumer, nest.stage(other.text()))) found.push_back(other);
  }
  return found;
}

std::ostream& operator<<(std::ostream& out, const Loops& loops) {
  return out << loops.log_->loop_trees() << '\n';
}

std::vector<Name> Schedule::apply(const std::string& directive, const std::vector<Name>& names,
                                  const std::vector<Size>& sizes) {
  std::vector<std::string> texts;
  std::ranges::transform(names, std::back_inserter(texts), &Name::text);
  const std::vector<std::string> made = log_->apply({directive, texts, sizes}, scope_);
  return {made.begin(), made.end()};
}

Loops Schedule::get_loops() const { return {log_, scope_}; }

Size Schedule::lanes() const { return log_->lanes(); }

bool Schedule::variant(const std::string& name) const { return variant(name, "true"); }

bool Schedule::variant(const std::string& name, const std::string& word) const {
  const internal::Definition& definition = log_->definition();
  const auto& selectors = definition.interface.selectors;
  const int s = internal::index_of(selectors, name);
  if (s < 0) throw Error(internal::unknown("variant", name, internal::names_of(selectors)));
  const std::vector<std::string>& words = selectors[s].values;
  const bool falls_back = name == internal::kPathName && definition.variant.falls_back;
  return words[internal::parse_choice(name, word, words)] ==
         (falls_back ? words.back() : definition.variant.settings.at(name));
}

DType Schedule::dtype(const std::string& tensor) const {
  const auto& operands = log_->definition().operands;
  const int t = internal::index_of(operands, tensor);
  if (t < 0) throw Error(internal::unknown("tensor", tensor, internal::names_of(operands)));
  return operands[t].dtype;
}

int Schedule::registers() const { return log_->target().vector_registers(); }

std::optional<Microkernel> Schedule::microkernel(DType operands) const {
  const internal::Intrinsic* row = find_intrinsic(log_->target(), operands);
  if (row == nullptr || (operands == f32 && !log_->nest().allows_tf32)) return {};
  return Microkernel{row->name, row->rows, row->cols, row->interleave};
}

Size Schedule::knob(const std::string& name, const std::vector<int>& values) {
  return log_->knob(name, values, scope_);
}

std::vector<Split> Schedule::store(const Name& stage, const Storage& storage) {
  // As for one directive, a refusal leaves the schedule as it was.
  Schedule s(std::make_shared<internal::Log>(*log_), scope_);
  const StageLoops own = s.get_loops()[stage];
  const auto move_last = [&](const std::vector<Name>& last) {
    std::vector<Name> order = own.loops();
    std::erase_if(order, [&](const Name& loop) {
      return std::ranges::count(last, loop.text(), &Name::text) > 0;
    });
    order.insert(order.end(), last.begin(), last.end());
    if (!last.empty() && order.size() > 1) s.reorder(order);
  };
  if (storage.narrow) s.keep_narrow(own);
  std::vector<Name> ordered, inner;
  for (const std::string& loop : storage.order) ordered.push_back(own[loop]);
  move_last(ordered);
  std::vector<Split> blocks;
  for (const auto& [loop, size] : storage.blocks) {
    const std::array<Name, 2> parts = s.split(own[loop], size);
    blocks.push_back({parts[0], parts[1]});
    inner.push_back(parts[1]);
  }
  move_last(inner);
  if (!ordered.empty() || !inner.empty()) s.block(own);
  if (storage.space) s.store_in(own, *storage.space);
  if (storage.packed) s.prepack(own);
  if (storage.swizzle != 0) s.swizzle(own, storage.swizzle);
  if (storage.buffers != 1) s.multi_buffer(own, storage.buffers);
  *log_ = *s.log_;
  return blocks;
}

StageLoops Schedule::buffer_at(const Name& tensor, const Name& loop, const Storage& storage) {
  Schedule s(std::make_shared<internal::Log>(*log_), scope_);
  const StageLoops stage = s.buffer_at(tensor, loop);
  s.store(stage, storage);
  *log_ = *s.log_;
  return {log_, stage.text()};
}

void Schedule::choose(const std::vector<std::function<void()>>& alternatives) {
  if (alternatives.empty()) fail("choose: there is no alternative");
  if (alternatives.size() == 1) return alternatives[0]();
  for (const std::function<void()>& alternative : alternatives) {
    apply(&alternative == alternatives.data() ? "begin_choice" : "otherwise", {});
    alternative();
  }
  apply("end_choice", {});
}

void Schedule::compose(const std::function<void(Schedule&)>& callee, const std::string& scope) {
  Schedule scoped(log_, scope.empty() ? scope_ : scope_ + scope + ".");
  callee(scoped);
}

void Schedule::compose(const std::string& op, const std::string& scope) {
  const internal::CatalogEntry entry = internal::find_operator(op);
  if (entry.host_only && log_->target().is_gpu()) fail("compose: {} has no GPU schedule", op);
  compose(entry.schedule_for(log_->target()), scope);
}

void Schedule::compose(const Schedule& callee, const std::string& scope) {
  const std::string source = "the schedule of " + callee.log_->definition().interface.name;
  compose([&](Schedule& s) { log_->load(callee.text(), source, s.scope_, true); }, scope);
}

std::string Schedule::text() const { return log_->text(); }

void Schedule::load(const std::string& text, const std::string& source) {
  log_->load(text, source, scope_, !scope_.empty());
}

std::ostream& operator<<(std::ostream& out, const Schedule& s) { return out << s.text(); }

std::vector<std::string> Schedule::notes() const { return internal::notes_on(log_->nest()); }

Callable Schedule::build() const { return Callable(internal::Jit::of_schedule(*log_)); }

std::string Schedule::lowered() const {
  return internal::listing(*log_, internal::Listing::lowered);
}

std::string Schedule::assembly() const {
  return internal::listing(*log_, internal::Listing::assembly);
}

Schedule customize(const std::string& name, const CustomizeOptions& options) {
  return customize(name, internal::find_operator(name).algorithm, options);
}

Schedule customize(const std::string& name, const std::function<void(Op&)>& algorithm,
                   const CustomizeOptions& options) {
  internal::Target target = internal::host_target(internal::parse_backend(options.target));
  if (target.is_gpu() && !options.isa.empty())
    fail("isa is for the CPU, and the target is {}", target.name());
  if (!options.isa.empty()) target.isa = internal::parse_isa(options.isa, target.arch);
  return Schedule(std::make_shared<internal::Log>(
      internal::define(name, algorithm, {options.dtype, options.variant}), target, options.knobs));
}

}  // namespace halyard
