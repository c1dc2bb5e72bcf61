// A product and the output that is computed from it, as both forms of schedule_matmul() need them.
#pragma once

#include "schedules/internal/analysis.h"

namespace halyard::internal {

class Product {
 public:
  // An operand as a stage that only the sum reads, with that stage's names for the loops.
  struct Operand {
    StageLoops stage;
    std::string side;
    std::vector<std::string> depth;
  };

  // If the output is not simply indexed as the sum is, a copy of the sum takes its place.
  Product(Schedule& s, const Name& output, const Name& sum);

  Operand stage_left() { return staged(shape.left, shape.rows); }
  Operand stage_right() { return staged(shape.right, shape.cols); }
  // The type that an operand is an exact copy of, or f32.
  DType type_of(const Read& operand) const;
  bool is_input(const Read& operand) const {
    return nest_of(s_).definition->readable(operand.name) >= 0;
  }

  StageLoops sum, output;
  ProductShape shape;
  std::string output_rows, output_cols;
  std::vector<std::string> repeating;  // short loops of the output, which all read the same sums
  bool stores_along_cols = true;

 private:
  Operand staged(const Read& read, const std::string& side);
  bool find_output_loops();

  Schedule& s_;
};

// Whether the right operand is an encoded input that can be packed; and ahead of time.
bool is_quantized(const Schedule& s, const ProductShape& shape);
bool has_constant_codes(const Schedule& s, const ProductShape& shape);
// The whole schedule for a CPU, if it is.
void schedule_quantized(Schedule& s, Product& product);

// Whether a card's tensor cores can take the operands as they are; and whole schedules on them. The
// first three suit products that are aligned and large enough, and the others any.
bool suits_tensor_cores(const Schedule& s, const Product& product);
void schedule_large_tiles(Schedule& s, const Product& product);
void schedule_large_tiles_in_48_kb(Schedule& s, const Product& product);
void schedule_medium_tiles(Schedule& s, const Product& product);
void schedule_small_tiles(Schedule& s, const Product& product);
void schedule_shallow_tiles(Schedule& s, const Product& product);
// Whether the large tiles are 128 bytes deep, and so take more shared memory than some cards have.
bool takes_deep_tiles(const Schedule& s, const Product& product);

// If it is a pointwise stage that has no schedule yet.
void inline_left(Schedule& s, const Product& product);
// Whole schedules for a GPU, and a few rows of the left operand.
void schedule_few_rows_on_tensor_cores(Schedule& s, Product product, bool one_row);
void schedule_few_rows_repacked(Schedule& s, const Product& product, int rows);
void schedule_few_rows_in_threads(Schedule& s, const Product& product, int rows);

}  // namespace halyard::internal
