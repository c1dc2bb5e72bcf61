#include "schedules/matmul.h"

#include "schedules/recipes.h"

namespace halyard {

std::vector<Op::Path> matmul_paths(const Expr& rows) {
  return {{"one_row", rows <= 1}, {"few_rows", rows <= 48}, {"many_rows"}};
}

Matmul Matmul::best(Schedule& s, DType operands, const std::string& rows, const std::string& cols,
                    std::vector<std::string> depth, const Size& vectors) {
  const std::optional<Microkernel> found = s.microkernel(operands);
  Matmul matmul(s,
                found ? Tile{{rows, found->rows}, {cols, found->cols}}
                      : register_tile(s, rows, cols, vectors),
                std::move(depth));
  matmul.microkernel_ = found;
  return matmul;
}

Matmul Matmul::renamed(const std::string& cols, std::vector<std::string> depth) const {
  Matmul other = *this;
  other.tile_.cols.loop = cols;
  other.depth_ = std::move(depth);
  return other;
}

Split Matmul::store_panels(const Name& stage, Source source) const {
  if (microkernel_) return block_pairs(s_, stage, tile_.cols, depth_.back());
  if (source == Source::along_depth) return transpose_panels(s_, stage, tile_.cols, depth_);
  Split panels = block_panels(s_, stage, tile_.cols, depth_);
  move_inside(s_, {panels.outer, panels.inner});
  vectorize_side(s_, stage, tile_.cols);
  return panels;
}

Matmul::Tiles Matmul::block(const Name& stage) const {
  const std::vector<Split> blocks = block_tiles(s_, stage, {tile_.rows, tile_.cols});
  return {blocks[0], blocks[1]};
}

void Matmul::accumulate(const Name& sum) const {
  microkernel_ ? accumulate_on_unit(s_, sum, tile_, depth_.back())
               : accumulate_tile(s_, sum, tile_, depth_);
}

StageLoops Matmul::accumulate_at(const Name& sum, const Name& loop) const {
  StageLoops sums = s_.buffer_at(sum, loop);
  accumulate(sums);
  accumulate_tile(s_, sum, tile_, {});
  return sums;
}

void Matmul::accumulate_dots(const Name& sum) const {
  halyard::accumulate_dots(s_, sum, tile_, depth_.back());
}

}  // namespace halyard
