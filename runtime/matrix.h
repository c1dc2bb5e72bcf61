// What a tensorized kernel calls in place of a tile's loops.
#pragma once

#include <cstdint>

namespace halyard::runtime {

// A tile is square on AMX. With AVX-512's dot product, it has the rows whose sums fit in registers.
constexpr int kMatrixTile = 32, kDotRows = 8;

}  // namespace halyard::runtime

extern "C" {

// c[i][j] += a[i][k] * b[k / 2][j][k % 2], for each i and j of a tile and k below `depth`. `a`
// and `b` are bf16, `b` is dense, and strides count elements. Subnormals count as 0. With an odd
// depth, the last pairs of `b` are read whole.
using HalyardTileProduct = int32_t(float* c, int64_t c_stride, const uint16_t* a, int64_t a_stride,
                                   const uint16_t* b, int32_t depth);

// Each unit has a stand-in, which is the same code on instructions written in plain C.
HalyardTileProduct halyard_tile_amx, halyard_tile_amx_stand_in;
HalyardTileProduct halyard_tile_avx512_bf16, halyard_tile_avx512_bf16_stand_in;
}
