// The steps of a register-tiled product on the CPU; schedules/matmul.h puts them together. A tile
// of sums stays in registers. At each step it loads a few vectors of one operand, which lies in
// panels as wide as the tile, and multiplies them by single values of the other.
#pragma once

#include "dsl/schedule.h"

namespace halyard {

struct Tile {
  TileSide rows, cols;  // the vectors lie along `cols`
};

// How many vectors wide a tile is: three, unless that would leave it under four rows.
int tile_width(const Schedule& s);
// The same for a size that is mostly a power of two, such as the number of a layer's filters.
int even_tile_width(const Schedule& s);

// As many rows of this many vectors as there are registers for.
Tile register_tile(const Schedule& s, const std::string& rows, const std::string& cols,
                   const Size& vectors);

// Splits these loops of a stage, puts the inner parts innermost, and stores the stage in that
// order.
std::vector<Split> block_tiles(Schedule& s, const Name& stage, const std::vector<TileSide>& sides);

// Stores an operand in panels, each with all of the loops `depth` before its next.
Split block_panels(Schedule& s, const Name& stage, const TileSide& side,
                   const std::vector<std::string>& depth);

// The same, from a source that lies along the last of `depth`.
Split transpose_panels(Schedule& s, const Name& stage, const TileSide& side,
                       const std::vector<std::string>& depth);

// Makes unrolled vectors of the inner part of a loop that has been blocked.
void vectorize_side(Schedule& s, const Name& stage, const TileSide& side);

// For a sum that is blocked by this tile: keeps the tile in registers, inside the loops `depth`.
void accumulate_tile(Schedule& s, const Name& sum, const Tile& tile,
                     const std::vector<std::string>& depth);

// After that, and after anything else that names the loop: does several steps of the sum in a turn.
void unroll_depth(Schedule& s, const Name& loop, int steps = 1);

// On a matrix unit, both operands are stages that are kept in bf16. One ends in the rows and `k`,
// and the other is stored in panels in which the values of `k` are interleaved as the unit wants.
Tile matrix_tile(const Schedule& s, const std::string& rows, const std::string& cols);
Split block_pairs(Schedule& s, const Name& stage, const TileSide& side, const std::string& depth);
void accumulate_on_unit(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth);

// The same for a sum whose operands both lie along its last loop, `depth`: the vectors do too, and
// each element of the tile has one.
void accumulate_dots(Schedule& s, const Name& sum, const Tile& tile, const std::string& depth);

}  // namespace halyard
