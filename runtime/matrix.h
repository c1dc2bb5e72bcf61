// What a tensorized kernel calls in place of a tile's loops.
#pragma once

#include <cstdint>

namespace halyard::runtime {

// A tile is square on AMX. With AVX-512's dot product, it has the rows whose sums fit in registers.
constexpr int kMatrixTile = 32, kDotRows = 8;

// c[i][j] += a[i][k] * b[k / 2][j][k % 2], for each i and j of a tile, each repeat, and k below
// `depth`. `a` and `b` are bf16, `b` is dense, and strides count elements. Subnormals count as 0.
// With an odd depth, the last pairs of `b` are read whole. Kernels lay this out as 64-bit words.
struct TileProduct {
  // A loop that adds to the same sums, such as one over a filter's taps.
  struct Repeat {
    int64_t count, a_step, b_step;
  };

  float* c;
  const uint16_t *a, *b;
  int64_t c_stride, a_stride, depth;
  int64_t from_zero;  // if not 0, c is not read
  Repeat outer, inner;
};

}  // namespace halyard::runtime

extern "C" {

using HalyardTileProduct = int32_t(const halyard::runtime::TileProduct*);

// Each unit has a stand-in, which is the same code on instructions written in plain C.
HalyardTileProduct halyard_tile_amx, halyard_tile_amx_stand_in;
HalyardTileProduct halyard_tile_avx512_bf16, halyard_tile_avx512_bf16_stand_in;

// A thread calls halyard_tile_amx only between these, which cost as much as a small product.
int32_t halyard_configure_amx();
int32_t halyard_release_amx();

// One lane of the instruction. Halide looks for it by this name.
uint16_t vcvtne2ps2bf16(float value);
}
