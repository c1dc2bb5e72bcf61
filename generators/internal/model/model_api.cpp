#include "generators/internal/model/model_api.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/text.h"

namespace halyard::graph::internal {
namespace {

using Ports = std::vector<Graph::Port>;

// Its sizes, where those are the same in all of the model's programs.
std::vector<std::optional<Dim>> common_dims(const ModelTables& model, bool is_output,
                                            size_t index) {
  const auto dims_in = [&](const Cut& cut) {
    return is_output ? cut.graph.outputs()[index].value.dims()
                     : cut.graph.inputs()[index].value.node().shape;
  };
  const Dims first = dims_in(model.cut);
  std::vector<std::optional<Dim>> dims(first.begin(), first.end());
  for (const Cut& other : model.cut.alternatives) {
    const Dims own = dims_in(other);
    for (size_t i = 0; is_output && i < dims.size(); ++i) {
      if (own.size() != dims.size() || own[i].text() != first[i].text()) dims[i].reset();
    }
  }
  return dims;
}

// An input's are as the model declares them, though its operators may allow just one size.
nlohmann::json shape_json(const ModelTables& model, bool is_output, size_t index) {
  nlohmann::json shape = nlohmann::json::array();
  for (const std::optional<Dim>& dim : common_dims(model, is_output, index)) {
    const Symbolic* symbolic = dim && !is_output ? dim->symbolic() : nullptr;
    shape.push_back(!dim                  ? nlohmann::json("?")
                    : symbolic != nullptr ? nlohmann::json(symbolic->symbols->text(symbolic->terms))
                    : dim->known()        ? nlohmann::json(dim->fixed())
                                          : nlohmann::json(dim->text()));
  }
  return shape;
}

std::string word_of(const nlohmann::json& size) {
  return size.is_string() ? size.get<std::string>() : size.dump();
}

std::string introduction(const std::string& name, const ModelTables& model,
                         const VendorLibrary* vendor) {
  std::string text = fmt::format(
      "{}: a model compiled by Halyard {} for {}.\n * On Linux, link with -l{}{} -lm -ldl "
      "-pthread.\n *\n",
      name, HALYARD_VERSION, info(model.backend).title, name,
      vendor != nullptr ? fmt::format(" {}", fmt::join(vendor->libraries, " ")) : "");
  const auto list = [&](bool is_output, const Ports& ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      const nlohmann::json shape = shape_json(model, is_output, i);
      const auto cache =
          std::ranges::find(model.caches, is_output ? static_cast<int>(i) : -1, &Cache::present);
      text += paragraph(fmt::format(
          "  {} {}: {}[{}], {}{}", is_output ? "output" : "input", i,
          name_of(ports[i].value.dtype()), fmt::join(shape | std::views::transform(word_of), ", "),
          quote(ports[i].name),
          cache != model.caches.end()
              ? fmt::format("; may extend input {} along axis {}", cache->past, cache->axis)
              : ""));
    }
  };
  list(false, model.cut.graph.inputs());
  list(true, model.cut.graph.outputs());
  return text + R"( *
 * A null context means the defaults. Threads may run one model at once, each with a workspace of its
 * own. On a GPU, a run returns once its work is in the context's stream or queue.)";
}

std::string signature_json(const ModelTables& model) {
  const auto list = [&](bool is_output, const Ports& ports) {
    nlohmann::json json = nlohmann::json::array();
    for (const auto& [name, value] : ports)
      json.push_back({{"name", name},
                      {"dtype", name_of(value.dtype())},
                      {"shape", shape_json(model, is_output, json.size())}});
    return json;
  };
  nlohmann::json outputs = list(true, model.cut.graph.outputs());
  for (const auto& [past, present, axis] : model.caches)
    outputs[present]["extends"] = {{"input", past}, {"axis", axis}};
  const auto needs_bound = [](const ModelTables::Program& program) {
    return std::ranges::any_of(program.readings, [&](const runtime::Reading& r) {
      return r.is_size && program.table.sizes[r.most].value >= kHugeSize;
    });
  };
  return nlohmann::json{{"version", 1},
                        {"target", info(model.backend).name},
                        {"inputs", list(false, model.cut.graph.inputs())},
                        {"outputs", outputs},
                        {"needs_bound", std::ranges::any_of(model.programs, needs_bound)}}
      .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string initializer(const runtime::Operand& o) {
  return fmt::format("{{{}, {}, rt::Element::{}, {}, {}, {{{}}}, {{{}}}}}", o.tensor, o.buffer,
                     o.element == boolean ? "boolean" : name_of(o.element), o.rank, o.offset,
                     fmt::join(o.shape | std::views::take(o.rank), ","),
                     fmt::join(o.strides | std::views::take(o.rank), ","));
}

std::string initializer(int64_t word) {
  return fmt::format("int64_t({}U)", static_cast<uint64_t>(word));
}

template <class Enum>
  requires std::is_enum_v<Enum>
std::string initializer(Enum value, const char* type) {
  return fmt::format("rt::{}({})", type, static_cast<int>(value));
}

std::string initializer(const runtime::Size& s) {
  return fmt::format("{{{}, {}, {}, {}}}", initializer(s.op, "SizeOp"), s.a, s.b,
                     initializer(s.value));
}
std::string initializer(const runtime::SizeRule& r) {
  return fmt::format("{{{}, {}, {}, {}, {}}}", c_string(r.text),
                     initializer(r.kind, "SizeRule::Kind"), r.left, r.right, r.stage);
}
std::string initializer(const runtime::Port& p) {
  return fmt::format("{{{}, {}, {}, {}}}", initializer(p.operand), p.cache_axis, p.capacity,
                     p.past);
}
std::string initializer(const runtime::Buffer& b) {
  return fmt::format("{{{}, {}, {}, {}}}", initializer(b.home, "Buffer::Home"), b.place, b.bytes,
                     b.stage);
}
std::string initializer(const runtime::SizedParam& p) {
  return fmt::format("{{{}, {}, {}}}", p.field, initializer(p.form, "SizedParam::Form"), p.value);
}
std::string initializer(const runtime::InputReading& r) {
  return fmt::format("{{{}, {}}}", r.symbol, initializer(r.element));
}
std::string initializer(const runtime::Reading& r) {
  return fmt::format("{{{}, {}, {}, {}}}", c_string(r.title), r.symbol, r.most, r.is_size);
}
std::string initializer(const runtime::Weight& w) {
  return fmt::format("{{{}, {}, {}U}}", w.place, w.bytes, w.checksum);
}
std::string initializer(const std::string& text) { return text; }

// Each points only to those before it.
constexpr auto kTableTypes = std::to_array<std::string_view>(
    {"int64_t", "rt::Operand", "rt::SizedParam", "rt::Size", "rt::SizeRule", "rt::Port",
     "rt::Buffer", "rt::Step", "rt::InputReading", "rt::Reading", "rt::PortInfo",
     "rt::ModelProgram", "rt::Operator", "rt::Weight"});

class Writer : public CWriter {
 public:
  Writer(const std::string& name, const ModelTables& model, const SafetensorsFile& weights,
         const VendorLibrary* vendor)
      : CWriter(name, introduction(name, model, vendor), {"runtime/api.h", "runtime/model/api.h"}),
        model_(model) {
    add_tables(weights, vendor);
    add_functions();
    const auto types_of = [](const Ports& ports) {
      std::vector<NamedType> types;
      for (const auto& [port, value] : ports) types.push_back({port, value.dtype()});
      return types;
    };
    text_.javascript = javascript_for_model(name, types_of(model.cut.graph.inputs()),
                                            types_of(model.cut.graph.outputs()));
  }

 private:
  // Returns a span of them. All those of a type are in one array, since GCC's time grows with the
  // square of the number of arrays. Equal ones are written once.
  template <class Item>
  std::string add_array(const char* type, const std::vector<Item>& items) {
    if (items.empty()) return "{}";
    std::string body;
    for (const Item& item : items) body += initializer(item) + ",\n";
    const auto place = std::ranges::find(kTableTypes, std::string_view(type)) - kTableTypes.begin();
    Array& array = arrays_.at(place);
    const auto [entry, fresh] = array.starts.try_emplace(body, array.size);
    if (fresh) array.body += body, array.size += items.size();
    return fmt::format("{{list{} + {}, {}}}", place, entry->second, items.size());
  }

  std::string add_program(const ModelTables::Program& program) {
    Words steps;
    for (const ModelTables::Step& step : program.steps) {
      const Words fields = {c_string(step.title),
                            initializer(step.kind, "Step::Kind"),
                            step.op < 0 ? "nullptr" : fmt::format("&of_{}::op", step.op),
                            add_array("rt::Operand", step.operands),
                            add_array("int64_t", step.params),
                            add_array("rt::SizedParam", step.sized)};
      steps.push_back(fmt::format("{{{}, {}, {}, {}, {}}}", fmt::join(fields, ", "), step.pack,
                                  step.first, step.counter, step.count));
    }
    const Words fields = {add_array("rt::Size", program.table.sizes),
                          add_array("rt::SizeRule", program.rules),
                          add_array("rt::Port", program.ports),
                          add_array("rt::Buffer", program.buffers),
                          add_array("rt::Step", steps),
                          add_array("rt::InputReading", program.input_readings),
                          add_array("rt::Reading", program.readings)};
    return fmt::format("{{{}, {}, {}}}", fmt::join(fields, ", "), program.run_count,
                       program.is_static());
  }

  std::string add_ports(bool is_output, const Ports& ports) {
    Words items;
    for (const auto& [name, value] : ports) {
      const nlohmann::json sizes = shape_json(model_, is_output, items.size());
      Shape shape, strides(sizes.size(), 1);
      Words names;
      for (const nlohmann::json& size : sizes)
        shape.push_back(size.is_string() ? -1 : size.get<int64_t>()),
            names.push_back(c_string(word_of(size)));
      for (size_t i = shape.size(); i-- > 1;)
        strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
      items.push_back(fmt::format("{{{}, {}, {}, {{{}}}, {{{}}}, {{{}}}}}",
                                  c_string((is_output ? "output " : "input ") + quote(name)),
                                  initializer(value.dtype(), "Element"), shape.size(),
                                  fmt::join(shape, ","), fmt::join(strides, ","),
                                  fmt::join(names, ",")));
    }
    return add_array("rt::PortInfo", items);
  }

  void add_tables(const SafetensorsFile& weights, const VendorLibrary* vendor) {
    Words ops, programs;
    for (const ModelTables::Operator& op : model_.ops) {
      add_table(op.library, std::to_string(ops.size()));
      ops.push_back(fmt::format("of_{}::op", ops.size()));
    }
    const std::string open = vendor != nullptr ? "halyard_open_" + vendor->name : "nullptr";
    if (vendor != nullptr)
      text_.source += fmt::format("extern \"C\" halyard_status {}(rt::Vendor*&);\n", open);

    text_.source += fmt::format("namespace tables {{\nconstexpr unsigned char header[] = {{{}}};\n",
                                byte_list(weights.header.data(), weights.header.size()));
    for (const ModelTables::Program& program : model_.programs)
      programs.push_back(add_program(program));
    const std::string backend = info(model_.backend).name;
    const Words fields = {c_string(name_),
                          "rt::Backend::" + backend,
                          model_.backend == Backend::cpu ? "nullptr" : "rt::" + backend + "_driver",
                          open,
                          add_ports(false, model_.cut.graph.inputs()),
                          add_ports(true, model_.cut.graph.outputs()),
                          add_array("rt::ModelProgram", programs),
                          add_program(model_.packing),
                          add_array("rt::Operator", ops),
                          add_array("rt::Weight", model_.weights.table(weights)),
                          "header",
                          std::to_string(weights.bytes)};
    for (size_t i = 0; i < arrays_.size(); ++i) {
      if (arrays_[i].size > 0)
        text_.source +=
            fmt::format("constexpr {} list{}[] = {{{}}};\n", kTableTypes[i], i, arrays_[i].body);
    }
    text_.source +=
        fmt::format("constexpr rt::ModelTable model = {{{}}};\n}}\n", fmt::join(fields, ", "));
  }

  void add_functions() {
    const std::string type = claim(name_ + "_model"), upper = upper_case(name_),
                      context = "const halyard_context* context";
    std::string& header = text_.header;
    header += fmt::format("\ntypedef struct {0} {0};\n\nenum {{ {1} = {2}, {3} = {4} }};\n", type,
                          claim(upper + "_INPUTS"), model_.cut.graph.inputs().size(),
                          claim(upper + "_OUTPUTS"), model_.cut.graph.outputs().size());
    header +=
        "\n/* Each gives a tensor that lacks only its data; or, if there is no such one, has -1 "
        "axes.\n"
        " * A size that is not fixed is -1: give such a tensor a shape of your own. */\n";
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
        "\n/* The bytes that context.workspace must have, or 0 if that depends on the inputs. It "
        "keeps nothing\n"
        " * from one run to the next. A run that is given no workspace allocates one. */\n";
    add_function("size_t", "workspace", {"const " + type + "* model"},
                 "return model ? reinterpret_cast<const rt::Model*>(model)->workspace_bytes : 0;");
    const std::string
        model = "const " + type + "* model",
        inputs = "const DLTensor* inputs", outputs = "const DLTensor* outputs",
        arguments = "tables::model, context, reinterpret_cast<const rt::Model*>(model), inputs";
    header +=
        "\n/* The outputs' shapes and the workspace for these inputs, which need data only if a "
        "shape depends\n"
        " * on that. A size that a run computes is taken to be `bound`, which may be 0 if there is "
        "none. */\n";
    add_function(
        "halyard_status", "shapes",
        {context, model, inputs, "int64_t bound", "halyard_shape* outputs", "size_t* workspace"},
        fmt::format("return rt::model_shapes({}, bound, outputs, workspace);", arguments));
    header +=
        "\n/* Each array has its tensors in order. They are compact, and what is written overlaps "
        "nothing,\n"
        " * except that an output which extends an input may be in its memory, with spare room. "
        "*/\n";
    add_function("halyard_status", "run", {context, model, inputs, outputs},
                 fmt::format("return rt::run_model({}, outputs, nullptr);", arguments));
    add_function("halyard_status", "run_with",
                 {context, model, inputs, outputs, "halyard_run* options"},
                 fmt::format("return rt::run_model({}, outputs, options);", arguments));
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
  struct Array {
    std::string body;
    size_t size = 0;
    std::map<std::string, size_t> starts;
  };
  std::array<Array, kTableTypes.size()> arrays_;
};

}  // namespace

LibraryText write_model_api(const std::string& name, const ModelTables& model,
                            const SafetensorsFile& weights, const VendorLibrary* vendor) {
  return Writer(name, model, weights, vendor).finish("runtime/model/model.h");
}

}  // namespace halyard::graph::internal
