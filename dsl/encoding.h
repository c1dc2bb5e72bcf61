// Inputs that are stored in blocks of bytes, such as quantized weights. See docs/dsl.md.
#pragma once

#include <Halide.h>

#include <functional>
#include <string>
#include <vector>

namespace halyard {

// The bytes of one block. Each offset counts bytes from its start.
class EncodedBlock {
 public:
  using Expr = Halide::Expr;
  using Reader = std::function<Expr(const Expr& offset)>;
  // If there is a `pair`, it gives two bytes at once.
  explicit EncodedBlock(Reader byte, Reader pair = {})
      : byte_(std::move(byte)), pair_(std::move(pair)) {}

  // Each is an int32.
  Expr u8(const Expr& offset) const { return byte_(offset); }
  Expr i8(const Expr& offset) const;
  // `count` bits of one byte, of which the lowest is bit `first`.
  Expr bits(const Expr& offset, const Expr& first, int count) const;
  // A little-endian f16, as an f32.
  Expr f16(const Expr& offset) const;

 private:
  Reader byte_, pair_;
};

// An element is code * scale + offset. The code is an integer, and the offset may be left out.
struct Scaled {
  Halide::Expr code, scale, offset = {};
  // If there are 16 entries, from -128 to 127, the code is the one that `code` is the index of.
  std::vector<int> table = {};
};

// Along an input's last axis, each so many values are stored in so many bytes.
struct Encoding {
  std::string name;
  int values, bytes;
  std::function<Scaled(const EncodedBlock& block, const Halide::Expr& i)> decode;
};

}  // namespace halyard
