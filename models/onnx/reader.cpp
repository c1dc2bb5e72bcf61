// ONNX's file format: https://github.com/onnx/onnx/blob/main/docs/IR.md
#include "models/onnx/reader.h"

#include <ranges>

#include "base/numbers.h"
#include "base/outputs.h"
#include "base/text.h"
#include "dsl/graph/internal/operation.h"
#include "models/onnx/reader_tensors.h"

namespace halyard::graph::internal {
namespace {

constexpr int kMostNodes = 100'000;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

const onnx::TypeProto::Tensor& tensor_type(const onnx::ValueInfoProto& info) {
  if (!info.type().has_tensor_type()) fail("it is not a tensor");
  return info.type().tensor_type();
}

class Reader {
 public:
  Reader(onnx::ModelProto& model, const Path& path, const OnnxOptions& options)
      : path_(path), options_(options) {
    if (!model.has_graph()) fail("it has no graph");
    for (const auto& import : model.opset_import()) {
      if (is_standard(import.domain()))
        opset_ = static_cast<int>(std::clamp<int64_t>(import.version(), 0, 1000));
    }
    onnx::GraphProto& source = *model.mutable_graph();
    if (source.node_size() > kMostNodes)
      fail("it has {} nodes, past the limit of {}", source.node_size(), kMostNodes);
    if (source.sparse_initializer_size() > 0) fail("sparse initializers are not supported");
    for (onnx::TensorProto& tensor : *source.mutable_initializer()) read_initializer(tensor);
    read_inputs(source);
    for (const auto& info : source.value_info()) declared_[info.name()] = &info;
    for (int i = 0; i < source.node_size(); ++i) read_node(*source.mutable_node(i), i);
    if (!faults_.empty()) fail("these nodes cannot be compiled:{}", fmt::join(faults_, ""));
    for (const auto& info : source.output())
      within("output " + quote(info.name()), [&] { read_output(info); });
    if (graph.outputs().empty()) fail("it has no outputs");
  }

  Graph graph;

 private:
  void define(const std::string& name, const std::optional<Value>& value) {
    if (!values_.emplace(name, value).second) fail("{} is defined twice", quote(name));
  }

  // It is a fault only if something uses it.
  void forbid(const std::string& name, const std::string& why) {
    define(name, {});
    unusable_[name] = why;
  }

  void read_initializer(onnx::TensorProto& tensor) {
    // The nodes that use a quantised weight say more than its type does.
    if (!is_supported(tensor.data_type()))
      return forbid(tensor.name(), "has a type that is not supported");
    const Value value =
        within("initializer " + quote(tensor.name()), [&] { return take_constant(tensor, path_); });
    spare_bytes_ += 8 * std::ssize(value.node().data);
    define(tensor.name(), value.named(tensor.name()));
    types_[tensor.name()] = tensor.data_type();
  }

  void read_inputs(const onnx::GraphProto& source) {
    std::vector<const onnx::ValueInfoProto*> inputs;
    std::set<std::string> names, symbols;
    for (const auto& info : source.input()) {
      // An initializer may be listed too.
      if (values_.contains(info.name())) continue;
      inputs.push_back(&info);
      names.insert(info.name());
      for (const auto& dim : info.type().tensor_type().shape().dim()) {
        if (!dim.dim_param().empty()) symbols.insert(dim.dim_param());
      }
    }
    const auto check_keys = [](const char* kind, const auto& given,
                               const std::set<std::string>& known) {
      std::vector<std::string> shown;
      for (const std::string& name : known) shown.push_back(printable(name));
      for (const std::string& name : given | std::views::keys) {
        if (!known.contains(name)) throw Error(unknown(kind, name, shown));
      }
    };
    check_keys("symbolic dimension", options_.dims, symbols);
    check_keys("input", options_.shapes, names);

    dims_ = options_.dims;
    for (const auto* info : inputs) {
      if (options_.shapes.contains(info->name()))
        within("input " + quote(info->name()),
               [&] { match_shape(*info, options_.shapes.at(info->name()), "--shape gives it"); });
    }
    expect_static(inputs);
    for (const auto* info : inputs) {
      std::optional<Value> value;
      try {
        const Shape shape = options_.shapes.contains(info->name())
                                ? options_.shapes.at(info->name())
                                : *shape_of(*info);
        value = graph.input(info->name(), port_type(tensor_type(*info).elem_type()), shape);
        types_[info->name()] = tensor_type(*info).elem_type();
      } catch (const Error& e) {
        faults_.push_back(fmt::format("\n  input {}: {}", quote(info->name()), e.what()));
      }
      define(info->name(), value);
    }
  }

  // Some exporters write -1 for a size that they do not know.
  std::optional<int64_t> size_of(const onnx::TensorShapeProto::Dimension& dim) const {
    if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
    return dims_.contains(dim.dim_param()) ? std::optional(dims_.at(dim.dim_param()))
                                           : std::nullopt;
  }

  std::optional<Shape> shape_of(const onnx::ValueInfoProto& info) const {
    if (!tensor_type(info).has_shape()) return {};
    Shape shape;
    for (const auto& dim : tensor_type(info).shape().dim()) {
      if (!size_of(dim)) return {};
      shape.push_back(*size_of(dim));
    }
    return shape;
  }

  // An exporter's symbols, such as s28, mean little without the shapes that they are in.
  void expect_static(const std::vector<const onnx::ValueInfoProto*>& inputs) const {
    std::set<std::string> flags;
    std::string shapes;
    for (const auto* info : inputs) {
      if (options_.shapes.contains(info->name()) || !info->type().has_tensor_type() ||
          shape_of(*info))
        continue;
      const std::string name = printable(info->name()), whole = "--shape " + name + "=SIZES";
      if (!tensor_type(*info).has_shape()) flags.insert(whole);
      std::vector<std::string> sizes;
      for (const auto& dim : tensor_type(*info).shape().dim()) {
        const std::string symbol = printable(dim.dim_param());
        sizes.push_back(size_of(dim)     ? std::to_string(*size_of(dim))
                        : symbol.empty() ? "?"
                                         : symbol);
        if (!size_of(dim)) flags.insert(symbol.empty() ? whole : "--dim " + symbol + "=SIZE");
      }
      if (!sizes.empty()) shapes += fmt::format("\n  {} is [{}]", name, fmt::join(sizes, ", "));
    }
    if (!flags.empty()) fail("its shapes are not static: add {}{}", fmt::join(flags, " "), shapes);
  }

  // And learns the symbols that it has.
  void match_shape(const onnx::ValueInfoProto& info, const Shape& shape, const char* how) {
    if (!tensor_type(info).has_shape()) return;
    const auto& dims = tensor_type(info).shape().dim();
    if (dims.size() != std::ssize(shape))
      fail("it is declared with {} axes, and {} {}", dims.size(), how, to_text(shape));
    for (int i = 0; i < dims.size(); ++i) {
      if (size_of(dims[i]).value_or(shape[i]) != shape[i])
        fail("its axis {} has {} elements, and {} {}", i, *size_of(dims[i]), how, to_text(shape));
      if (graph.inputs().empty() && !dims[i].dim_param().empty())
        dims_[dims[i].dim_param()] = shape[i];
    }
  }

  Attribute read_attribute(onnx::AttributeProto& a) const {
    using Kind = onnx::AttributeProto;
    switch (a.type()) {
      case Kind::FLOAT: return a.f();
      case Kind::INT: return a.i();
      case Kind::STRING: return a.s();
      case Kind::FLOATS: return std::vector<double>(a.floats().begin(), a.floats().end());
      case Kind::INTS: return Shape(a.ints().begin(), a.ints().end());
      case Kind::TENSOR: return take_constant(*a.mutable_t(), path_);
      default:
        fail("the attribute {} has the type {}, which is not supported", quote(a.name()),
             Kind::AttributeType_Name(a.type()));
    }
  }

  // None, if an input is the result of a node that has failed.
  std::vector<Value> expand(onnx::NodeProto& node) {
    if (!is_standard(node.domain()) || !is_defined(node.op_type()))
      fail("this operator is not supported");
    if (opset_ == 0) fail("the model does not say which version of the operators it uses");
    if (opset_ < kOldestOpset)
      fail("the model uses version {} of the operators, and the oldest supported is {}", opset_,
           kOldestOpset);
    if (node.output().empty()) fail("it has no output");
    std::vector<std::optional<Value>> inputs;
    std::vector<int> types;
    for (const std::string& name : node.input()) {
      if (unusable_.contains(name)) fail("its input {} {}", quote(name), unusable_.at(name));
      if (!name.empty() && !values_.contains(name))
        fail("its input {} is not defined before it", quote(name));
      if (!name.empty() && !values_.at(name)) return {};
      inputs.push_back(name.empty() ? std::nullopt : values_.at(name));
      types.push_back(types_[name]);
    }
    Attributes attributes;
    // A node that holds a tensor gives values of that type.
    std::optional<int> held_type;
    for (onnx::AttributeProto& a : *node.mutable_attribute()) {
      if (a.has_t()) held_type = a.t().data_type();
      if (!attributes.emplace(a.name(), read_attribute(a)).second)
        fail("it has {} twice", quote(a.name()));
    }
    Operation op(inputs, attributes, opset_, node.output_size(), types);
    op.result_type = held_type;
    std::vector<Value> results = op.expand(node.op_type());
    for (const std::string& name : node.output())
      types_[name] = op.result_type.value_or(op.type(0));
    return results;
  }

  void read_node(onnx::NodeProto& node, int index) {
    std::vector<Value> results;
    try {
      results = expand(node);
    } catch (const Error& e) {
      const std::string name = !node.name().empty()    ? node.name()
                               : node.output().empty() ? ""
                                                       : node.output(0);
      const std::string kind =
          is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
      faults_.push_back(fmt::format("\n  {} ({}): {}",
                                    name.empty() ? fmt::format("node {}", index) : printable(name),
                                    printable(kind), e.what()));
    }
    for (int i = 0; i < node.output_size(); ++i) {
      const std::string& name = node.output(i);
      if (name.empty()) continue;
      if (results.empty()) {
        define(name, stand_in(name));
      } else if (i < std::ssize(results)) {
        define(name, adopt(results[i], name));
      } else {
        forbid(name,
               fmt::format("is output {} of a {}, which is not supported", i, node.op_type()));
      }
    }
  }

  // What the file says of a value that could not be computed, so that its users can be judged too.
  std::optional<Value> stand_in(const std::string& name) const {
    try {
      const auto shape = declared_.contains(name) ? shape_of(*declared_.at(name)) : std::nullopt;
      const DType dtype = shape ? port_type(tensor_type(*declared_.at(name)).elem_type()) : i64;
      // A whole number may well have been a constant.
      if (!is_integer(dtype)) return add_node({kInput, dtype, *shape});
    } catch (const Error&) {
      return {};
    }
    return {};
  }

  // Names the nodes that are new. Every value is kept to the end, so a small file could fill the
  // memory with constants.
  Value adopt(const Value& value, const std::string& name) {
    const Node& node = value.node();
    if (!node.name.empty()) return value;
    spare_bytes_ -= std::ssize(node.data);
    if (spare_bytes_ < 0)
      fail("its precomputed constants take over 4 GiB, and eight times what its own do");
    value.named(name);
    for (const Value& input : node.inputs) adopt(input, printable(name) + "." + input.node().kind);
    return value;
  }

  void read_output(const onnx::ValueInfoProto& info) {
    if (unusable_.contains(info.name())) fail("it {}", unusable_.at(info.name()));
    if (!values_.contains(info.name()) || !values_.at(info.name())) fail("nothing computes it");
    const Value value = *values_.at(info.name());
    const int type = info.has_type() ? tensor_type(info).elem_type() : 0;
    if (type == onnx::TensorProto::INT32)
      fail("it has the type INT32, which only an input may have");
    if (type != 0 && port_type(type) != value.dtype())
      fail("it is declared as {}, and the graph gives it {}", name_of(port_type(type)),
           type_text(value));
    if (info.has_type()) match_shape(info, value.shape(), "the graph gives it");
    graph.output(info.name(), value);
  }

  const Path& path_;
  const OnnxOptions& options_;
  int opset_ = 0;
  std::map<std::string, int64_t> dims_;
  std::map<std::string, std::optional<Value>> values_;
  std::map<std::string, int> types_;  // as ONNX numbers them; exact only for whole numbers
  std::map<std::string, std::string> unusable_;
  int64_t spare_bytes_ = int64_t{1} << 32;
  std::map<std::string, const onnx::ValueInfoProto*> declared_;
  std::vector<std::string> faults_;
};

}  // namespace

Graph parse_onnx(std::string bytes, const Path& path, const OnnxOptions& options) {
  if (bytes.starts_with("version https://git-lfs"))
    fail("it is a pointer of Git LFS, and not the model itself");
  onnx::ModelProto model;
  if (bytes.empty() || !model.ParseFromString(bytes))
    fail("it is not an ONNX model, or it is damaged or cut short");
  std::string().swap(bytes);
  return Reader(model, path, options).graph;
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
