#include "dsl/internal/ir/intrinsic.h"

namespace halyard::internal {

const Intrinsic* find_intrinsic(const Target& target, DType operand) {
  using enum Intrinsic::Registers;
  // The fastest come first. A tile has as many sums as leave registers for its operands.
  // clang-format off
  static constexpr auto kTable = std::to_array<Intrinsic>({
    {"tdpbf16ps", 16, 16, 32, bf16, f32, 2, tiles,   32, 32, Isa::amx,         "-mavx512f",             "tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0", "i"},
    {"vdpbf16ps",  1, 16,  2, bf16, f32, 2, vectors,  8, 32, Isa::avx512_bf16, "-mavx512f",             "vdpbf16ps %2, %1, %0",                   "v"},
    {"bfmmla",     2,  2,  4, bf16, f32, 4, vectors,  8,  8, Isa::neon_bf16,   "-march=armv8.2-a+bf16", "bfmmla %0.4s, %1.8h, %2.8h",             "w"},
  });
  // clang-format on
  const auto* found = std::ranges::find_if(kTable, [&](const Intrinsic& row) {
    return row.operand == operand && includes(target.scheduled_isa(), row.isa);
  });
  return found != kTable.end() ? found : nullptr;
}

}  // namespace halyard::internal
