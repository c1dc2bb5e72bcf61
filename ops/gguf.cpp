// The layouts are those of ggml: https://github.com/ggml-org/ggml/blob/master/src/ggml-common.h
#include "ops/gguf.h"

#include "base/text.h"

namespace halyard::gguf {
namespace {

using Halide::Expr;
using Block = const EncodedBlock&;

// Fields of so many bits that lie in runs of `bytes` bytes. A run has consecutive fields in the
// lowest bits of its bytes, then the next ones in the bits above those, and so on.
Expr field(Block block, int start, const Expr& i, int bits, int bytes) {
  const int per_byte = 8 / bits;
  return block.bits(start + i / (bytes * per_byte) * bytes + i % bytes, i / bytes % per_byte * bits,
                    bits);
}

// 32 values: a scale, and 4-bit codes.
Scaled q4_0(Block block, const Expr& i) { return {field(block, 2, i, 4, 16) - 8, block.f16(0)}; }

// The same with an offset.
Scaled q4_1(Block block, const Expr& i) {
  return {field(block, 4, i, 4, 16), block.f16(0), block.f16(2)};
}

// Those two again, with each code's fifth bit in a word of its own.
Scaled q5_0(Block block, const Expr& i) {
  return {field(block, 6, i, 4, 16) + field(block, 2, i, 1, 1) * 16 - 16, block.f16(0)};
}

Scaled q5_1(Block block, const Expr& i) {
  return {field(block, 8, i, 4, 16) + field(block, 4, i, 1, 1) * 16, block.f16(0), block.f16(2)};
}

Scaled q8_0(Block block, const Expr& i) { return {block.i8(2 + i), block.f16(0)}; }

// The K formats have 256 values. Each 16 or 32 of them have a small integer that multiplies the
// block's scale, and some have another for its minimum.
Scaled q2_k(Block block, const Expr& i) {
  return {field(block, 16, i, 2, 32), block.f16(80) * block.bits(i / 16, 0, 4),
          -(block.f16(82) * block.bits(i / 16, 4, 4))};
}

Scaled q3_k(Block block, const Expr& i) {
  const Expr scale = field(block, 96, i / 16, 4, 8) + field(block, 104, i / 16, 2, 4) * 16 - 32;
  return {field(block, 32, i, 2, 32) + field(block, 0, i, 1, 32) * 4 - 4, block.f16(108) * scale};
}

// Eight scales and eight minima of 6 bits. The first four of each have a byte to themselves, whose
// spare bits are the top ones of the other four.
Scaled with_six_bit_scales(Block block, const Expr& i, const Expr& code) {
  const Expr group = i / 32, own = group % 4;
  const auto six_bits = [&](int start, int nibble) {
    return select(group < 4, block.bits(start + own, 0, 6),
                  block.bits(12 + own, nibble, 4) + block.bits(start + own, 6, 2) * 16);
  };
  return {code, block.f16(0) * six_bits(4, 0), -(block.f16(2) * six_bits(8, 4))};
}

Scaled q4_k(Block block, const Expr& i) {
  return with_six_bit_scales(block, i, field(block, 16, i, 4, 32));
}

Scaled q5_k(Block block, const Expr& i) {
  return with_six_bit_scales(block, i,
                             field(block, 48, i, 4, 32) + field(block, 16, i, 1, 32) * 16);
}

Scaled q6_k(Block block, const Expr& i) {
  return {field(block, 0, i, 4, 64) + field(block, 128, i, 2, 32) * 16 - 32,
          block.f16(208) * block.i8(192 + i / 16)};
}

// 32 floats of 4 bits (E2M1), which the table has doubled. Their scale is 2^(e - 127), halved.
Scaled mxfp4(Block block, const Expr& i) {
  const Expr e = block.u8(0);
  return {.code = field(block, 1, i, 4, 16),
          .scale = Halide::reinterpret<float>(select(e < 2, (e + 1) << 21, (e - 1) << 23)),
          .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};
}

// Sixteen levels, which are closer together near zero.
Scaled non_linear(const Expr& code, const Expr& scale) {
  return {.code = code,
          .scale = scale,
          .table = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
}

Scaled iq4_nl(Block block, const Expr& i) {
  return non_linear(field(block, 2, i, 4, 16), block.f16(0));
}

Scaled iq4_xs(Block block, const Expr& i) {
  const Expr scale = field(block, 4, i / 32, 4, 1) + field(block, 2, i / 32, 2, 1) * 16 - 32;
  return non_linear(field(block, 8, i, 4, 16), block.f16(0) * scale);
}

}  // namespace

std::vector<Encoding> formats() {
  return {{"q4_0", 32, 18, q4_0},      {"q4_1", 32, 20, q4_1},   {"q5_0", 32, 22, q5_0},
          {"q5_1", 32, 24, q5_1},      {"q8_0", 32, 34, q8_0},   {"q4_k", 256, 144, q4_k},
          {"q5_k", 256, 176, q5_k},    {"q6_k", 256, 210, q6_k}, {"mxfp4", 32, 17, mxfp4},
          {"q2_k", 256, 84, q2_k},     {"q3_k", 256, 110, q3_k}, {"iq4_nl", 32, 18, iq4_nl},
          {"iq4_xs", 256, 136, iq4_xs}};
}

Encoding format(const std::string& name) {
  const std::vector<Encoding> all = formats();
  return all[internal::parse_choice("format", name, internal::names_of(all))];
}

}  // namespace halyard::gguf
