// The half of Builder that takes an operator's signature.
#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/frontend/define.h"
#include "dsl/internal/frontend/regions.h"
#include "dsl/internal/ir/independence.h"
#include "dsl/op.h"

namespace halyard::internal {

using runtime::kNone;
using runtime::Role;

namespace {

const std::vector<std::string> kBooleans = {"false", "true"};
constexpr int16_t kAnyElement = -1;
constexpr int kMaxSize = 1 << 16;

std::string place_of(std::string_view fault, const std::map<std::string, std::string>& places) {
  for (const auto& [name, place] : places) {
    if (fault.starts_with("in " + name + ":") || fault.ends_with(" to " + name)) return place;
  }
  return places.at("");
}

}  // namespace

void check_words(const std::string& name, const std::vector<std::string>& words) {
  if (words.empty() || words.size() > runtime::kMaxChoices)
    fail("{} must have from 1 to {} choices", name, runtime::kMaxChoices);
  for (const std::string& word : words) check_name("choice", word);
}

Builder::Builder(const std::string& name, const Variant& wanted)
    : writer(signature, name), wanted_(wanted), types_{wanted.dtype} {
  definition.interface.name = name;
  signature.form = signature.strided = kNone;
  definition.variant = {wanted.dtype, {}, wanted.strided, {}, wanted.falls_back};
  definition.key = wanted.strided ? runtime::kStridedKey : 0;
  definition.real = Halide::Float(wanted.dtype == f64 ? 64 : 32);
  const auto usual = static_cast<int16_t>(bit(f32) | bit(f16) | bit(bf16));
  SignatureWriter::append(signature.types, {writer.text("T"), usual, 0, kAnyElement}, "types");
}

int Builder::add_type(const std::string& name, int16_t allowed, bool or_t,
                      std::optional<DType> only_under) {
  if ((allowed & (bit(u32) | bit(u64))) != 0) fail("an operator's tensor cannot be of u32 or u64");
  // Fixed types are variables without a name.
  for (int v = 1; v < signature.types.count; ++v) {
    if (name != signature.text(signature.types[v].name)) continue;
    if (!name.empty()) fail("the type {} is declared twice", name);
    if (signature.types[v].allowed == allowed) return v;
  }
  const int v = SignatureWriter::append(
      signature.types,
      {writer.text(name), allowed, or_t, only_under ? bit(*only_under) : kAnyElement}, "types");
  const auto types = definition.interface.allowed_types(v, wanted_.dtype);
  if (types.empty()) fail("the type {} allows nothing", name);
  DType dtype = or_t ? wanted_.dtype : types[0];
  if (const auto setting = wanted_.settings.find(name); setting != wanted_.settings.end()) {
    dtype = parse_dtype(setting->second);
    if (std::ranges::count(types, dtype) == 0) {
      fail("{} cannot be {} when T is {}", name, name_of(dtype), name_of(wanted_.dtype));
    }
  }
  if (!name.empty()) definition.variant.settings[name] = name_of(dtype);
  types_.push_back(dtype);
  return v;
}

int Builder::add_tensor(const std::string& name, const std::string& shape_text,
                        runtime::TensorSpec spec, bool optional) {
  Interface& interface = definition.interface;
  check_c_name("tensor", name);
  if (name == kPackedName)
    fail("tensor name {} is reserved in the generated C header", quote(name));
  if (index_of(interface.params, name) >= 0) fail("{} already names a parameter", quote(name));
  claim_stage_name(name);

  // Only a tensor that is always there can decide a size.
  const bool decides = spec.role != Role::output && !optional;
  const Shape shape = within(name + " " + shape_text, [&] {
    Shape parsed = writer.parse_shape(shape_text, decides);
    writer.set_axes(spec, parsed);
    return parsed;
  });
  for (const runtime::Derived& derived : signature.derived) {
    const std::string late = as_symbol(definition.symbol(derived.symbol));
    const auto uses = [&](const Expr& extent) { return symbols_in(extent).contains(late); };
    if (spec.role == Role::output || std::ranges::none_of(shape.extents, uses)) continue;
    if (!optional) fail("{} is an input, and {} is known only after the inputs", name, late);
    spec.late = 1;
  }
  const auto is_solved = [](const runtime::AxisSpec& axis) { return axis.solution != kNone; };
  if (spec.broadcast == runtime::Broadcast::all && std::ranges::any_of(spec.axes, is_solved))
    fail("{} broadcasts, so an axis that has a new dimension must be that alone", name);
  if (spec.keeps_last != 0 &&
      (!shape.has_rows || spec.axes.count > 2 || spec.axes.count < (decides ? 2 : 1)))
    fail("{} is seen along an axis, so its shape is like [..., A, I], or [..., I] for an output",
         name);
  const auto has_rows = [](const auto& t) { return t.has_rows != 0; };
  if (shape.has_rows && !decides && std::ranges::none_of(signature.tensors, has_rows)) {
    fail("{} has `...` before any required input does", name);
  }
  if (spec.type > 0 && signature.types[spec.type].or_t != 0 && !interface.uses_type(0)) {
    fail("{} may have T's type, so a tensor of type T must come before it", name);
  }

  spec.name = writer.text(name);
  spec.field = optional ? signature.fields++ : kNone;
  spec.present = optional ? writer.symbol(name + ".present", false) : kNone;
  spec.wide = spec.type == kNone ? writer.symbol(name + ".wide", false) : kNone;
  Operand operand{name, spec.type == kNone ? DType::i64 : types_[spec.type], shape.extents, 0, {},
                  {}};
  if (shape.has_rows) operand.extents.insert(operand.extents.begin(), make_symbol(kRowsName));
  if (spec.type != kNone) definition.key |= runtime::type_key(spec.type, operand.dtype);
  definition.operands.push_back(std::move(operand));
  interface.tensors.push_back({name, shape_text});
  return SignatureWriter::append(signature.tensors, spec, "tensors");
}

Expr Builder::add_param(Interface::Param param, runtime::ParamKind kind, double fallback) {
  const std::string name = param.name.substr(0, param.name.find('['));
  check_c_name("parameter", name);
  if (index_of(definition.operands, name) >= 0) fail("{} already names a tensor", quote(name));
  if (param.length > 0 ? writer.find_symbol(name) != kNone
                       : writer.find_symbol(param.name + "[0]") != kNone)
    fail("{} already names a dimension or a parameter", quote(name));
  const runtime::Id symbol = writer.symbol(param.name, kind == runtime::ParamKind::real);
  const auto choices =
      static_cast<int16_t>(kind == runtime::ParamKind::boolean ? 2 : param.choices.size());
  SignatureWriter::append(
      signature.params,
      {kind, symbol, signature.fields++, writer.constant(fallback), choices, kNone, kNone},
      "parameters");
  definition.interface.params.push_back(std::move(param));
  return definition.symbol(symbol);
}

std::pair<runtime::Id, int> Builder::add_selector(const Interface::Selector& selector,
                                                  int fallback) {
  auto& selectors = definition.interface.selectors;
  const auto place = static_cast<runtime::Id>(selectors.size());
  if (place == runtime::kMaxSelectors) fail("too many variants: the limit is {}", place);
  selectors.push_back(selector);
  int value = fallback;
  if (const auto setting = wanted_.settings.find(selector.name);
      setting != wanted_.settings.end()) {
    value = selector.values == kBooleans
                ? (parse_bool(selector.name, setting->second) ? 1 : 0)
                : parse_choice(selector.name, setting->second, selector.values);
  }
  definition.variant.settings[selector.name] = selector.values[value];
  definition.key |= runtime::selector_key(place, value);
  return {place, value};
}

int Builder::add_variant(const Interface::Param& param, runtime::ParamKind kind,
                         std::optional<int> fallback) {
  const bool choice = kind == runtime::ParamKind::choice;
  if (choice && signature.form == kNone) signature.form = signature.params.count;
  add_param(param, kind, fallback ? static_cast<double>(*fallback) : NAN);
  const auto [place, value] =
      add_selector({param.name, choice ? param.choices : kBooleans}, fallback.value_or(0));
  runtime::ParamSpec& spec = signature.params[signature.params.count - 1];
  spec.selector = place;
  if (choice) spec.words = writer.words(param.choices);
  return value;
}

Expr Builder::add_derived(const std::string& name, const Expr& value) {
  if (value.type() != Halide::Int(32)) fail("{} must be an integer", name);
  const runtime::Id node = writer.node(value), symbol = writer.symbol(name, false);
  SignatureWriter::append(signature.derived, {symbol, node, kNone, kNone}, "derived dimensions");
  return definition.symbol(symbol);
}

int Builder::add_size(const std::string& name, int fallback) {
  check_name("size", name);
  const auto set = wanted_.sizes.find(name);
  const int value = set != wanted_.sizes.end() ? set->second : fallback;
  if (value < 1 || value > kMaxSize)
    fail("the size {} is {}, expected 1 to {}", name, value, kMaxSize);
  if (!definition.variant.sizes.emplace(name, value).second)
    fail("the size {} is declared twice", name);
  return value;
}

Definition Builder::finish(const Op& op) {
  if (schedule_paths && !definition.variant.settings.contains(kPathName)) {
    if (const auto paths = schedule_paths(op); !paths.empty()) add_paths(op, {paths.back()});
  }
  for (const auto& [name, value] : wanted_.settings) {
    if (definition.variant.settings.contains(name)) continue;
    std::vector<std::string> known;
    for (const auto& setting : definition.variant.settings) known.push_back(setting.first);
    throw Error(unknown("variant or type variable", name, known));
  }
  for (const Stage& stage : definition.stages) {
    if (stage.kind != Stage::Kind::store) continue;
    SignatureWriter::append(signature.stores, static_cast<runtime::Id>(stage.tensor), "stores");
  }
  if (signature.stores.count == 0) fail("nothing is stored to an output");

  for (const bool outputs : {false, true}) {
    for (int t = 0; t < signature.tensors.count; ++t) {
      runtime::TensorSpec& spec = signature.tensors[t];
      if ((spec.role == Role::output) != outputs) continue;
      spec.argument = spec.field == kNone ? signature.arguments++ : kNone;
      if (spec.role != Role::input && std::ranges::count(signature.stores, t) == 0) {
        fail("nothing is stored to {}", definition.operands[t].name);
      }
    }
  }
  infer_regions(definition);
  signature.rows_independent = rows_are_independent(definition);
  if (on_schedule_path_) apply_path_condition();
  return definition;
}

Definition define(const std::string& name, const std::function<void(Op&)>& algorithm,
                  const Variant& variant) {
  check_name("operator", name);
  return within(name, [&] {
    const auto builder = std::make_shared<Builder>(name, variant);
    builder->definition.algorithm = algorithm;
    Op op(builder);
    try {
      algorithm(op);
    } catch (const Halide::Error& e) {
      fail("an expression is malformed: {}", e.what());
    }
    try {
      return builder->finish(op);
    } catch (const Error& e) {
      if (builder->places.empty()) throw;
      fail("{} ({})", e.what(), place_of(e.what(), builder->places));
    }
  });
}

}  // namespace halyard::internal
