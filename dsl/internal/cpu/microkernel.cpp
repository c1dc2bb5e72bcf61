#include "dsl/internal/cpu/microkernel.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

// It only needs the right size, since the instruction gives the bits their meaning.
std::string c_type(DType dtype) { return fmt::format("uint{}_t", 8 * runtime::bytes_of(dtype)); }

std::string instruction_class(const Intrinsic& row) {
  if (row.registers == Intrinsic::Registers::tiles) {
    return fmt::format(R"(struct Instruction : Shape, TileRegisters {{
  template <int kC, int kA, int kB>
  static void multiply() {{ asm volatile("{0}" ::"{1}"(kC), "{1}"(kA), "{1}"(kB)); }}
}};)",
                       row.assembly, row.constraint);
  }
  return fmt::format(R"(struct Instruction : Shape {{
  static void multiply(auto& sums, const auto& a, const auto& b) {{
    asm("{0}" : "+{1}"(sums) : "{1}"(a), "{1}"(b));
  }}
}};)",
                     row.assembly, row.constraint);
}

}  // namespace

std::string microkernel_name(const Intrinsic& intrinsic) {
  return fmt::format("halyard_{}", intrinsic.name);
}

std::string microkernel_source(const Intrinsic& row, const std::string& emulation) {
  const bool tiles = row.registers == Intrinsic::Registers::tiles;
  const std::string name = microkernel_name(row);
  std::string source =
      fmt::format(R"(#include "runtime/matrix.h"
{}
using namespace halyard::runtime;
namespace {{
using Shape = MatrixShape<{}, {}, {}, {}, {}, {}, {}, {}>;
{}
}}
extern "C" [[gnu::flatten]] int32_t {}(const TileProduct* p) {{ return product_in_{}<Instruction>(*p), 0; }}
)",
                  emulation, c_type(row.operand), c_type(row.sum), row.m, row.n, row.k,
                  row.interleave, row.rows, row.cols,
                  emulation.empty() ? instruction_class(row)
                                    : "using Instruction = halyard::test::Emulated<Shape>;",
                  name, tiles ? "tiles" : "vectors");
  if (!tiles) return source;
  return source +
         fmt::format(
             R"(extern "C" [[gnu::flatten]] int32_t {0}_begin() {{ return Instruction::configure(), 0; }}
extern "C" [[gnu::flatten]] int32_t {0}_end() {{ return Instruction::release(), 0; }}
)",
             name);
}

}  // namespace halyard::internal
