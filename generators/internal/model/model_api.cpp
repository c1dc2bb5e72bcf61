#include "generators/internal/model/model_api.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

using Ports = std::vector<Graph::Port>;

std::string introduction(const std::string& name, const ModelTables& model,
                         const VendorLibrary* vendor) {
  std::string text = fmt::format(
      "{}: a model compiled by Halyard {} for {}.\n * Link with -l{}{} -lm -ldl -pthread.\n *\n",
      name, HALYARD_VERSION, info(model.backend).title, name,
      vendor != nullptr ? fmt::format(" {}", fmt::join(vendor->libraries, " ")) : "");
  const auto list = [&](const char* kind, const Ports& ports) {
    for (size_t i = 0; i < ports.size(); ++i)
      text += paragraph(
          fmt::format("  {} {}: {}, {}", kind, i, type_text(ports[i].value), quote(ports[i].name)));
  };
  list("input", model.cut.graph.inputs());
  list("output", model.cut.graph.outputs());
  return text + R"( *
 * A null context means the defaults. Threads may run one model at once, each with a workspace of its
 * own. On a GPU, a run returns once its work is in the context's stream or queue.)";
}

std::string signature_json(const ModelTables& model) {
  const auto list = [](const Ports& ports) {
    nlohmann::json json = nlohmann::json::array();
    for (const auto& [name, value] : ports)
      json.push_back({{"name", name}, {"dtype", name_of(value.dtype())}, {"shape", value.shape()}});
    return json;
  };
  return nlohmann::json{{"version", 1},
                        {"target", info(model.backend).name},
                        {"inputs", list(model.cut.graph.inputs())},
                        {"outputs", list(model.cut.graph.outputs())}}
      .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

class Writer : public CWriter {
 public:
  Writer(const std::string& name, const ModelTables& model, const SafetensorsFile& weights,
         const VendorLibrary* vendor)
      : CWriter(name, introduction(name, model, vendor)), model_(model) {
    add_tables(weights, vendor);
    add_functions();
  }

 private:
  // Returns its name.
  std::string add_array(const char* type, const Words& items) {
    std::string name = fmt::format("list{}", arrays_++);
    text_.source += fmt::format("constexpr std::array<{}, {}> {} = {{{{{}}}}};\n", type,
                                items.size(), name, fmt::join(items, ",\n"));
    return name;
  }

  std::string add_operands(const std::vector<runtime::Operand>& operands) {
    Words items;
    for (const runtime::Operand& o : operands) {
      items.push_back(fmt::format("{{{}, {}, {}, rt::Element::{}, {}, {{{}}}, {{{}}}}}", o.tensor,
                                  o.buffer, o.offset, name_of(o.element), o.rank,
                                  fmt::join(o.shape, ","), fmt::join(o.strides, ",")));
    }
    return add_array("rt::Operand", items);
  }

  std::string add_steps(const std::string& operators) {
    Words items;
    for (size_t s = 0; s < model_.steps.size(); ++s) {
      const ModelTables::Step& step = model_.steps[s];
      Words params;
      for (const int64_t word : step.params)
        params.push_back(fmt::format("int64_t({}U)", static_cast<uint64_t>(word)));
      const std::string operands = add_operands(model_.lowered.steps[s].operands);
      items.push_back(fmt::format("{{{}, &{}[{}], {}, {}, {}}}", c_string(step.title), operators,
                                  step.op, operands, add_array("int64_t", params),
                                  model_.lowered.steps[s].offloaded));
    }
    return add_array("rt::Step", items);
  }

  void add_tables(const SafetensorsFile& weights, const VendorLibrary* vendor) {
    Words ops, titles, buffers;
    for (const ModelTables::Operator& op : model_.ops) {
      add_table(op.library, std::to_string(ops.size()));
      ops.push_back(fmt::format("tables::of_{}::op", ops.size()));
    }
    for (const auto& port : model_.cut.graph.inputs())
      titles.push_back(c_string("input " + quote(port.name)));
    for (const auto& port : model_.cut.graph.outputs())
      titles.push_back(c_string("output " + quote(port.name)));
    for (const runtime::Buffer& b : model_.lowered.buffers)
      buffers.push_back(fmt::format("{{rt::Buffer::Home({}), {}, {}, {}U}}",
                                    static_cast<int>(b.home), b.place, b.bytes, b.checksum));
    const std::string open = vendor != nullptr ? "halyard_open_" + vendor->name : "nullptr";
    if (vendor != nullptr)
      text_.source += fmt::format("extern \"C\" halyard_status {}(rt::Vendor*&);\n", open);

    text_.source += fmt::format("namespace tables {{\nconstexpr unsigned char header[] = {{{}}};\n",
                                byte_list(weights.header.data(), weights.header.size()));
    const std::string backend = info(model_.backend).name,
                      operators = add_array("rt::Operator", ops);
    const Words fields = {c_string(name_),
                          "rt::Backend::" + backend,
                          model_.backend == Backend::cpu ? "nullptr" : "rt::" + backend + "_driver",
                          open,
                          add_operands(model_.lowered.inputs),
                          add_operands(model_.lowered.outputs),
                          add_array("const char*", titles),
                          add_array("rt::Buffer", buffers),
                          add_steps(operators),
                          operators,
                          "header",
                          std::to_string(weights.bytes)};
    text_.source +=
        fmt::format("constexpr rt::ModelTable model = {{{}}};\n}}\n", fmt::join(fields, ", "));
  }

  void add_functions() {
    const std::string type = claim(name_ + "_model"), upper = upper_case(name_),
                      context = "const halyard_context* context";
    std::string& header = text_.header;
    header += fmt::format("\ntypedef struct {0} {0};\n\nenum {{ {1} = {2}, {3} = {4} }};\n", type,
                          claim(upper + "_INPUTS"), model_.lowered.inputs.size(),
                          claim(upper + "_OUTPUTS"), model_.lowered.outputs.size());
    header +=
        "\n/* Each gives a tensor that lacks only its data; or, if there is no such one, has -1 "
        "axes. */\n";
    for (const char* kind : {"input", "output"}) {
      add_function(
          "DLTensor", kind, {"int32_t index"},
          fmt::format("return rt::tensor_of(tables::model.backend, tables::model.{}s, index);",
                      kind));
    }
    header += fmt::format(
        "\n/* Reads {}.safetensors, and lays it out for this machine. Runs use at most the "
        "context's\n * threads. After a failure the model is null. */\n",
        name_);
    add_function("halyard_status", "load", {context, "const char* weights_path", type + "** model"},
                 "return rt::load_model(tables::model, context, weights_path, "
                 "reinterpret_cast<rt::Model**>(model));");
    header +=
        "\n/* The bytes that context.workspace must have. It keeps nothing from one run to the "
        "next. */\n";
    add_function("size_t", "workspace", {"const " + type + "* model"},
                 "return model ? reinterpret_cast<const rt::Model*>(model)->workspace_bytes : 0;");
    header +=
        "\n/* Each array has its tensors in order. They are compact, and what is written overlaps "
        "nothing. */\n";
    add_function(
        "halyard_status", "run",
        {context, "const " + type + "* model", "const DLTensor* inputs", "const DLTensor* outputs"},
        "return rt::run_model(tables::model, context, reinterpret_cast<const rt::Model*>(model), "
        "inputs, outputs);");
    header +=
        "\n/* Once its runs are done. On a GPU, the context must name the one that it was loaded "
        "in. */\n";
    add_function(
        "halyard_status", "free", {context, type + "* model"},
        "return rt::free_model(tables::model, context, reinterpret_cast<rt::Model*>(model));");
    header += "\n/* Unloads the kernels from a GPU's context, once nothing there needs them. */\n";
    add_function("halyard_status", "release", {context},
                 "return rt::release_model(tables::model, context);");
    header += "\n/* For bindings: the names, types and shapes above, as versioned JSON. */\n";
    add_function("const char*", "signature", {"void"},
                 fmt::format("return {};", c_string(signature_json(model_))));
    header += "\n";
  }

  const ModelTables& model_;
  int arrays_ = 0;
};

}  // namespace

LibraryText write_model_api(const std::string& name, const ModelTables& model,
                            const SafetensorsFile& weights, const VendorLibrary* vendor) {
  return Writer(name, model, weights, vendor).finish("runtime/model/model.h");
}

}  // namespace halyard::graph::internal
