#include "dsl/internal/cpu/microkernel.h"

#include "base/files.h"
#include "base/text.h"

namespace halyard::internal {
namespace {

// It only needs the right size, since the instruction gives the bits their meaning.
std::string c_type(DType dtype) { return fmt::format("uint{}_t", 8 * runtime::bytes_of(dtype)); }

std::string multiply_in_tiles(const Intrinsic& row) {
  return fmt::format(R"(template <int kC, int kA, int kB>
  static void multiply() {{ asm volatile("{0}" ::"{1}"(kC), "{1}"(kA), "{1}"(kB)); }})",
                     row.assembly, row.constraint);
}

// An instruction that sums pairs of bytes does not add to its result.
std::string multiply_in_vectors(const Intrinsic& row) {
  if (row.takes_shorts) {
    return fmt::format(R"(static void multiply(auto& sums, const auto& a, const auto& b) {{
    using Signed = VectorOf<int16_t, 16>::Type;
    sums += {}(reinterpret_cast<Signed>(a), reinterpret_cast<Signed>(b));
  }})",
                       row.assembly);
  }
  return fmt::format(R"(static void multiply(auto& sums, const auto& a, const auto& b) {{
    asm("{0}" : "{2}{1}"(sums) : "{1}"(a), "{1}"(b));
  }})",
                     row.assembly, row.constraint, row.operand == i8 && row.k == 2 ? '=' : '+');
}

std::string instruction_class(const Intrinsic& row) {
  return row.registers == Intrinsic::Registers::tiles
             ? fmt::format("struct Instruction : Shape, TileRegisters {{ {} }};",
                           multiply_in_tiles(row))
             : fmt::format("struct Instruction : Shape {{ {} }};", multiply_in_vectors(row));
}

std::string int8_class(const Intrinsic& row) {
  std::string members;
  if (row.registers == Intrinsic::Registers::tiles) {
    members += fmt::format("struct Tiles : TileRegisters {{ {} }};\n", multiply_in_tiles(row));
    members += multiply_in_vectors(*find_intrinsic({Arch::x86_64, below(row.isa)}, i8));
  } else {
    members += multiply_in_vectors(row);
  }
  if (row.k == 2 && !row.takes_shorts) {
    members += R"(static Ints widen(const Shorts& pairs, const Shorts& weights) {
    Ints sums;
    asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(pairs), "m"(weights));
    return sums;
  })";
  }
  return fmt::format("struct Instruction : Shape {{ {} }};", members);
}

std::string quantized_source(const MicrokernelInstance& instance, const PackedCodes& codes,
                             const std::string& emulation) {
  const Intrinsic* row = instance.intrinsic;
  std::vector<int> shape = {codes.bits, codes.largest, codes.group,
                            codes.symmetric_bias.has_value() ? 1 : 0,
                            codes.symmetric_bias.value_or(0)};
  shape.insert(shape.end(), codes.table.begin(), codes.table.end());
  std::string product = "using Product = FloatProduct<Shape, Codes>;";
  if (row != nullptr) {
    const char* dots = row->registers == Intrinsic::Registers::tiles ? "InTiles"
                       : row->takes_shorts                           ? "OfShorts"
                       : row->k == 2                                 ? "OfTwo"
                       : row->k == 4                                 ? "OfFour"
                                                                     : "OfEight";
    product = fmt::format(
        "{}\nusing Product = {}Product<Instruction, Codes, Dots{}<Instruction, Codes>>;",
        emulation.empty() ? int8_class(*row)
                          : "using Instruction = halyard::test::EmulatedInt8<Shape>;",
        codes.whole ? "Whole" : "Int8", dots);
  }
  // Three quarters of the registers hold f32 sums.
  return fmt::format(R"(#include "runtime/dots.h"
#include "runtime/matrix.h"
#include "runtime/quantized.h"
{}
using namespace halyard::runtime;
namespace {{
struct Shape : Vectors<{}, {}> {{}};
using Codes = CodeShape<{}>;
{}
}}
extern "C" [[gnu::flatten]] int32_t {}(const QuantizedProduct* p) {{ return Product(*p).run(), 0; }}
)",
                     emulation, instance.lanes,
                     row != nullptr ? row->rows : instance.registers * 3 / 8,
                     fmt::join(shape, ", "), product, microkernel_name(instance));
}

std::string matrix_source(const Intrinsic& row, const std::string& emulation) {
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

}  // namespace

std::string microkernel_name(const Intrinsic& intrinsic) {
  return fmt::format("halyard_{}", intrinsic.name);
}

std::string microkernel_name(const MicrokernelInstance& instance) {
  if (!instance.codes) return microkernel_name(*instance.intrinsic);
  const auto& [bits, largest, group, table, bias, whole] = *instance.codes;
  return fmt::format(
      "halyard_{}_x{}_q{}_{}_{}{}{}{}",
      instance.intrinsic != nullptr ? instance.intrinsic->name : "float", instance.lanes, bits,
      largest, group,
      bias ? fmt::format("_{}{}", *bias < 0 ? "minus" : "plus", std::abs(*bias)) : "",
      whole ? "_whole" : "",
      table.empty() ? "" : "_" + digest(fmt::format("{}", table)).substr(0, 16));
}

std::string microkernel_source(const MicrokernelInstance& instance, const std::string& emulation) {
  return instance.codes ? quantized_source(instance, *instance.codes, emulation)
                        : matrix_source(*instance.intrinsic, emulation);
}

std::vector<std::string> microkernel_flags(const MicrokernelInstance& instance) {
  std::vector<std::string> flags = {"-ffp-contract=fast"};
  if (instance.lanes >= 8) flags.insert(flags.end(), {"-mavx2", "-mfma"});
  if (instance.lanes >= 16) flags.insert(flags.end(), {"-mavx512bw", "-mavx512dq", "-mavx512vl"});
  return flags;
}

}  // namespace halyard::internal
