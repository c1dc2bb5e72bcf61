#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

const Intrinsic* find_intrinsic(const Target& target, DType operand) {
  using enum Intrinsic::Registers;
  // The fastest come first. A tile has as many sums as leave registers for its operands.
  // clang-format off
  static constexpr auto kTable = std::to_array<Intrinsic>({
    {"tdpbf16ps",  16, 16, 32, bf16, bf16, f32, 2, tiles,   32, 32, Isa::amx,         "tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0",               "i"},
    {"vdpbf16ps",   1, 16,  2, bf16, bf16, f32, 2, vectors,  8, 32, Isa::avx512_bf16, "vdpbf16ps %2, %1, %0",                                 "v"},
    {"bfmmla",      2,  2,  4, bf16, bf16, f32, 4, vectors,  8,  8, Isa::neon_bf16,   ".arch armv8.2-a+bf16\\nbfmmla %0.4s, %1.8h, %2.8h",     "w"},
    {"tdpbsud",    16, 16, 32, i8,   u8,   i32, 4, tiles,   16, 32, Isa::amx,         "tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0",                 "i"},
    {"vpdpbusd",    1, 16,  4, i8,   u8,   i32, 4, vectors,  8, 32, Isa::avx512_vnni, "vpdpbusd %1, %2, %0",                                  "v"},
    {"vpmaddubsw",  1, 16,  2, i8,   u8,   i32, 4, vectors,  8, 32, Isa::avx512,      "vpmaddubsw %1, %2, %0",                                "v"},
    {"vpdpbusd",    1,  8,  4, i8,   u8,   i32, 4, vectors,  4, 16, Isa::avx_vnni,    "%{vex%} vpdpbusd %1, %2, %0",                          "x"},
    {"vpmaddubsw",  1,  8,  2, i8,   u8,   i32, 4, vectors,  4, 16, Isa::avx2,        "vpmaddubsw %1, %2, %0",                                "x"},
    {"smmla",       2,  2,  8, i8,   i8,   i32, 4, vectors,  8,  8, Isa::neon_i8mm,   ".arch armv8.2-a+i8mm\\nsmmla %0.4s, %1.16b, %2.16b",    "w"},
    {"sdot",        1,  4,  4, i8,   i8,   i32, 4, vectors,  8,  8, Isa::neon_dot,    ".arch armv8.2-a+dotprod\\nsdot %0.4s, %1.16b, %2.16b",  "w"},
    {"dot_i16x8",   1,  4,  2, i8,   u8,   i32, 4, vectors,  4,  8, Isa::simd128,     "__builtin_wasm_dot_s_i32x4_i16x8",                     "", 0, true},
    {"mma.sync",   16,  8, 16, f16,  f16,  f32, 2, fragments, 16, 8, Isa::baseline,   "m16n8k16.row.col.f32.f16.f16.f32",                     "", 75},
    {"mma.sync",   16,  8, 16, bf16, bf16, f32, 2, fragments, 16, 8, Isa::baseline,   "m16n8k16.row.col.f32.bf16.bf16.f32",                   "", 80},
    {"mma.sync",   16,  8,  8, f32,  f32,  f32, 1, fragments, 16, 8, Isa::baseline,   "m16n8k8.row.col.f32.tf32.tf32.f32",                    "", 80},
    {"mma.sync",   16,  8, 32, i8,   i8,   i32, 4, fragments, 16, 8, Isa::baseline,   "m16n8k32.row.col.s32.s8.s8.s32",                       "", 75},
  });
  // clang-format on
  const auto* found = std::ranges::find_if(kTable, [&](const Intrinsic& row) {
    return row.operand == operand &&
           (row.capability > 0 ? target.backend == Backend::cuda
                               : !target.is_gpu() && includes(target.scheduled_isa(), row.isa));
  });
  return found != kTable.end() ? found : nullptr;
}

}  // namespace halyard::internal
