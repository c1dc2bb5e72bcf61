#include "models/onnx/reader_ports.h"

#include <ranges>

#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

using Dimension = onnx::TensorShapeProto::Dimension;

const onnx::TypeProto::Tensor& tensor_type(const onnx::ValueInfoProto& info) {
  if (!info.type().has_tensor_type()) throw Unsupported("a sequence, a map or an optional value");
  return info.type().tensor_type();
}

// Some exporters write -1 for a size that they do not know.
bool has_number(const Dimension& dim) { return dim.has_dim_value() && dim.dim_value() >= 0; }

std::string symbol_of(const onnx::ValueInfoProto& info, int axis) {
  const std::string& given = info.type().tensor_type().shape().dim(axis).dim_param();
  return given.empty() || given == "?" ? fmt::format("{}.{}", info.name(), axis) : given;
}

void check_keys(const char* kind, const auto& given, const std::set<std::string>& known) {
  std::vector<std::string> shown;
  for (const std::string& name : known) shown.push_back(printable(name));
  for (const std::string& name : given | std::views::keys) {
    if (!known.contains(name)) throw Error(unknown(kind, name, shown));
  }
}

void expect_axes(const onnx::ValueInfoProto& info, const Dims& shape, const char* how) {
  if (!tensor_type(info).has_shape()) return;
  const auto& dims = tensor_type(info).shape().dim();
  if (dims.size() != std::ssize(shape))
    fail("it is declared with {} axes, and {} {}", dims.size(), how, to_text(shape));
  for (int i = 0; i < dims.size(); ++i) {
    if (has_number(dims[i]) &&
        shape[i].known().value_or(dims[i].dim_value()) != dims[i].dim_value())
      fail("its axis {} has {} elements, and {} {}", i, dims[i].dim_value(), how, to_text(shape));
  }
}

}  // namespace

PortReader::PortReader(Graph& graph, const std::vector<const onnx::ValueInfoProto*>& inputs,
                       const OnnxOptions& options)
    : graph_(graph), options_(options), dims_(options.dims.begin(), options.dims.end()) {
  std::set<std::string> names, symbols;
  for (const auto* info : inputs) {
    names.insert(info->name());
    for (int axis = 0; const Dimension& dim : info->type().tensor_type().shape().dim()) {
      if (!has_number(dim)) symbols.insert(symbol_of(*info, axis));
      ++axis;
    }
  }
  check_keys("symbolic dimension", options.dims, symbols);
  check_keys("symbolic dimension", options.bounds, symbols);
  check_keys("input", options.shapes, names);
  for (const auto* info : inputs) {
    if (!options.shapes.contains(info->name())) continue;
    const Shape& shape = options.shapes.at(info->name());
    within("input " + quote(info->name()), [&] {
      expect_axes(*info, shape, "--shape gives it");
      for (int axis = 0; const Dimension& dim : tensor_type(*info).shape().dim()) {
        const Dim size = has_number(dim)
                             ? shape[axis]
                             : dims_.emplace(symbol_of(*info, axis), shape[axis]).first->second;
        if (size != shape[axis])
          fail("its axis {} has {} elements, and --shape gives it {}", axis, size.text(),
               to_text(shape));
        ++axis;
      }
    });
  }
  for (const auto& [name, bound] : options.bounds) {
    if (dims_.contains(name) && dims_.at(name).fixed() > bound)
      fail("{} is fixed at {}, which is over its bound of {}", printable(name),
           dims_.at(name).text(), bound);
  }
}

Dim PortReader::size_of(const Dimension& dim, const std::string& name) {
  if (has_number(dim)) return dim.dim_value();
  if (!dims_.contains(name))
    dims_[name] =
        graph_.symbol(name, options_.bounds.contains(name) ? std::optional(options_.bounds.at(name))
                                                           : std::nullopt);
  return dims_.at(name);
}

Value PortReader::add_input(const onnx::ValueInfoProto& info) {
  const DType dtype = from_onnx(tensor_type(info).elem_type());
  if (options_.shapes.contains(info.name()))
    return graph_.input(info.name(), dtype, options_.shapes.at(info.name()));
  if (!tensor_type(info).has_shape())
    fail("the file does not say how many axes it has: add --shape {}=SIZES",
         printable(info.name()));
  Dims shape;
  for (const Dimension& dim : tensor_type(info).shape().dim())
    shape.push_back(size_of(dim, symbol_of(info, static_cast<int>(shape.size()))));
  return graph_.input(info.name(), dtype, shape);
}

void PortReader::add_output(const onnx::ValueInfoProto& info, const Value& value,
                            bool checks_shape) {
  const int type = info.has_type() ? tensor_type(info).elem_type() : 0;
  if (type != 0 && from_onnx(type) != value.dtype())
    fail("it is declared as {}, and the graph gives it {}", name_of(from_onnx(type)),
         type_text(value));
  if (info.has_type() && checks_shape) expect_axes(info, value.dims(), "the graph gives it");
  graph_.output(info.name(), value);
}

std::optional<Value> PortReader::stand_in(const onnx::ValueInfoProto& info) {
  try {
    if (!tensor_type(info).has_shape()) return {};
    Dims shape;
    for (const Dimension& dim : tensor_type(info).shape().dim())
      shape.push_back(size_of(dim, symbol_of(info, static_cast<int>(shape.size()))));
    return add_node({.kind = kInput,
                     .dtype = from_onnx(tensor_type(info).elem_type()),
                     .shape = shape,
                     .symbols = graph_.scope().symbols});
  } catch (const Error&) {
    return {};
  }
}

}  // namespace halyard::graph::internal
