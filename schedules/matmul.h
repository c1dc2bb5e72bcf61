// The recipe for products of matrices, which linear, matmul, conv2d and attention share with your
// operators.
#pragma once

#include "dsl/op.h"
#include "schedules/tiles.h"

namespace halyard {

// The whole schedule of an output that is computed from `sum`, which adds up the products of two
// tensors or stages. It packs a constant operand, and uses the paths one_row and few_rows if there
// are any.
void schedule_matmul(Schedule& s, const Name& output, const Name& sum);
// On CUDA it uses the tensor cores. `shallow` says that the innermost sum has only a few terms.
void schedule_matmul_gpu(Schedule& s, const Name& output, const Name& sum, bool shallow = false);
// Those paths, for HALYARD_PATHS.
std::vector<Op::Path> matmul_paths(const Expr& rows);

// The inner part of that, for an operator that arranges the loops around the tiles itself. It
// decides how the right operand is stored and how a tile is summed, in vector registers or on a
// matrix unit.
class Matmul {
 public:
  struct Tiles {
    Split rows, cols;
  };
  // The loop whose elements are adjacent in what a stage copies.
  enum class Source : uint8_t { along_depth, along_cols };

  // In vector registers. `depth` has the loops that the sum reduces over.
  Matmul(Schedule& s, Tile tile, std::vector<std::string> depth)
      : s_(s), tile_(std::move(tile)), depth_(std::move(depth)) {}
  // On the matrix unit for this type if there is one, and otherwise with so many vectors in a row
  // of the tile.
  static Matmul best(Schedule& s, DType operands, const std::string& rows, const std::string& cols,
                     std::vector<std::string> depth, const Size& vectors = 3);

  const Tile& tile() const { return tile_; }
  const std::optional<Microkernel>& microkernel() const { return microkernel_; }
  // The same product, for a stage that has other names for these loops.
  Matmul renamed(const std::string& cols, std::vector<std::string> depth) const;

  // Stores the right operand in panels as wide as a tile. Returns the loops over panels and within
  // one.
  Split store_panels(const Name& stage, Source source) const;
  // Splits a stage, which is the sum or what reads it, into tiles.
  Tiles block(const Name& stage) const;

  // Each is for a sum that has been blocked. This one sums each tile where it is stored.
  void accumulate(const Name& sum) const;
  // This one sums it in a stage of its own inside `loop`, which is returned, and then copies it.
  StageLoops accumulate_at(const Name& sum, const Name& loop) const;
  // This one gives each element a vector along the depth, so that neither operand need be
  // rearranged.
  void accumulate_dots(const Name& sum) const;

 private:
  Schedule& s_;
  Tile tile_;
  std::vector<std::string> depth_;
  std::optional<Microkernel> microkernel_;
};

}  // namespace halyard
