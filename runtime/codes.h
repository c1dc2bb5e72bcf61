// How the codes of quantized weights lie once they are packed, and how a microkernel unpacks them.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

// A loop over a tile is written out, so that the tile stays in registers.
#define HALYARD_UNROLLED _Pragma("GCC unroll 32")

namespace halyard::runtime {

// A product goes through its depth in steps of 32 values, and a quad is four consecutive ones. A
// panel of columns is two vectors wide.
constexpr int kStep = 32, kQuads = kStep / 4, kAcross = 2;

// A column's step has a 32-bit word for each bit of a code. The bits are cut into planes that are
// 8, 4, 2 or 1 wide, and each byte of a word belongs to one value of a quad. So a shift and a mask
// give a plane of one quad for each column, which is how the instructions take them.
struct CodePlace {
  int word, shift;  // where the plane is
  int low_bit;      // where it goes in the code
};

constexpr CodePlace place_of(int bits, int plane_width, int quad) {
  const int wider = bits & ~((2 * plane_width) - 1);
  return {wider + (quad % plane_width), quad / plane_width * plane_width, wider};
}

// NOLINTBEGIN(modernize-avoid-c-arrays)

// Codes of so many bits, which share a scale in groups. With a table, the bits are an index into
// that. They are unsigned, unless they have 8 bits and the instruction takes signed ones. A group
// that is symmetric has no offset: its values are scale * (code + bias).
template <int kBitsInCode, int kLargestCode, int kValuesInGroup, bool kIsSymmetric, int kBiasOfCode,
          uint8_t... kEntries>
struct CodeShape {
  static constexpr int kBits = kBitsInCode, kLargest = kLargestCode, kGroup = kValuesInGroup;
  static constexpr bool kSymmetric = kIsSymmetric;
  static constexpr int kBias = kBiasOfCode;
  static constexpr bool kHasTable = sizeof...(kEntries) > 0;
  static constexpr uint8_t kTable[16] = {kEntries...};
};

template <class T, int kBytes>
struct VectorOf {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

// A vector has a 32-bit lane for each of its columns.
template <int kLaneCount, int kTileRows>
struct Vectors {
  static constexpr int64_t kLanes = kLaneCount, kCols = kAcross * kLanes, kRows = kTileRows;
  using Ints = VectorOf<int32_t, 4 * kLanes>::Type;
  using Words = VectorOf<uint32_t, 4 * kLanes>::Type;
  using Shorts = VectorOf<uint16_t, 4 * kLanes>::Type;
  using Bytes = VectorOf<uint8_t, 4 * kLanes>::Type;
  using Floats = VectorOf<float, 4 * kLanes>::Type;
};

template <class Value>
Value load_as(const void* from) {
  Value loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

#ifdef __wasm__
constexpr bool kCanPrefetch = false;
#else
constexpr bool kCanPrefetch = true;
#endif

// Stops the compiler from regrouping what comes before and after, which costs registers.
inline void keep_in_register(auto& vector) {
#ifdef __x86_64__
  if constexpr (sizeof vector <= __BIGGEST_ALIGNMENT__) asm volatile("" : "+v"(vector));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(vector));
#else
  // The engine that compiles WebAssembly is the one to stop, and it moves nothing past a store.
  [[maybe_unused]] const volatile auto stored = vector;
#endif
}

// One step of a panel.
template <class V, class Codes>
class PackedStep {
 public:
  using Words = V::Words;

  PackedStep(const uint32_t* codes, const float* scales, int64_t step)
      : words_(codes + (step * kWords)),
        scales_(scales + (step * (kStep / Codes::kGroup) * kParts * V::kCols)) {}

  // Fetches as many codes, so many words further on.
  void prefetch(int64_t ahead) const {
    constexpr int kWordsInLine = 16;
    const uint32_t* later = words_ + ahead;
    asm("" : "+r"(later));  // or the compiler would keep a pointer for each line, and spill them
    HALYARD_UNROLLED for (int i = 0; i < kWords; i += kWordsInLine) __builtin_prefetch(later + i);
  }

  // Each is for one vector of columns.
  V::Floats scale(int group, int vector) const { return real(kParts * group, vector); }
  V::Floats offset(int group, int vector) const {
    return Codes::kSymmetric ? scale(group, vector) * float{Codes::kBias}
                             : real((kParts * group) + 1, vector);
  }
  Words codes(int quad, int vector) const {
    Words all = {};
    HALYARD_UNROLLED for (int width = 1; width <= 8; width *= 2) {
      if ((Codes::kBits & width) == 0) continue;
      const CodePlace place = place_of(Codes::kBits, width, quad);
      const auto word = load_as<Words>(words_ + (place.word * V::kCols) + (vector * V::kLanes));
      const int up = place.low_bit - place.shift;
      all |= (up > 0 ? word << up : word >> -up) &
             (0x01010101U * ((1U << width) - 1) << place.low_bit);
    }
    return Codes::kHasTable ? look_up(all, std::make_index_sequence<sizeof all>()) : all;
  }

 private:
  static constexpr int64_t kWords = Codes::kBits * V::kCols;
  static constexpr int kParts = Codes::kSymmetric ? 1 : 2;

  V::Floats real(int64_t line, int vector) const {
    return load_as<typename V::Floats>(scales_ + (line * V::kCols) + (vector * V::kLanes));
  }

  template <size_t... kEach>
  static Words look_up(const Words& codes, std::index_sequence<kEach...>) {
    const typename V::Bytes table = {Codes::kTable[kEach % 16]...},
                            index = reinterpret_cast<V::Bytes>(codes);
    typename V::Bytes found;
#ifdef __AVX2__
    asm("vpshufb %2, %1, %0" : "=v"(found) : "v"(table), "v"(index));
#elif defined(__aarch64__)
    asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(found) : "w"(table), "w"(index));
#elif defined(__wasm__)
    using Signed = VectorOf<int8_t, 16>::Type;
    found = __builtin_wasm_swizzle_i8x16(reinterpret_cast<Signed>(table),
                                         reinterpret_cast<Signed>(index));
#else
    for (size_t i = 0; i < sizeof found; ++i) found[i] = table[index[i]];
#endif
    return reinterpret_cast<Words>(found);
  }

  const uint32_t* words_;
  const float* scales_;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace halyard::runtime
