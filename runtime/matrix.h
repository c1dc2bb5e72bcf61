// What a tensorized kernel calls in place of a tile's loops.
#pragma once

#include <array>
#include <cstdint>

namespace halyard::runtime {

// A tile is square on AMX. With AVX-512's dot product, it has the rows whose sums fit in registers.
constexpr int kMatrixTile = 32, kDotRows = 8;

// A loop around a tile's product that adds to the same sums, such as one over a filter's taps.
struct TileRepeat {
  int64_t count, a_step, b_step;
};
using TileRepeats = std::array<TileRepeat, 2>;  // the outer one first

}  // namespace halyard::runtime

extern "C" {

// c[i][j] += a[i][k] * b[k / 2][j][k % 2], for each i and j of a tile, each repeat, and k below
// `depth`. `a` and `b` are bf16, `b` is dense, and strides count elements. Subnormals count as 0.
// With an odd depth, the last pairs of `b` are read whole. With `from_zero`, c is not read.
using HalyardTileProduct = int32_t(float* c, int64_t c_stride, const uint16_t* a, int64_t a_stride,
                                   const uint16_t* b, int32_t depth, int32_t from_zero,
                                   const halyard::runtime::TileRepeats* repeats);

// Each unit has a stand-in, which is the same code on instructions written in plain C.
HalyardTileProduct halyard_tile_amx, halyard_tile_amx_stand_in;
HalyardTileProduct halyard_tile_avx512_bf16, halyard_tile_avx512_bf16_stand_in;

// A thread calls halyard_tile_amx only between these, which cost as much as a small product.
int32_t halyard_configure_amx();
int32_t halyard_release_amx();
}
