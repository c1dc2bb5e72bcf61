#include "generators/internal/javascript.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "dsl/internal/frontend/signatures.h"
#include "generators/internal/c_writer.h"

namespace halyard::internal {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::string js_string(const std::string& text) {
  return OrderedJson(text).dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
}

JavaScript with_parts(const std::string& name, const std::string& what, const std::string& last,
                      const std::string& declarations) {
  const std::string title = fmt::format("// {}: {} by Halyard {}.\n", name, what, HALYARD_VERSION);
  JavaScript text{fmt::format("{}const NAME = {};\n", title, js_string(name)),
                  title + embedded_text("runtime/javascript/types.d.mts") + declarations};
  for (const std::string& part : {std::string("instance"), std::string("tensors"), last})
    text.module += "\n" + embedded_text("runtime/javascript/" + part + ".mjs");
  return text;
}

// A union of string literals.
std::string any_of(const OrderedJson& words) {
  std::vector<std::string> literals;
  for (const OrderedJson& word : words) literals.push_back(word.dump());
  return fmt::format("{}", fmt::join(literals, " | "));
}

bool has_type_t(const OrderedJson& tensor) { return tensor.value("type_variable", "") == "T"; }

std::string element_type(const OrderedJson& tensor) {
  if (has_type_t(tensor)) return "T";
  std::string types = any_of(tensor["types"]);
  replace_all(types, "\"T\"", "T");
  return types;
}

std::string param_type(const OrderedJson& param) {
  if (param.contains("choices")) return any_of(param["choices"]);
  if (param.contains("list")) return "number | readonly number[]";
  return param["kind"] == "boolean" ? "boolean" : "number";
}

std::string one_or_tuple(const std::vector<std::string>& types) {
  return types.size() == 1 ? types[0] : fmt::format("[{}]", fmt::join(types, ", "));
}

// Without the types and the choices that the library has no kernels for.
OrderedJson signature_as_generated(const LibraryOperator& op) {
  std::map<std::string, std::set<std::string>> generated;
  for (const Variant& variant : op.variants) {
    generated["T"].insert(name_of(variant.dtype));
    for (const auto& [setting, value] : variant.settings) generated[setting].insert(value);
  }
  const auto narrow = [&](OrderedJson& words, const std::string& setting) {
    if (!generated.contains(setting)) return;
    std::erase_if(words.get_ref<OrderedJson::array_t&>(),
                  [&](const OrderedJson& word) { return !generated[setting].contains(word); });
  };
  OrderedJson signature = OrderedJson::parse(signatures_json({op.interface}))["operators"][0];
  for (OrderedJson& tensor : signature["tensors"]) {
    if (has_type_t(tensor)) narrow(tensor["types"], "T");
  }
  for (OrderedJson& param : signature["params"]) {
    if (!param.contains("choices")) continue;
    const OrderedJson fallback =
        param["default"].is_null() ? nullptr : param["choices"][param["default"].get<size_t>()];
    narrow(param["choices"], param["name"]);
    if (std::ranges::count(param["choices"], fallback) == 0) param["default"] = nullptr;
  }
  return signature;
}

std::string method_of(const OrderedJson& op) {
  std::map<int, std::string> required;
  std::vector<std::string> parameters, options, results, outs;
  for (const OrderedJson& tensor : op["tensors"]) {
    const std::string name = tensor["name"], element = element_type(tensor);
    const std::string input =
        fmt::format("Input<{}>{}", element, tensor.contains("constant") ? " | Packed" : "");
    if (tensor["role"] != "input") results.push_back(fmt::format("Tensor<{}>", element));
    if (tensor["role"] == "output") {
      outs.push_back(input + " | null");
    } else if (tensor.contains("argument")) {
      // With a $, no name is one of JavaScript's keywords.
      required[tensor["argument"]] = fmt::format("${}: {}", name, input);
    } else {
      options.push_back(fmt::format("{}?: {} | null", name, input));
    }
  }
  bool needs_options = false;
  for (const OrderedJson& param : op["params"]) {
    const bool is_needed = param["default"].is_null() && param["kind"] != "real";
    const std::string option =
        fmt::format("{}{}: {}", param.value("list", param["name"].get<std::string>()),
                    is_needed ? "" : "?", param_type(param));
    if (param["kind"] != "packed" && std::ranges::count(options, option) == 0)
      options.push_back(option);
    needs_options |= is_needed;
  }
  if (!outs.empty()) options.push_back("out?: " + one_or_tuple(outs));
  for (const auto& [position, text] : required) parameters.push_back(text);
  parameters.push_back(fmt::format("options{}: {{\n      {}\n    }}", needs_options ? "" : "?",
                                   fmt::join(options, ";\n      ")));
  // An array alone does not give T, which is then the first that it may be.
  const auto typed = std::ranges::find_if(op["tensors"], has_type_t);
  const OrderedJson types =
      typed != op["tensors"].end() ? typed->at("types") : OrderedJson::array({"f32"});
  return fmt::format("  /** {} */\n  {}<T extends {} = {}>(\n    {},\n  ): {};\n",
                     commented(op["doc"].get<std::string>()), op["name"].dump(), any_of(types),
                     types[0].dump(), fmt::join(parameters, ",\n    "), one_or_tuple(results));
}

}  // namespace

JavaScript javascript_for_operators(const std::string& name,
                                    const std::vector<LibraryOperator>& ops) {
  std::string methods;
  for (const LibraryOperator& op : ops) methods += method_of(signature_as_generated(op));
  return with_parts(name, "operators generated", "operators",
                    fmt::format(R"(
/** It takes the place of the weights that it was made from. */
export interface Packed {{
  readonly packed: object;
}}

export interface Operators {{
{}}}

export interface Library extends Memory {{
  ops: Operators;
  /** Takes the arguments of a call, and lays out its constant weights. */
  pack<Name extends keyof Operators>(name: Name, ...given: Parameters<Operators[Name]>): Packed;
}}

export function load(options?: Options): Promise<Library>;
)",
                                methods));
}

JavaScript javascript_for_model(const std::string& name, const std::vector<NamedType>& inputs,
                                const std::vector<NamedType>& outputs) {
  const auto members = [](const char* kind, const std::vector<NamedType>& ports) {
    std::string text;
    for (const auto& [port, dtype] : ports)
      text += fmt::format("  {}: {}<\"{}\">;\n", js_string(port), kind, name_of(dtype));
    return text;
  };
  return with_parts(name, "a model compiled", "model",
                    fmt::format(R"(
export interface Inputs {{
{}}}

export interface Outputs {{
{}}}

/** A size that is not fixed is given by its name. */
export interface Port {{
  name: string;
  dtype: DType;
  shape: (number | string)[];
}}

export interface Model extends Memory {{
  inputs: Port[];
  outputs: Port[];
  run(inputs: Inputs): Outputs;
}}

/** By default, the weights are the .safetensors file beside this module. */
export function load(options?: Options & {{ weights?: Source }}): Promise<Model>;
)",
                                members("Input", inputs), members("Tensor", outputs)));
}

}  // namespace halyard::internal
