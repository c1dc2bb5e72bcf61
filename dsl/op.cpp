#include "dsl/op.h"

#include <cmath>

#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/frontend/steps.h"

namespace halyard {

using internal::fail;
using internal::SignatureWriter;
using internal::Stage;
using runtime::Broadcast;
using runtime::kNone;
using runtime::ParamKind;
using runtime::Role;

namespace {

runtime::TensorSpec new_spec(Role role) {
  runtime::TensorSpec spec{};
  spec.role = role;
  spec.type = spec.like = spec.moved_axis = spec.split_axis = spec.low = spec.high = kNone;
  spec.lengths = spec.per = kNone;
  return spec;
}

Stage new_stage(const std::string& name, Stage::Kind kind, const Expr& condition = {}) {
  Stage stage;
  stage.name = name;
  stage.kind = kind;
  stage.condition = condition;
  return stage;
}

}  // namespace

Expr Param::is(const std::string& choice) const {
  return *this == internal::parse_choice("choice", choice, choices_);
}

Element::Element(std::shared_ptr<internal::Builder> builder, std::string name, std::string stage,
                 Index index)
    : Expr(builder->read(name, index, 0)),
      builder_(std::move(builder)),
      name_(std::move(name)),
      stage_(std::move(stage)),
      index_(std::move(index)) {}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Element::operator=(const Expr& value) const {
  Stage stage = new_stage(stage_, Stage::Kind::pure, condition_);
  stage.needed = needed_;
  builder_->add_stage(stage, name_, index_, value);
}

void Element::operator+=(const Expr& value) const {
  Stage stage = new_stage(stage_, Stage::Kind::sum, condition_);
  stage.needed = needed_;
  builder_->add_stage(stage, name_, index_, value);
}

void Element::maximize(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::maximum, condition_), name_, index_, value);
}

void Element::minimize(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::minimum, condition_), name_, index_, value);
}

void Element::add_fold(Stage stage, const Index& next) const {
  stage.name = stage_;
  stage.kind = Stage::Kind::fold;
  stage.condition = condition_;
  stage.needed = needed_;
  stage.scanned = scanned_;
  builder_->add_stage(std::move(stage), name_, index_,
                      next.size() > 1 ? Halide::gather(next) : next[0]);
}

void Element::fold(const Index& initial, const std::function<Index(const Index&)>& step,
                   bool integers) const {
  Stage stage;
  const Index next = internal::within("in " + stage_, [&] {
    return define_steps(stage, integers ? Halide::Int(32) : builder_->definition.real, initial,
                        step);
  });
  add_fold(std::move(stage), next);
}

void Element::reduce(const Reducer& reducer, const Index& term) const {
  Stage stage;
  const Index next = internal::within("in " + stage_, [&] {
    return define_steps(stage, builder_->definition.real, reducer, term);
  });
  add_fold(std::move(stage), next);
}

void Element::scan(const Loop& loop, const Reducer& reducer, const Index& term) const {
  Element scanning = *this;
  scanning.scanned_ = internal::as_loop(loop);
  scanning.reduce(reducer, term);
}

void Element::scan(const Loop& loop, const Index& initial,
                   const std::function<Index(const Index&)>& step) const {
  Element scanning = *this;
  scanning.scanned_ = internal::as_loop(loop);
  scanning.fold(initial, step);
}

Expr Element::operator[](int component) const {
  const int s = internal::index_of(builder_->definition.stages, name_);
  const size_t count = s < 0 ? 1 : builder_->definition.stages[s].components();
  if (component < 0 || component >= static_cast<int>(count))
    fail("{} has {} values, and no value {}", name_, count, component);
  return builder_->read(name_, index_, component);
}

Expr Element::result() const {
  const int s = internal::index_of(builder_->definition.stages, name_);
  if (s < 0 || !builder_->definition.stages[s].reducer) fail("{} has no reducer", name_);
  const Stage& stage = builder_->definition.stages[s];
  return internal::substitute_state(stage.state_at(index_), stage.reducer->finish);
}

Expr Element::in_range() const {
  const internal::Definition& definition = builder_->definition;
  const int t = definition.readable(name_);
  if (t < 0 || !definition.operands[t].high.defined())
    fail("{} is no index tensor with a range", name_);
  const Expr value = internal::make_read(Halide::Int(64), {name_, index_});
  const Expr below = value <= Halide::cast<int64_t>(definition.operands[t].high);
  return definition.spec(t).low != kNone ? below && value >= 0 : below;
}

Element Element::where(const Expr& condition) const {
  Element result = *this;
  if (!condition.defined()) return result;
  result.condition_ = condition_.defined() ? condition_ && condition : condition;
  return result;
}

Element Element::between(const Loop& loop, const Expr& first, const Expr& end) const {
  return where(first <= loop && loop < end);
}

Element Element::until(const Loop& loop, const Expr& end) const {
  Element result = *this;
  result.needed_ = loop < end;
  return result;
}

Expr Tensor::present() const {
  const internal::Definition& definition = builder_->definition;
  const int t = definition.readable(name_);
  if (t >= 0 && builder_->signature.is_constant(t))
    return internal::make_symbol(internal::kPackedName) == 0;
  if (t < 0 || definition.spec(t).present == kNone) fail("{} is not an optional input", name_);
  return definition.symbol(definition.spec(t).present) != 0;
}

Expr Tensor::rounded(const Expr& value) const {
  const internal::Definition& definition = builder_->definition;
  const int t = internal::index_of(definition.operands, name_);
  if (t < 0 || is_integer(definition.operands[t].dtype))
    fail("{} has no storage type to round to", name_);
  return internal::make_rounding({definition.operands[t].dtype, cast(definition.real, value)});
}

void Op::describe(const std::string& text) { builder_->definition.interface.doc = text; }

void Op::relax_order() { builder_->definition.interface.relaxes_order = true; }

void Op::allow_int8() { builder_->definition.allows_int8 = true; }

void Op::types(const std::vector<DType>& allowed) {
  int bits = 0;
  for (const DType dtype : allowed) {
    if (is_integer(dtype))
      fail("T is a real type: give a tensor of {} a type of its own", internal::name_of(dtype));
    bits |= bit(dtype);
  }
  builder_->signature.types[0].allowed = static_cast<int16_t>(bits);
}

Type Op::type(const std::string& name, const std::vector<Type>& allowed,
              std::optional<DType> only_under) {
  internal::check_name("type", name);
  int bits = 0;
  bool or_t = false;
  for (const Type& type : allowed) {
    if (type.variable_ != 0) fail("the type {} may list only fixed types and T", name);
    if (type.fixed_ == i64)
      fail("the type {} cannot be i64: use indices() for an input, or a fixed type", name);
    if (type.fixed_) bits |= bit(*type.fixed_);
    or_t |= !type.fixed_;
  }
  Type result;
  result.variable_ =
      builder_->add_type(name, static_cast<int16_t>(bits), or_t || only_under, only_under);
  return result;
}

Tensor Op::declare(const std::string& name, const std::string& shape, Role role,
                   TensorOptions options) {
  internal::Definition& definition = builder_->definition;
  const auto view = [&](const Expr& param) {
    if (!param.defined()) return kNone;
    const int p = internal::index_of(definition.interface.params, internal::as_symbol(param));
    if (p < 0 || param.type().is_float()) fail("a view of {} must be an integer parameter", name);
    return builder_->signature.params[p].symbol;
  };
  if (role != Role::input && (options.absent || options.broadcast || options.broadcast_rows)) {
    fail("{} is written, so it can neither be absent nor broadcast", name);
  }
  if (options.encoding) fail("{} is written, so it cannot have an encoding", name);
  runtime::TensorSpec spec = new_spec(role);
  const Type& type = options.type;
  spec.type = static_cast<runtime::Id>(
      type.fixed_ ? builder_->add_type("", bit(*type.fixed_), false) : type.variable_);
  if (type.fixed_ == i64 && role != Role::output)
    fail("{} holds integers: declare it with indices()", name);
  spec.broadcast = options.broadcast        ? Broadcast::all
                   : options.broadcast_rows ? Broadcast::rows
                                            : Broadcast::none;
  spec.innermost = options.innermost.value_or(
      options.broadcast || options.last_axis.defined() ? Innermost::mostly_unit : Innermost::unit);
  spec.keeps_last = options.along.defined();
  spec.moved_axis = view(options.along.defined() ? options.along : options.last_axis);
  spec.split_axis = view(options.inner_size);
  if (options.in_place) {
    spec.like = static_cast<runtime::Id>(definition.readable(options.in_place->name_));
    const runtime::TensorSpec* input = spec.like != kNone ? &definition.spec(spec.like) : nullptr;
    if (role != Role::output || input == nullptr || input->role != Role::input ||
        input->type == kNone || input->present != kNone) {
      fail("{}: in_place is for an output, and names a required input", name);
    }
    spec.type = input->type;
    spec.moved_axis = input->moved_axis;
    spec.keeps_last = input->keeps_last;
    spec.split_axis = input->split_axis;
    if (input->broadcast == Broadcast::none) spec.innermost = input->innermost;
  } else if (role == Role::output && (options.last_axis.defined() || spec.split_axis != kNone)) {
    fail("{}: an output takes its views from the input that in_place names", name);
  }

  const int t = builder_->add_tensor(name, shape, spec, options.absent.has_value());
  definition.interface.tensors[t].after_params = options.absent && options.after_params;
  definition.operands[t].absent = options.absent.value_or(0);
  if (spec.like != kNone &&
      !std::ranges::equal(definition.operands[t].extents, definition.operands[spec.like].extents,
                          internal::same_value)) {
    fail("{} cannot be in place of {}: their shapes differ", name, options.in_place->name_);
  }
  if (options.constant) {
    if (role != Role::input || options.absent || definition.spec(t).has_rows != 0)
      fail("{}: a constant must be a required input with no `...`", name);
    if (builder_->signature.packable == 0)
      builder_->add_variant(
          {internal::kPackedName, name + " from the pack function, which then needs no data", {}},
          ParamKind::packed, 0);
    builder_->signature.packable |= 1 << t;
  }
  return {builder_, name, name};
}

Tensor Op::input(const std::string& name, const std::string& shape, const TensorOptions& options) {
  if (options.encoding) return encoded_input(name, shape, options, *options.encoding);
  return declare(name, shape, Role::input, options);
}

Tensor Op::output(const std::string& name, const std::string& shape, const TensorOptions& options) {
  return declare(name, shape, Role::output, options);
}

Tensor Op::inout(const std::string& name, const std::string& shape, const TensorOptions& options) {
  return declare(name, shape, Role::inout, options);
}

Tensor Op::indices(const std::string& name, const std::string& shape, const IndexOptions& options) {
  runtime::TensorSpec given = new_spec(Role::input);
  given.innermost = Innermost::any;
  const int t = builder_->add_tensor(name, shape, given, options.optional);
  builder_->definition.interface.tensors[t].after_params = options.optional && options.after_params;
  if (const Expr below = resolve(options.below); below.defined()) {
    runtime::TensorSpec& spec = builder_->signature.tensors[t];
    spec.low = options.negative ? kNone : builder_->writer.node(0);
    spec.high = builder_->writer.node(below);
    builder_->definition.operands[t].low = options.negative ? -1 : 0;
    builder_->definition.operands[t].high = below - 1;
    builder_->definition.interface.tensors[t].below = internal::to_text(below);
  }
  runtime::TensorSpec& spec = builder_->signature.tensors[t];
  if (options.offsets && (spec.low == kNone || spec.has_rows != 0 || spec.axes.count != 1))
    fail("{} has offsets, so it needs one axis and `below`, and cannot be negative", name);
  spec.offsets = options.offsets;
  return {builder_, name, name};
}

void Op::limit_check(const Tensor& indices, const Tensor& lengths, const Extent& per) {
  const internal::Definition& definition = builder_->definition;
  const auto find = [&](const Tensor& tensor, int rank) {
    const int t = definition.readable(tensor.name_);
    if (t < 0 || definition.spec(t).high == kNone || definition.spec(t).present != kNone ||
        definition.spec(t).has_rows != 0 || definition.spec(t).axes.count != rank)
      fail("limit_check: {} must be required indices with `below` and {} axes", tensor.name_, rank);
    return t;
  };
  const int t = find(indices, 2), of = find(lengths, 1);
  if (!internal::same_value(definition.operands[t].extents[0], definition.operands[of].extents[0]))
    fail("limit_check: {} must have a length for each row of {}", lengths.name_, indices.name_);
  builder_->signature.tensors[t].lengths = static_cast<runtime::Id>(of);
  builder_->signature.tensors[t].per = builder_->writer.node(resolve(per));
}

Param Op::param(const std::string& name, double fallback, const std::string& doc) {
  const Expr exact = builder_->add_param({name, doc, {}}, ParamKind::real, fallback);
  return {cast(builder_->definition.real, exact), exact};
}

Param Op::param(const std::string& name, const Expr& fallback, const std::string& doc) {
  const Expr given = builder_->add_param({name, doc, {}}, ParamKind::real, NAN);
  const Expr exact = select(is_nan(given), Halide::cast<double>(fallback), given);
  return {cast(builder_->definition.real, exact), exact};
}

Param Op::param(const std::string& name, int fallback, const std::string& doc) {
  const Expr value = builder_->add_param({name, doc, {}}, ParamKind::integer, fallback);
  return {value, Halide::cast<double>(value)};
}

Param Op::param(const std::string& name, Required, const std::string& doc) {
  const Expr value = builder_->add_param({name, doc, {}}, ParamKind::integer, NAN);
  return {value, Halide::cast<double>(value)};
}

Param Op::param(const std::string& name, bool fallback, const std::string& doc) {
  const Expr value = builder_->add_param({name, doc, {}}, ParamKind::boolean, fallback);
  return {value != 0, Halide::cast<double>(value)};
}

Param Op::choice(const std::string& name, const std::vector<std::string>& words,
                 const std::string& doc) {
  internal::check_words(name, words);
  const Expr value = builder_->add_param({name, doc, words}, ParamKind::choice, 0);
  return {value, Halide::cast<double>(value), words};
}

bool Op::variant(const std::string& name, bool fallback, const std::string& doc) {
  return builder_->add_variant({name, doc, {}}, ParamKind::boolean, fallback ? 1 : 0) != 0;
}

std::string Op::variant(const std::string& name, const std::vector<std::string>& words,
                        const std::string& doc) {
  internal::check_words(name, words);
  return words[builder_->add_variant({name, doc, words}, ParamKind::choice, 0)];
}

std::string Op::variant(const std::string& name, Required, const std::vector<std::string>& words,
                        const std::string& doc) {
  internal::check_words(name, words);
  return words[builder_->add_variant({name, doc, words}, ParamKind::choice, {})];
}

Index Op::list(const std::string& name, const std::vector<std::optional<int>>& fallback,
               const std::string& doc) {
  internal::check_c_name("parameter", name);
  Index values;
  for (const std::optional<int>& one : fallback) {
    const int length = values.empty() ? static_cast<int>(fallback.size()) : 0;
    values.push_back(
        builder_->add_param({fmt::format("{}[{}]", name, values.size()), doc, {}, name, length},
                            ParamKind::integer, one ? static_cast<double>(*one) : NAN));
  }
  return values;
}

std::string Op::path(const std::vector<Path>& paths) { return builder_->add_paths(*this, paths); }

int Op::size(const std::string& name, int fallback) { return builder_->add_size(name, fallback); }

Expr Op::dim(const std::string& name, const Expr& value) {
  internal::check_name("dimension", name);
  return builder_->add_derived(name, value);
}

Expr Op::dim(const std::string& text) const { return builder_->writer.parse_size(text); }

Expr Op::has_strided_rows() const {
  runtime::Id& symbol = builder_->signature.strided;
  if (symbol == kNone) symbol = builder_->writer.symbol("rows.strided", false);
  return builder_->definition.symbol(symbol) != 0;
}

void Op::require(const Expr& condition, const std::string& message) {
  SignatureWriter& writer = builder_->writer;
  SignatureWriter::append(builder_->signature.rules, {writer.node(condition), writer.text(message)},
                          "rules");
}

void Op::sliding_window(const Expr& batch, const WindowAxis& down, const WindowAxis& across) {
  SignatureWriter& writer = builder_->writer;
  const auto symbol = [&](const Expr& e) {
    const std::string name = internal::as_symbol(e);
    if (name.empty())
      fail("sliding_window needs a dimension or a parameter, not {}", internal::to_text(e));
    return writer.find_symbol(name);
  };
  const auto axis = [&](const WindowAxis& a) -> runtime::WindowAxis {
    return {symbol(a.input),  symbol(a.output), symbol(a.stride),
            symbol(a.before), symbol(a.after),  writer.node(a.span)};
  };
  builder_->signature.window = {1, symbol(batch), axis(down), axis(across)};
}

Expr Op::resolve(const Extent& extent) const {
  return extent.text_.empty() ? extent.value_ : dim(extent.text_);
}

Loop Op::loop(const std::string& name, const Extent& extent) {
  return Loop(builder_->add_loop(name, resolve(extent), false));
}

Loop Op::reduce(const std::string& name, const Extent& extent) {
  const Expr value = resolve(extent);
  if (!value.defined()) fail("the reduction {} needs an extent", name);
  return Loop(builder_->add_loop(name, value, true));
}

Tensor Op::stage(const std::string& name) {
  internal::check_name("stage", name);
  builder_->claim_stage_name(scope_ + name);
  return {builder_, scope_ + name, scope_ + name};
}

Tensor Op::stage(const std::string& name, const Tensor& output) {
  if (internal::index_of(builder_->definition.operands, output.name_) < 0) {
    fail("the stage {} cannot store to {}, which is not an output", name, output.name_);
  }
  return {builder_, output.name_, stage(name).name_};
}

Tensor Op::halide(const std::string& name, const std::string& shape,
                  const std::vector<Tensor>& inputs, Define define) {
  Tensor result = stage(name);
  Stage raw = new_stage(result.name_, Stage::Kind::halide);
  raw.type = builder_->definition.real;
  raw.define = std::move(define);
  for (const Tensor& input : inputs) raw.inputs.push_back(input.name_);
  const internal::Shape parsed = builder_->writer.parse_shape(shape, false);
  if (parsed.has_rows) raw.axes.push_back({"row", dim(internal::kRowsName)});
  for (const Expr& extent : parsed.extents)
    raw.axes.push_back({fmt::format("i{}", raw.axes.size()), extent});
  builder_->add_stage(std::move(raw), result.name_, {}, {});
  return result;
}

Op Op::scope(const std::string& name) const {
  internal::check_name("scope", name);
  return Op(builder_, scope_ + name + ".");
}

}  // namespace halyard
