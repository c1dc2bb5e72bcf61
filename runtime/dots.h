// Dot products of int8 with packed codes, for each shape of instruction in the intrinsic table.
//
// In each class, prepare() fills `Operands` from one vector of a step's columns. Then add() adds,
// to sums[row][vector], the products of one group of those with each row of `a`. The group starts
// at the quad `first`. The instruction itself is I::multiply(sums, a, codes).
#pragma once

#include "runtime/codes.h"

namespace halyard::runtime {

// NOLINTBEGIN(modernize-avoid-c-arrays)

template <class I>
I::Words repeat_quad(const int8_t* a, int64_t row, int64_t quad) {
  return typename I::Words{} + load_as<uint32_t>(a + (row * kStep) + (4 * quad));
}

// What must be set up while so many rows are multiplied.
struct NothingToSetUp {
  explicit NothingToSetUp(int64_t) {}
};

// The instruction adds four products to each lane.
template <class I, class Codes>
struct DotsOfFour {
  using Left = int8_t;
  using Operands = I::Words[kQuads];
  using Scope = NothingToSetUp;

  static void prepare(Operands& operands, const PackedStep<I, Codes>& step, int vector) {
    HALYARD_UNROLLED for (int quad = 0; quad < kQuads; ++quad) operands[quad] =
        step.codes(quad, vector);
  }

  template <int kRows>
  static void add(I::Ints (&sums)[kRows][kAcross], const int8_t* a, const Operands* b, int first) {
    HALYARD_UNROLLED for (int i = 0; i < Codes::kGroup / 4; ++i) {
      HALYARD_UNROLLED for (int row = 0; row < kRows; ++row) {
        const auto left = repeat_quad<I>(a, row, first + i);
        HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v)
            I::multiply(sums[row][v], left, b[v][first + i]);
      }
    }
  }
};

// The instruction gives sums of two products in 16 bits. Those are added up for as long as they
// cannot overflow, and I::widen() then adds them in pairs. Even one sum of two could overflow with
// codes of 8 bits, so these are taken a nibble at a time.
template <class I, class Codes>
struct DotsOfTwo {
  using Left = int8_t;
  static constexpr int kParts = Codes::kLargest > 127 ? 2 : 1;
  using Operands = I::Words[kParts][kQuads];
  using Scope = NothingToSetUp;

  static void prepare(Operands& operands, const PackedStep<I, Codes>& step, int vector) {
    HALYARD_UNROLLED for (int quad = 0; quad < kQuads; ++quad) {
      const auto codes = step.codes(quad, vector);
      HALYARD_UNROLLED for (int part = 0; part < kParts; ++part) operands[part][quad] =
          kParts > 1 ? (codes >> (4 * part)) & 0x0f0f0f0f : codes;
    }
  }

  template <int kRows>
  static void add(I::Ints (&sums)[kRows][kAcross], const int8_t* a, const Operands* b, int first) {
    constexpr int kCount = Codes::kGroup / 4, kFit = 127 / (kParts > 1 ? 15 : Codes::kLargest);
    constexpr int kRun = kFit >= kCount ? kCount : kFit >= 4 ? 4 : kFit >= 2 ? 2 : 1;
    // With two parts, half of the rows fill the registers.
    constexpr int kDown = kRows > 1 ? kRows / kParts : 1, kWide = kAcross * kParts;
    HALYARD_UNROLLED for (int turn = 0; turn < kRows / kDown * kCount / kRun; ++turn) {
      const int top = turn / (kCount / kRun) * kDown,
                start = first + (turn % (kCount / kRun) * kRun);
      typename I::Shorts pairs[kDown][kWide] = {};
      HALYARD_UNROLLED for (int step = 0; step < kRun; ++step) {
        typename I::Words right[kWide];
        HALYARD_UNROLLED for (int i = 0; i < kWide; ++i)
            keep_in_register(right[i] = b[i / kParts][i % kParts][start + step]);
        HALYARD_UNROLLED for (int row = 0; row < kDown; ++row) {
          const auto left = repeat_quad<I>(a, top + row, start + step);
          HALYARD_UNROLLED for (int i = 0; i < kWide; ++i) {
            typename I::Shorts next;
            I::multiply(next, left, right[i]);
            keep_in_register(pairs[row][i] += next);
          }
        }
      }
      HALYARD_UNROLLED for (int i = 0; i < kDown * kWide; ++i) {
        static constexpr
            typename I::Shorts kWeights[] = {typename I::Shorts{} + 1, typename I::Shorts{} + 16};
        sums[top + (i / kWide)][i % kWide / kParts] +=
            I::widen(pairs[i / kWide][i % kWide], kWeights[i % kParts]);
      }
    }
  }
};

// The instruction multiplies numbers of 16 bits, and gives sums of two products in 32. So a quad of
// codes is widened to two words, its even bytes and its odd ones, and `a` lies in that order too.
// This is WebAssembly's, whose engines start all of a block's loads before its arithmetic. So the
// blocks are kept short.
template <class I, class Codes>
struct DotsOfShorts {
  using Words = I::Words;
  using Left = int16_t;
  struct Operands {
    Words halves[2 * kQuads];
    const PackedStep<I, Codes>* step;
  };
  using Scope = NothingToSetUp;

  static Words half_of(const Words& codes, int half) {
    const auto shorts = reinterpret_cast<I::Shorts>(codes);
    return reinterpret_cast<Words>(half % 2 == 0 ? shorts & 0xff : shorts >> 8);
  }

  static void prepare(Operands& operands, const PackedStep<I, Codes>& step, int vector) {
    operands.step = &step;
    HALYARD_UNROLLED for (int half = 0; half < 2 * kQuads; ++half) operands.halves[half] =
        half_of(step.codes(half / 2, vector), half);
  }

  template <int kRows>
  static void add(I::Ints (&sums)[kRows][kAcross], const Left* a, const Operands* b, int first) {
    const auto left = [&](int row, int half) {
      return Words{} + load_as<uint32_t>(a + (row * kStep) + (2 * half));
    };
    if constexpr (kRows == 1) {
      // The codes are used once, and so are widened on the way.
      HALYARD_UNROLLED for (int i = 0; i < Codes::kGroup / 2; ++i) {
        const int half = (2 * first) + i;
        HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) {
          if (i > 0 && i % 4 == 0) keep_in_register(sums[0][v]);
          I::multiply(sums[0][v], left(0, half), half_of(b->step->codes(half / 2, v), half));
        }
      }
    } else {
#pragma GCC unroll 1
      for (int half = 2 * first; half < (2 * first) + (Codes::kGroup / 2); ++half) {
        HALYARD_UNROLLED for (int j = 0; j < kRows * kAcross; ++j) I::multiply(
            sums[j / kAcross][j % kAcross], left(j / kAcross, half), b[j % kAcross].halves[half]);
      }
    }
  }
};

// The instruction multiplies two rows of eight values by two columns, in a vector of four lanes.
template <class I, class Codes>
struct DotsOfEight : DotsOfFour<I, Codes> {
  using Operands = DotsOfFour<I, Codes>::Operands;
  using Words = I::Words;

  static void prepare(Operands& operands, const PackedStep<I, Codes>& step, int vector) {
    DotsOfFour<I, Codes>::prepare(operands, step, vector);
    HALYARD_UNROLLED for (int quad = 0; quad < kQuads; quad += 2) {
      const Words early = operands[quad], late = operands[quad + 1];
      operands[quad] = Words{early[0], late[0], early[1], late[1]};
      operands[quad + 1] = Words{early[2], late[2], early[3], late[3]};
    }
  }

  template <int kRows>
  static void add(I::Ints (&sums)[kRows][kAcross], const int8_t* a, const Operands* b, int first) {
    using Halves = VectorOf<uint64_t, sizeof(Words)>::Type;
    HALYARD_UNROLLED for (int row = 0; row < kRows; row += 2) {
      const int next = row + 1 < kRows ? row + 1 : row;
      typename I::Ints squares[kAcross][2] = {};
      HALYARD_UNROLLED for (int i = 0; i < Codes::kGroup / 4; i += 2) {
        const auto eight = [&](int64_t of) {
          return load_as<uint64_t>(a + (of * kStep) + (int64_t{4} * (first + i)));
        };
        const auto left = reinterpret_cast<Words>(Halves{eight(row), eight(next)});
        HALYARD_UNROLLED for (int j = 0; j < 2 * kAcross; ++j)
            I::multiply(squares[j / 2][j % 2], left, b[j / 2][first + i + (j % 2)]);
      }
      HALYARD_UNROLLED for (int v = 0; v < kAcross; ++v) {
        const auto &low = squares[v][0], &high = squares[v][1];
        sums[row][v] += typename I::Ints{low[0], low[1], high[0], high[1]};
        if (next != row) sums[next][v] += typename I::Ints{low[2], low[3], high[2], high[3]};
      }
    }
  }
};

// I::Tiles multiplies 16 rows at once. The rows that are left over go to I::multiply().
template <class I, class Codes>
struct DotsInTiles : DotsOfFour<I, Codes> {
  using Operands = DotsOfFour<I, Codes>::Operands;
  using Tiles = I::Tiles;

  class Scope {
   public:
    explicit Scope(int64_t rows) : used_(rows >= I::kRows) {
      if (used_) Tiles::template configure<Codes::kGroup>();
    }
    ~Scope() {
      if (used_) Tiles::release();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    bool used_;
  };

  template <int kRows>
  static void add(I::Ints (&sums)[kRows][kAcross], const int8_t* a, const Operands* b, int first) {
    if constexpr (kRows < I::kRows) {
      DotsOfFour<I, Codes>::add(sums, a, b, first);
    } else {
      typename I::Ints own[kRows][kAcross];
      Tiles::template zero<0>(), Tiles::template zero<1>();
      Tiles::template load<4>(a + (int64_t{4} * first), kStep);
      Tiles::template load<6>(&b[0][first], sizeof b[0][0]);
      Tiles::template multiply<0, 4, 6>();
      Tiles::template load<7>(&b[1][first], sizeof b[0][0]);
      Tiles::template multiply<1, 4, 7>();
      Tiles::template store<0>(&own[0][0], sizeof own[0]);
      Tiles::template store<1>(&own[0][1], sizeof own[0]);
      HALYARD_UNROLLED for (int i = 0; i < kRows * kAcross; ++i) sums[i / kAcross][i % kAcross] +=
          own[i / kAcross][i % kAcross];
    }
  }
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace halyard::runtime
