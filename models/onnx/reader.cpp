// ONNX's file format: https://github.com/onnx/onnx/blob/main/docs/IR.md
#include "models/onnx/reader.h"

#include <google/protobuf/unknown_field_set.h>

#include <ranges>

#include "base/outputs.h"
#include "models/onnx/definitions.h"
#include "models/onnx/reader_faults.h"
#include "models/onnx/reader_ports.h"
#include "models/onnx/reader_tensors.h"

namespace halyard::graph::internal {
namespace {

constexpr int kMostNodes = 100'000, kMostNesting = 32;
constexpr size_t kMostBranches = 16;

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string kind_of(const onnx::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

// They are read by the number of their field, for which ONNX before 1.14 has no accessor.
std::vector<onnx::AttributeProto> default_attributes(const onnx::FunctionProto& f) {
  constexpr int kField = 11;
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(f.SerializeAsString());
  std::vector<onnx::AttributeProto> all;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() != kField ||
        field.type() != google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      continue;
    if (!all.emplace_back().ParseFromString(field.length_delimited()))
      fail("the function {} is damaged", quote(f.name()));
  }
  return all;
}

// What stays the same each time that the graph is read.
struct File {
  File(onnx::ModelProto& model, const Path& path) : model(model), path(path) {
    if (!model.has_graph()) fail("it has no graph");
    for (const auto& import : model.opset_import()) {
      if (is_standard(import.domain()))
        opset = static_cast<int>(std::clamp<int64_t>(import.version(), 0, 1000));
    }
    for (onnx::FunctionProto& f : *model.mutable_functions()) {
      functions[f.domain() + "." + f.name()] = &f;
      defaults[&f] = default_attributes(f);
    }
  }

  Value constant_of(onnx::TensorProto& tensor) {
    if (!constants.contains(&tensor))
      spare_bytes +=
          8 *
          std::ssize(
              constants.emplace(&tensor, take_constant(tensor, path)).first->second.node().data);
    return constants.at(&tensor);
  }

  onnx::ModelProto& model;
  const Path& path;
  int opset = 0;
  std::map<std::string, onnx::FunctionProto*> functions;
  std::map<const onnx::FunctionProto*, std::vector<onnx::AttributeProto>> defaults;
  std::map<const onnx::TensorProto*, Value> constants;
  // Every value is kept to the end, so a small file could fill the memory with constants.
  int64_t spare_bytes = int64_t{1} << 32;
};

// The values of a graph, a branch or a function.
struct Names {
  struct Entry {
    std::optional<Value> value;
    // A value that follows a fault is only a guess, from which what is missing can still be told.
    bool is_guess = false, is_nibbles = false;
    std::string fault = {};  // for whatever uses it
  };

  const Entry* find(const std::string& name) const {
    return entries.contains(name) ? &entries.at(name)
           : outer != nullptr     ? outer->find(name)
                                  : nullptr;
  }
  void define(const std::string& name, Entry entry) {
    if (!name.empty() && !entries.emplace(name, std::move(entry)).second)
      fail("{} is defined twice", quote(name));
  }

  const Names* outer = nullptr;
  std::string prefix = {};  // in a function: of its nodes' names
  std::map<std::string, onnx::AttributeProto*> attributes = {};  // of that function's call
  std::map<std::string, Entry> entries = {};
};
using Entries = std::vector<Names::Entry>;

// Reads the graph once, along one way through the If nodes whose conditions only a run can tell.
class Reader {
 public:
  Reader(File& file, const OnnxOptions& options, std::vector<bool> given, NodeFaults& faults)
      : choices(std::move(given)), file_(file), faults_(faults) {
    onnx::GraphProto& source = *file.model.mutable_graph();
    Names names;
    read_initializers(source, names);
    std::vector<const onnx::ValueInfoProto*> inputs, outputs;
    for (const auto& info : source.input()) {
      // An initializer may be listed too.
      if (names.find(info.name()) == nullptr) inputs.push_back(&info);
    }
    ports_.emplace(graph, inputs, options);
    for (const auto* info : inputs) {
      std::optional<Value> value;
      guarded("input", quote(info->name()), false, [&] { value = ports_->add_input(*info); });
      names.define(info->name(), {value, !value});
    }
    outputs = chosen_outputs(source, options.outputs);
    read_nodes(*source.mutable_node(), names,
               options.outputs.empty() ? std::nullopt
                                       : std::optional(needed_for(source, options.outputs)));
    if (!faults.empty()) return;
    for (const auto* info : outputs) {
      within("output " + quote(info->name()), [&] {
        const Names::Entry* entry = names.find(info->name());
        if (entry != nullptr && !entry->fault.empty()) fail("it {} is not supported", entry->fault);
        if (entry == nullptr || !entry->value || entry->is_nibbles) fail("nothing computes it");
        ports_->add_output(*info, *entry->value, choices.empty());
      });
    }
    if (graph.outputs().empty()) fail("it has no outputs");
    graph.scope().symbols->place.clear();
  }

  Graph graph;
  std::vector<bool> choices;

 private:
  static std::vector<const onnx::ValueInfoProto*> chosen_outputs(
      const onnx::GraphProto& source, const std::vector<std::string>& wanted) {
    std::vector<const onnx::ValueInfoProto*> all, chosen;
    std::vector<std::string> known;
    for (const auto& info : source.output())
      all.push_back(&info), known.push_back(printable(info.name()));
    for (const std::string& name : wanted) {
      const auto found =
          std::ranges::find(all, name, [](const auto* info) { return info->name(); });
      if (found == all.end()) throw Error(unknown("output", name, known));
      chosen.push_back(*found);
    }
    return wanted.empty() ? all : chosen;
  }

  static void add_inputs(const onnx::NodeProto& node, std::set<std::string>& names) {
    names.insert(node.input().begin(), node.input().end());
    for (const auto& attribute : node.attribute()) {
      for (const auto& inner : attribute.g().node()) add_inputs(inner, names);
      for (const auto& info : attribute.g().output()) names.insert(info.name());
    }
  }

  static bool is_needed(const onnx::NodeProto& node, const std::set<std::string>& names) {
    return std::ranges::any_of(node.output(), [&](const std::string& name) {
      return !name.empty() && names.contains(name);
    });
  }

  static std::set<std::string> needed_for(const onnx::GraphProto& source,
                                          const std::vector<std::string>& outputs) {
    std::set<std::string> names(outputs.begin(), outputs.end());
    for (int i = source.node_size() - 1; i >= 0; --i) {
      if (is_needed(source.node(i), names)) add_inputs(source.node(i), names);
    }
    return names;
  }

  // Of what follows a fault, only that which is not supported is reported.
  void guarded(const std::string& kind, const std::string& name, bool is_guess,
               const std::function<void()>& f) {
    try {
      f();
    } catch (const Unsupported& e) {
      faults_.add(kind, name, e.what(), true);
    } catch (const Error& e) {
      if (nodes_ > kMostNodes) throw;
      if (!is_guess) faults_.add(kind, name, e.what(), false);
    }
  }

  void read_initializers(onnx::GraphProto& source, Names& names) {
    if (source.sparse_initializer_size() > 0) fail("sparse initializers are not supported");
    for (const auto& info : source.value_info()) declared_[info.name()] = &info;
    for (onnx::TensorProto& tensor : *source.mutable_initializer()) {
      within("initializer " + quote(tensor.name()), [&] {
        try {
          names.define(tensor.name(),
                       {file_.constant_of(tensor).named(tensor.name()), false, is_nibbles(tensor)});
        } catch (const Unsupported&) {
          // The nodes that use it say more than its type does.
          names.define(tensor.name(), {.value = {},
                                       .fault = fmt::format("has the type numbered {}, which",
                                                            tensor.data_type())});
        }
      });
    }
  }

  Attribute read_attribute(onnx::AttributeProto& a) const {
    using Kind = onnx::AttributeProto;
    switch (a.type()) {
      case Kind::FLOAT: return a.f();
      case Kind::INT: return a.i();
      case Kind::STRING: return a.s();
      case Kind::STRINGS: return fmt::format("{}", fmt::join(a.strings(), ","));
      case Kind::FLOATS: return std::vector<double>(a.floats().begin(), a.floats().end());
      case Kind::INTS: return Shape(a.ints().begin(), a.ints().end());
      case Kind::TENSOR:
        if (!is_nibbles(a.t())) return file_.constant_of(*a.mutable_t());
        [[fallthrough]];
      default:
        throw Unsupported(fmt::format("the attribute {}, as a {},", quote(a.name()),
                                      Kind::AttributeType_Name(a.type())));
    }
  }

  // In a function, an attribute may stand for one of the call's.
  static std::map<std::string, onnx::AttributeProto*> attributes_of(onnx::NodeProto& node,
                                                                    const Names& names) {
    std::map<std::string, onnx::AttributeProto*> all;
    for (onnx::AttributeProto& a : *node.mutable_attribute()) {
      if (all.contains(a.name())) fail("it has {} twice", quote(a.name()));
      if (a.ref_attr_name().empty()) all[a.name()] = &a;
      if (names.attributes.contains(a.ref_attr_name()))
        all[a.name()] = names.attributes.at(a.ref_attr_name());
    }
    return all;
  }

  Entries read_body(NodeList& nodes, Names& inner, const std::vector<std::string>& outputs) {
    if (depth_ == kMostNesting)
      fail("branches and functions are nested more than {} deep", kMostNesting);
    struct Deeper {
      int& depth;
      ~Deeper() { --depth; }
    } const deeper{++depth_};
    read_nodes(nodes, inner, {});
    Entries results;
    for (const std::string& name : outputs) {
      if (inner.find(name) == nullptr) fail("nothing computes its output {}", quote(name));
      results.push_back(*inner.find(name));
    }
    return results;
  }

  Entries read_branch(onnx::GraphProto& branch, const Names& names) {
    Names inner{&names, names.prefix, names.attributes};
    read_initializers(branch, inner);
    std::vector<std::string> outputs;
    for (const auto& info : branch.output()) outputs.push_back(info.name());
    return read_body(*branch.mutable_node(), inner, outputs);
  }

  Entries read_if(onnx::NodeProto& node, const Names& names, const Entries& inputs) {
    const auto attributes = attributes_of(node, names);
    if (inputs.size() != 1 || !attributes.contains("then_branch") ||
        !attributes.contains("else_branch"))
      fail("it needs a condition and two branches");
    const auto branch = [&](bool which) {
      return read_branch(*attributes.at(which ? "then_branch" : "else_branch")->mutable_g(), names);
    };
    if (!inputs[0].value || inputs[0].is_guess) return branch(false), branch(true);
    const Dim condition = read_sizes(inputs[0].value->cast(boolean).reshaped({}))[0];
    if (condition.known()) return branch(condition != 0);
    if (decided_ == choices.size()) choices.push_back(true);
    const bool choice = choices[decided_++];
    Symbols& symbols = *graph.scope().symbols;
    if (!symbols.require(runtime::SizeRule::Kind::selects,
                         symbols.current(condition.symbolic()->terms), choice ? 1 : 0))
      fail("its condition cannot be {}", choice);
    return branch(choice);
  }

  Entries call_function(onnx::FunctionProto& f, onnx::NodeProto& node, const Names& names,
                        const Entries& inputs, const std::string& title) {
    Names inner{nullptr, title + "/", attributes_of(node, names)};
    for (onnx::AttributeProto& fallback : file_.defaults[&f])
      inner.attributes.emplace(fallback.name(), &fallback);
    for (int i = 0; i < f.input_size(); ++i)
      inner.define(f.input(i), i < std::ssize(inputs) ? inputs[i] : Names::Entry{});
    return read_body(*f.mutable_node(), inner, {f.output().begin(), f.output().end()});
  }

  // Exporters compute some things many times. This is the same for nodes that may have equal
  // results.
  static std::string key_of(const std::string& kind, int outputs,
                            const std::map<std::string, onnx::AttributeProto*>& attributes,
                            std::vector<std::optional<Value>>& identified) {
    std::string key = fmt::format("{} {}", kind, outputs);
    for (const auto& [name, attribute] : attributes)
      key += attribute->has_t() ? fmt::format(" {}", fmt::ptr(attribute))
                                : name + attribute->SerializeAsString();
    for (std::optional<Value>& input : identified) {
      const bool is_small = input && can_precompute({*input}, 0) && input->count() <= 8;
      key += is_small ? " " + type_text(*input) + bytes_of(*input)
                      : fmt::format(" #{}", input ? input->node().serial : 0);
      if (is_small) input.reset();
    }
    return key;
  }

  Entries apply_operator(onnx::NodeProto& node, const Names& names, const Entries& given) {
    const std::string kind = kind_of(node);
    if (!is_defined(kind)) throw Unsupported("this operator");
    if (file_.opset == 0) fail("the model does not say which version of the operators it uses");
    if (file_.opset < kOldestOpset)
      throw Unsupported(fmt::format("version {} of the operators, which is older than {},",
                                    file_.opset, kOldestOpset));
    std::vector<std::optional<Value>> inputs;
    for (int i = 0; const Names::Entry& input : given) {
      if (!input.fault.empty())
        throw Unsupported(fmt::format("its input {} {}", quote(node.input(i)), input.fault));
      if (input.is_nibbles && node.op_type() != "DequantizeLinear")
        throw Unsupported("a tensor of 4 bits");
      if (input.is_guess && !input.value) return {};
      inputs.push_back(input.value), ++i;
    }
    const auto protos = attributes_of(node, names);
    std::vector<std::optional<Value>> identified = inputs;
    auto& alike = results_[key_of(kind, node.output_size(), protos, identified)];
    for (const auto& [others, results] : alike) {
      if (others == identified && !kind.starts_with("Random")) return results;
    }
    Attributes attributes;
    for (const auto& [name, attribute] : protos)
      attributes.emplace(name, read_attribute(*attribute));
    Operation op(inputs, attributes, file_.opset, node.output_size());
    op.scope = &graph.scope();
    Entries results;
    for (const Value& value : op.expand(kind))
      results.push_back({op.unsupported_outputs.contains(static_cast<int>(results.size()))
                             ? std::nullopt
                             : std::optional(value)});
    // The views of one node would make this list long.
    if (alike.size() < 64) alike.emplace_back(identified, results);
    return results;
  }

  void read_node(onnx::NodeProto& node, Names& names) {
    if (++nodes_ > kMostNodes) fail("it has more than {} nodes", kMostNodes);
    const std::string own = !node.name().empty()    ? node.name()
                            : node.output().empty() ? ""
                                                    : node.output(0),
                      title = printable(names.prefix +
                                        (own.empty() ? fmt::format("node {}", nodes_) : own)),
                      kind = kind_of(node);
    const bool is_guess = std::ranges::any_of(node.input(), [&](const std::string& name) {
      return names.find(name) != nullptr && names.find(name)->is_guess;
    });
    Entries inputs, results;
    guarded(printable(kind), title, is_guess, [&] {
      for (const std::string& name : node.input()) {
        if (!name.empty() && names.find(name) == nullptr)
          fail("its input {} is not defined before it", quote(name));
        inputs.push_back(name.empty() ? Names::Entry{} : *names.find(name));
      }
      if (node.output().empty()) fail("it has no output");
      graph.scope().symbols->place = printable(title, 90);
      results = kind == "If" ? read_if(node, names, inputs)
                : file_.functions.contains(kind) && !is_defined(kind)
                    ? call_function(*file_.functions.at(kind), node, names, inputs, title)
                    : apply_operator(node, names, inputs);
    });
    for (int i = 0; const std::string& name : node.output()) {
      Names::Entry entry = i < std::ssize(results) ? results[i] : Names::Entry{};
      if (results.empty()) {
        entry = {declared_.contains(name) ? ports_->stand_in(*declared_.at(name)) : std::nullopt,
                 true};
        if (!entry.value && !inputs.empty()) entry.value = inputs[0].value;
      } else if (!entry.value && !entry.is_guess && entry.fault.empty()) {
        entry.fault = fmt::format("is output {} of a {}, which", i, printable(node.op_type()));
      } else if (entry.value && !name.empty()) {
        adopt(*entry.value, names.prefix + name);
      }
      entry.is_guess |= is_guess;
      names.define(name, entry), ++i;
    }
  }

  void read_nodes(NodeList& nodes, Names& names,
                  const std::optional<std::set<std::string>>& needed) {
    for (onnx::NodeProto& node : nodes) {
      if (!needed || is_needed(node, *needed)) read_node(node, names);
    }
  }

  // Names the nodes that are new.
  void adopt(const Value& value, const std::string& name, bool is_part = false) {
    const Node& node = value.node();
    if (!node.name.empty()) return;
    file_.spare_bytes -= std::ssize(node.data);
    if (file_.spare_bytes < 0)
      fail("its precomputed constants take over 4 GiB, and eight times what its own do");
    value.named(is_part ? printable(name) + "." + node.kind : name);
    for (const Value& input : node.inputs) adopt(input, name, true);
  }

  File& file_;
  NodeFaults& faults_;
  std::optional<PortReader> ports_;
  std::map<std::string, const onnx::ValueInfoProto*> declared_;
  std::map<std::string, std::vector<std::pair<std::vector<std::optional<Value>>, Entries>>>
      results_;
  size_t decided_ = 0;
  int nodes_ = 0, depth_ = 0;
};

// A way through the If nodes may be one that no input takes, and so need not make sense.
Graph read_branches(File& file, const OnnxOptions& options) {
  std::vector<Graph> graphs;
  std::set<std::string> failures;
  bool has_missing = false;
  std::vector<bool> choices;
  for (size_t count = 1;; ++count) {
    if (count > kMostBranches)
      fail("its If nodes make more than {} different graphs: fix some of its sizes with --dim",
           kMostBranches);
    NodeFaults faults;
    const Reader reader(file, options, choices, faults);
    faults.empty() ? graphs.push_back(reader.graph) : void(failures.insert(faults.text()));
    has_missing |= faults.has_missing;
    for (choices = reader.choices; !choices.empty() && !choices.back();) choices.pop_back();
    if (choices.empty()) break;
    choices.back() = false;
  }
  if (graphs.empty() || has_missing) fail("these cannot be compiled:{}", fmt::join(failures, ""));
  if (!failures.empty())
    fmt::print(stderr,
               "warning: a run that takes a branch of an If with these faults will fail:{}\n",
               fmt::join(failures, ""));
  graphs[0].alternatives.assign(graphs.begin() + 1, graphs.end());
  return graphs[0];
}

}  // namespace

Graph parse_onnx(std::string bytes, const Path& path, const OnnxOptions& options) {
  if (bytes.starts_with("version https://git-lfs"))
    fail("it is a pointer of Git LFS, and not the model itself");
  onnx::ModelProto model;
  if (bytes.empty() || !model.ParseFromString(bytes))
    fail("it is not an ONNX model, or it is damaged or cut short");
  std::string().swap(bytes);
  File file(model, path);
  return read_branches(file, options);
}

}  // namespace halyard::graph::internal

namespace halyard::graph {

Graph read_onnx(const std::string& path, const OnnxOptions& options) {
  // Protobuf's limit. A larger model has its weights in other files.
  std::string bytes = internal::read_input(path, INT32_MAX);
  return internal::within(path,
                          [&] { return internal::parse_onnx(std::move(bytes), path, options); });
}

}  // namespace halyard::graph
