// Declaring an input that has an encoding.
#include "dsl/encoding.h"

#include "dsl/internal/codegen/numerics.h"
#include "dsl/internal/frontend/builder.h"
#include "dsl/internal/ir/encoded.h"

namespace halyard {

using internal::fail;

Expr EncodedBlock::i8(const Expr& offset) const {
  return Halide::cast<int>(Halide::cast<int8_t>(u8(offset)));
}

Expr EncodedBlock::bits(const Expr& offset, const Expr& first, int count) const {
  if (count < 1 || count > 8) fail("the number of bits is {}, expected 1 to 8", count);
  return (u8(offset) >> Halide::cast<uint32_t>(first)) & ((1 << count) - 1);
}

Expr EncodedBlock::f16(const Expr& offset) const {
  return internal::mark_f16_bits(
      Halide::cast<uint16_t>(pair_ ? pair_(offset) : u8(offset) | (u8(offset + 1) << 8)));
}

Encoding Op::encoding(const std::string& name, const std::vector<Encoding>& encodings,
                      const std::string& doc) {
  const std::string word = variant(name, required, internal::names_of(encodings), doc);
  return encodings[internal::index_of(encodings, word)];
}

// The caller gives the bytes, and the algorithm reads a stage that decodes them.
Tensor Op::encoded_input(const std::string& name, const std::string& shape,
                         const TensorOptions& options, const Encoding& encoding) {
  const size_t start = shape.find_last_of("[,") + 1, end = shape.rfind(']');
  if (start == 0 || end == std::string::npos || end <= start)
    fail("{} has an encoding, so it needs an axis", name);
  if (encoding.values < 1 || encoding.bytes < 1 || !encoding.decode)
    fail("the encoding {} needs a number of values, a number of bytes and a function",
         encoding.name);
  if (options.absent || options.broadcast || options.last_axis.defined() ||
      options.along.defined() || options.inner_size.defined())
    fail("{} has an encoding, so it cannot be optional, broadcast or a view", name);
  const std::string last(internal::trimmed(shape.substr(start, end - start)));
  const bool compound = last.find_first_of("+-") != std::string::npos;
  const std::string in_bytes =
      fmt::format("{}{}{}/{}*{}]", shape.substr(0, start), shape[start - 1] == ',' ? " " : "",
                  compound ? "(" + last + ")" : last, encoding.values, encoding.bytes);
  const Tensor bytes =
      input(name, in_bytes,
            {.type = u8, .broadcast_rows = options.broadcast_rows, .constant = options.constant});
  require(dim(last) % encoding.values == 0,
          fmt::format("{} is in {}, so {} must be a multiple of {}", name, encoding.name, last,
                      encoding.values));

  const Index extents = builder_->definition.operands.back().extents;
  Index outer;
  for (size_t i = 0; i + 1 < extents.size(); ++i)
    outer.push_back(loop(i + 2 == extents.size() ? "row" : fmt::format("i{}", i), extents[i]));
  const Loop col = loop("col", dim(last));
  const EncodedBlock block([&](const Expr& offset) {
    return bytes(outer, (col / encoding.values * encoding.bytes) + offset);
  });
  const auto [code, scale, offset, table] = encoding.decode(block, col % encoding.values);
  if (!code.defined() || !scale.defined() || code.type().is_float())
    fail("the encoding {} must give an integer code and a scale", encoding.name);
  const Halide::Type real = builder_->definition.real;
  const Expr scaled =
      cast(real, table.empty() ? code : internal::look_up(table, code)) * cast(real, scale);
  Tensor decoded = stage(name + "_decoded");
  decoded(outer, col) = offset.defined() ? scaled + cast(real, offset) : scaled;
  builder_->definition.stages.back().encoding = std::make_shared<Encoding>(encoding);
  return decoded;
}

}  // namespace halyard
