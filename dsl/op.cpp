#include "dsl/op.h"

#include <cmath>

#include "dsl/internal/builder.h"

namespace halyard {

using internal::fail;
using internal::SignatureWriter;
using internal::Stage;
using runtime::kNone;
using runtime::ParamKind;
using runtime::Role;

namespace {

runtime::TensorSpec new_spec(Role role) {
  runtime::TensorSpec spec{};
  spec.role = role;
  spec.type = spec.like = spec.moved_axis = spec.split_axis = spec.low = spec.high = kNone;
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
    : Expr(builder->read(name, index)),
      builder_(std::move(builder)),
      name_(std::move(name)),
      stage_(std::move(stage)),
      index_(std::move(index)) {}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
void Element::operator=(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::pure, condition_), name_, index_, value);
}

void Element::operator+=(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::sum, condition_), name_, index_, value);
}

void Element::maximize(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::maximum, condition_), name_, index_, value);
}

void Element::minimize(const Expr& value) const {
  builder_->add_stage(new_stage(stage_, Stage::Kind::minimum, condition_), name_, index_, value);
}

Element Element::where(const Expr& condition) const {
  Element result = *this;
  result.condition_ = condition_.defined() ? condition_ && condition : condition;
  return result;
}

Expr Tensor::present() const {
  const internal::Definition& definition = builder_->definition;
  const int t = definition.readable(name_);
  if (t < 0 || definition.spec(t).present == kNone) fail("{} is not an optional input", name_);
  return definition.symbol(definition.spec(t).present) != 0;
}

Expr Tensor::rounded(const Expr& value) const {
  const internal::Definition& definition = builder_->definition;
  const int t = internal::index_of(definition.operands, name_);
  if (t < 0 || definition.spec(t).type == kNone) fail("{} has no storage type to round to", name_);
  return internal::make_rounding({definition.operands[t].dtype, cast(definition.real, value)});
}

void Op::describe(const std::string& text) { builder_->definition.interface.doc = text; }

void Op::types(const std::vector<DType>& allowed) {
  int bits = 0;
  for (const DType dtype : allowed) bits |= bit(dtype);
  builder_->signature.types[0].allowed = static_cast<int16_t>(bits);
}

Type Op::type(const std::string& name, const std::vector<Type>& allowed) {
  internal::check_name("type", name);
  int bits = 0;
  bool or_t = false;
  for (const Type& type : allowed) {
    if (type.variable_ != 0) fail("the type {} may list only fixed types and T", name);
    if (type.fixed_) bits |= bit(*type.fixed_);
    or_t |= !type.fixed_;
  }
  Type result;
  result.variable_ = builder_->add_type(name, static_cast<int16_t>(bits), or_t);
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
  if (role != Role::input && (options.absent || options.broadcast)) {
    fail("{} is written, so it can neither be absent nor broadcast", name);
  }
  runtime::TensorSpec spec = new_spec(role);
  const Type& type = options.type;
  spec.type = static_cast<runtime::Id>(
      type.fixed_ ? builder_->add_type("", bit(*type.fixed_), false) : type.variable_);
  spec.broadcasts = options.broadcast;
  spec.moved_axis = view(options.last_axis);
  spec.split_axis = view(options.inner_size);
  if (options.in_place) {
    spec.like = static_cast<runtime::Id>(definition.readable(options.in_place->name_));
    const runtime::TensorSpec* input = spec.like != kNone ? &definition.spec(spec.like) : nullptr;
    if (role != Role::output || input == nullptr || input->role != Role::input ||
        input->type == kNone || input->present != kNone || input->broadcasts != 0) {
      fail("{}: in_place is for an output, and names a required input that does not broadcast",
           name);
    }
    spec.type = input->type;
    spec.moved_axis = input->moved_axis;
    spec.split_axis = input->split_axis;
  } else if (role == Role::output && (spec.moved_axis != kNone || spec.split_axis != kNone)) {
    fail("{}: an output takes its views from the input that in_place names", name);
  }

  const int t = builder_->add_tensor(name, shape, spec, options.absent.has_value());
  definition.operands[t].absent = options.absent.value_or(0);
  if (spec.like != kNone &&
      !std::ranges::equal(definition.operands[t].extents, definition.operands[spec.like].extents,
                          internal::same_value)) {
    fail("{} cannot be in place of {}: their shapes differ", name, options.in_place->name_);
  }
  return {builder_, name, name};
}

Tensor Op::input(const std::string& name, const std::string& shape, const TensorOptions& options) {
  return declare(name, shape, Role::input, options);
}

Tensor Op::output(const std::string& name, const std::string& shape, const TensorOptions& options) {
  return declare(name, shape, Role::output, options);
}

Tensor Op::inout(const std::string& name, const std::string& shape, const TensorOptions& options) {
  return declare(name, shape, Role::inout, options);
}

Tensor Op::indices(const std::string& name, const std::string& shape, const IndexOptions& options) {
  const int t = builder_->add_tensor(name, shape, new_spec(Role::input), options.optional);
  if (const Expr below = resolve(options.below); below.defined()) {
    runtime::TensorSpec& spec = builder_->signature.tensors[t];
    spec.low = options.negative ? kNone : builder_->writer.node(0);
    spec.high = builder_->writer.node(below);
    builder_->definition.operands[t].low = options.negative ? -1 : 0;
    builder_->definition.operands[t].high = below - 1;
  }
  return {builder_, name, name};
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
  if (words.empty() || words.size() > runtime::kMaxChoices) {
    fail("{} must have from 1 to {} choices", name, runtime::kMaxChoices);
  }
  for (const std::string& word : words) internal::check_name("choice", word);
  const Expr value = builder_->add_param({name, doc, words}, ParamKind::choice, 0);
  return {value, Halide::cast<double>(value), words};
}

bool Op::variant(const std::string& name, bool fallback, const std::string& doc) {
  return builder_->add_selector({name, doc, {}}, fallback);
}

Expr Op::dim(const std::string& text) const { return builder_->writer.parse_size(text); }

void Op::require(const Expr& condition, const std::string& message) {
  SignatureWriter& writer = builder_->writer;
  SignatureWriter::append(builder_->signature.rules, {writer.node(condition), writer.text(message)},
                          "rules");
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
