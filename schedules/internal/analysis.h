// What recipes find out about an operator's stages.
#pragma once

#include "dsl/internal/ir/indexing.h"
#include "dsl/internal/schedule/log.h"

namespace halyard::internal {

// A directive replaces the nest, so a reference into it does not outlive the next one.
inline const Nest& nest_of(const Schedule& s) { return Log::of(s).nest(); }
inline const Stage& stage_of(const Schedule& s, const Name& name) {
  return nest_of(s).stage(s.get_loops()[name].text());
}

// False if the operator has no such path, or no constant.
bool is_path(const Schedule& s, const std::string& path);
inline bool decodes(const Schedule& s) { return is_path(s, "one_row") || is_path(s, "few_rows"); }
bool is_packed(const Schedule& s);

// The index, in the stage's largest read, of the axis whose elements are adjacent in memory.
Expr fastest_index(const Nest& nest, const Stage& stage);
// Whether that index follows the loop `other`, and not the loop that has the vectors.
bool reads_across(const Nest& nest, const Stage& stage, const std::string& vectors,
                  const std::string& other);

// A loop of a few iterations, whose index often picks among expressions. Unrolling makes that free.
bool is_short(const Expr& extent);
// Puts such loops inside the loop over a stage's vectors, and unrolls them.
void unroll_inside(Schedule& s, const std::vector<Name>& loops);

// The reduction loop whose terms are adjacent in memory, or "".
std::string contiguous_reduction(const Nest& nest, const Stage& stage);

// sum(..., rows, cols) += left(..., rows, depth) * right(..., cols, depth), in any order of the
// indices.
struct ProductShape {
  std::string rows, cols;
  std::vector<std::string> depth;
  Read left, right;
  bool right_along_depth;  // rather than along `cols`
};
std::optional<ProductShape> as_product(const Nest& nest, const Stage& sum);
// Whether an input is constant, or a stage is the only reader of some constant inputs and reads
// nothing else.
bool is_constant(const Nest& nest, const std::string& name);
// A call with packed weights has no data for any constant. So this gives each that is not encoded a
// stage that is packed, unless it has one. Returns those stages.
std::vector<Name> prepack_constants(Schedule& s);

// How an output's loops divide into rows.
struct Rows {
  size_t rank;  // how many of its loops: all of them if it has one value for a row, as a loss has
  // The producers of which each row needs its own values, and the others. Producers come first.
  std::vector<Name> inside, outside;
};
Rows rows_of(const Schedule& s, const Name& output);

}  // namespace halyard::internal
