#include "dsl/schedule.h"

#include <ostream>

#include "dsl/internal/catalog.h"
#include "dsl/internal/compiler.h"
#include "dsl/internal/jit.h"
#include "dsl/internal/log.h"
#include "dsl/internal/text.h"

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

std::vector<Name> StageLoops::loops() const {
  std::vector<Name> names;
  for (const internal::Level& level : log_->nest().stage(text()).levels)
    names.push_back((*this)[level.name]);
  return names;
}

StageLoops Loops::operator[](const Name& stage) const {
  return {log_, log_->nest().stage(log_->resolve(stage.text(), scope_)).name};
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
  return out << print_tree(loops.log_->nest()) << '\n';
}

std::vector<std::string> Schedule::apply(const char* directive, const std::vector<Name>& names,
                                         const std::vector<Size>& sizes) {
  std::vector<std::string> texts;
  texts.reserve(names.size());
  for (const Name& name : names) texts.push_back(name.text());
  return log_->apply({directive, texts, sizes}, scope_);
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

bool Schedule::has_matrix_unit() const { return log_->target().has_matrix_unit(); }

int Schedule::matrix_rows() const { return log_->target().matrix_rows(); }

void Schedule::fall_back() { apply("fall_back", {}); }

void Schedule::resize(const std::string& name, const Size& size) {
  apply("resize", {name}, {size});
}

Size Schedule::knob(const std::string& name, const std::vector<int>& values) {
  return log_->knob(name, values, scope_);
}

std::array<Name, 2> Schedule::split(const Name& loop, const Size& factor) {
  const auto made = apply("split", {loop}, {factor});
  return {made[0], made[1]};
}

std::array<Name, 2> Schedule::split_into(const Name& loop, const Size& parts) {
  const auto made = apply("split_into", {loop}, {parts});
  return {made[0], made[1]};
}

std::array<Name, 4> Schedule::tile(const Name& a, const Name& b, const Size& a_size,
                                   const Size& b_size) {
  const auto made = apply("tile", {a, b}, {a_size, b_size});
  return {made[0], made[1], made[2], made[3]};
}

Name Schedule::fuse(const std::vector<Name>& loops) { return apply("fuse", loops)[0]; }

void Schedule::reorder(const std::vector<Name>& loops) { apply("reorder", loops); }

void Schedule::unroll(const Name& loop) { apply("unroll", {loop}); }

Name Schedule::unroll(const Name& loop, const Size& count) {
  return apply("unroll", {loop}, {count})[0];
}

void Schedule::vectorize(const Name& loop) { apply("vectorize", {loop}); }

Name Schedule::vectorize(const Name& loop, const Size& lanes) {
  return apply("vectorize", {loop}, {lanes})[0];
}

Name Schedule::pipeline(const Name& loop, const Size& depth) {
  return apply("pipeline", {loop}, {depth})[0];
}

void Schedule::parallel(const Name& loop) { apply("parallel", {loop}); }

void Schedule::compute_at(const Name& stage, const Name& loop) {
  apply("compute_at", {stage, loop});
}

void Schedule::compute_with(const Name& stage, const Name& loop) {
  apply("compute_with", {stage, loop});
}

void Schedule::compute_inline(const Name& stage) { apply("compute_inline", {stage}); }

StageLoops Schedule::buffer(const Name& tensor) { return {log_, apply("buffer", {tensor})[0]}; }

StageLoops Schedule::buffer_at(const Name& tensor, const Name& loop) {
  return {log_, apply("buffer_at", {tensor, loop})[0]};
}

StageLoops Schedule::reuse_at(const Name& tensor, const Name& loop) {
  return {log_, apply("reuse_at", {tensor, loop})[0]};
}

StageLoops Schedule::rfactor(const Name& loop) { return {log_, apply("rfactor", {loop})[0]}; }

void Schedule::block(const Name& stage) { apply("block", {stage}); }

void Schedule::keep_narrow(const Name& stage) { apply("keep_narrow", {stage}); }

void Schedule::prepack(const Name& stage) { apply("prepack", {stage}); }

void Schedule::tensorize(const Name& loop) { apply("tensorize", {loop}); }

void Schedule::prefetch(const Name& tensor, const Name& loop, const Size& distance) {
  apply("prefetch", {tensor, loop}, {distance});
}

void Schedule::stream(const Name& stage) { apply("stream", {stage}); }

void Schedule::specialize(const std::string& dimension, const Size& value) {
  apply("specialize", {dimension}, {value});
}

void Schedule::gpu_blocks(const Name& loop) { apply("gpu_blocks", {loop}); }

void Schedule::gpu_threads(const Name& loop) { apply("gpu_threads", {loop}); }

Name Schedule::gpu_threads(const Name& loop, const Size& count) {
  return apply("gpu_threads", {loop}, {count})[0];
}

void Schedule::gpu_lanes(const Name& loop) { apply("gpu_lanes", {loop}); }

Name Schedule::gpu_lanes(const Name& loop, const Size& count) {
  return apply("gpu_lanes", {loop}, {count})[0];
}

std::array<Name, 2> Schedule::gpu_tile(const Name& loop, const Size& threads) {
  const auto made = apply("gpu_tile", {loop}, {threads});
  return {made[0], made[1]};
}

std::array<Name, 4> Schedule::gpu_tile(const Name& a, const Name& b, const Size& a_size,
                                       const Size& b_size) {
  const auto made = apply("gpu_tile", {a, b}, {a_size, b_size});
  return {made[0], made[1], made[2], made[3]};
}

std::array<Name, 2> Schedule::gpu_pack(const Name& loop, const Size& threads) {
  const auto made = apply("gpu_pack", {loop}, {threads});
  return {made[0], made[1]};
}

std::array<Name, 3> Schedule::gpu_spread(const Name& loop, const Size& threads, const Size& each) {
  const auto made = apply("gpu_spread", {loop}, {threads, each});
  return {made[0], made[1], made[2]};
}

void Schedule::store_in(const Name& stage, Memory memory) {
  apply("store_in", {stage, memory == Memory::shared ? "shared" : "registers"});
}

void Schedule::compose(const std::function<void(Schedule&)>& callee, const std::string& scope) {
  Schedule scoped(log_, scope.empty() ? scope_ : scope_ + scope + ".");
  callee(scoped);
}

void Schedule::compose(const std::string& op, const std::string& scope) {
  const internal::Recipe recipe = internal::find_operator(op);
  const bool gpu = log_->target().is_gpu();
  const auto& schedule = gpu ? recipe.gpu_schedule : recipe.cpu_schedule;
  if (!schedule) fail("compose: {} has no {} schedule", op, gpu ? "GPU" : "CPU");
  compose(schedule, scope);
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
