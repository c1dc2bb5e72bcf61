// schedule_matmul(): the loops around the tiles, for each size of product.
#include "schedules/internal/product.h"
#include "schedules/matmul.h"
#include "schedules/recipes.h"

namespace halyard {
namespace {

// One row is summed in slices of this many terms, which loses fewer digits.
constexpr int kShortSlice = 32;

class MatmulLoops {
 public:
  MatmulLoops(Schedule& s, const Name& output, const Name& sum) : s_(s), p_(s, output, sum) {
    const bool one_row = internal::is_path(s, "one_row"), packed = internal::is_packed(s);
    const bool simple = shape_.depth.size() == 1;
    if (simple && internal::is_quantized(s, shape_)) {
      internal::schedule_quantized(s, p_);
      return;
    }
    if (!packed && simple && shape_.right_along_depth &&
        (one_row || internal::is_path(s, "few_rows") || internal::is_path(s, "few_cols"))) {
      in_dots(one_row);
      return;
    }

    if (!packed && simple && one_row && p_.is_input(shape_.right)) {
      along_rows({s, {{shape_.rows, 1}, {shape_.cols, 64}}, shape_.depth});
      return;
    }

    if (!packed && simple && internal::is_path(s, "few_cols") && !shape_.right_along_depth &&
        p_.is_input(shape_.right)) {
      along_rows({s, {{shape_.rows, s.lanes().value() / 2}, {shape_.cols, 16}}, shape_.depth});
      return;
    }

    // Every path packs the weights in the same way.
    const DType left = p_.type_of(shape_.left), right = p_.type_of(shape_.right);
    const bool fuses = internal::as_multiply_add(internal::stage_of(s, sum).value()) != nullptr;
    const bool is_output = p_.output.text() == s.get_loops()[output].text();
    const Size vectors = internal::is_path(s, "narrow") ? even_tile_width(s)
                         : is_output                    ? tile_width(s)
                                                        : 2;
    // A matrix unit would be called for each tile, with hardly anything to add up.
    const bool suits_unit = simple && fuses && left == right && !internal::is_path(s, "shallow");
    const Matmul matmul =
        Matmul::best(s, suits_unit ? left : f32, shape_.rows, shape_.cols, shape_.depth, vectors);
    const bool constant = internal::is_constant(internal::nest_of(s), shape_.right.name);
    const bool prepacks = constant && (packed || !p_.is_input(shape_.right));
    const auto [stage, side, depth] = p_.stage_right();
    if (prepacks && !matmul.microkernel() && p_.is_input(shape_.right)) s.keep_narrow(stage);
    const Split panels =
        matmul.renamed(side, depth)
            .store_panels(stage, shape_.right_along_depth ? Matmul::Source::along_depth
                                                          : Matmul::Source::along_cols);

    std::optional<Name> panels_at;
    if (!simple) {
      in_whole_sums(matmul);
    } else if (one_row && prepacks) {
      across_panels(matmul);
    } else if (matmul.microkernel()) {
      const auto [slice, panel] = on_matrix_unit(matmul);
      panels_at = shape_.right_along_depth ? panel : slice;
    } else {
      panels_at = in_registers(matmul, stage, prepacks && right == bf16);
    }
    if (prepacks) s.prepack(stage);
    // Without packing, each task copies the slices that it uses.
    if (prepacks || !panels_at ||
        internal::nest_of(s).consumers(internal::stage_of(s, stage)).size() > 1) {
      parallel_through(s, stage, panels.outer);
    } else {
      s.compute_at(stage, *panels_at);
    }
  }

 private:
  struct Tasks {
    Name task, tile, rows,
        cols;  // the second is over the tiles of a panel, and the last two are within one
  };

  // Gives each task so many tiles down and across.
  Tasks share_tiles(const Tile& tile, const Size& down, const Size& across) {
    move_inside(s_, p_.output, {p_.output_rows, p_.output_cols});
    const auto blocks = block_tiles(
        s_, p_.output, {{p_.output_rows, tile.rows.size}, {p_.output_cols, tile.cols.size}});
    const auto [rows, cols, row, col] = s_.tile(blocks[0].outer, blocks[1].outer, down, across);
    s_.reorder(col, row);
    move_inside(s_, p_.output, p_.repeating);
    return {parallel_through(s_, p_.output, cols), row, blocks[0].inner, blocks[1].inner};
  }

  void vectorize_output(const Tasks& tasks) {
    // Two vectors of f32 fill one of a 16-bit type, and are rounded together.
    const internal::Nest& nest = internal::nest_of(s_);
    const int tensor = internal::stage_of(s_, p_.output).tensor, pair = 2 * s_.lanes().value();
    const auto cols = internal::as_constant(nest.level(nest.parse_place(tasks.cols.text())).extent);
    const bool in_pairs = tensor >= 0 && nest.definition->operands[tensor].dtype == bf16 &&
                          p_.stores_along_cols && cols.value_or(1) % pair == 0;
    const Name vectors = s_.vectorize(tasks.cols, (in_pairs ? 2 : 1) * s_.lanes());
    std::vector<Name> repeating;
    for (const std::string& loop : p_.repeating) repeating.push_back(p_.output[loop]);
    if (!p_.stores_along_cols) s_.reorder(vectors, tasks.rows);
    internal::unroll_inside(s_, repeating);
  }

  // A copy of the left operand in f32, unless it is in that already.
  void widen_rows() {
    if (!p_.is_input(shape_.left) || p_.type_of(shape_.left) == f32) return;
    const auto [copy, row, depth] = p_.stage_left();
    const std::vector<Name> loops = copy.loops();
    s_.vectorize(loops.back(), 2 * s_.lanes());
    parallel_through(s_, copy, loops.end()[-2]);
  }

  // With few rows, there is no time to rearrange the weights.
  void in_dots(bool one_row) {
    const Matmul matmul(
        s_, {{shape_.rows, one_row ? 1 : 4}, {shape_.cols, one_row ? 8 : s_.registers() * 3 / 16}},
        shape_.depth);
    if (!p_.is_input(shape_.right) &&
        internal::stage_of(s_, shape_.right.name).kind == internal::Stage::Kind::pure)
      s_.compute_inline(shape_.right.name);
    widen_rows();
    matmul.block(p_.sum);
    s_.compute_at(p_.sum, share_tiles(matmul.tile(), 16, 4).tile);
    matmul.accumulate_dots(p_.sum);
  }

  // A sum over several loops, such as a filter's taps, is not cut into slices.
  void in_whole_sums(const Matmul& matmul) {
    widen_rows();
    matmul.block(p_.sum);
    matmul.accumulate(p_.sum);
    const Tasks tasks = share_tiles(matmul.tile(), 16, 2);
    s_.compute_at(p_.sum, tasks.tile);
    vectorize_output(tasks);
  }

  struct Slices {
    Split depth;
    Matmul::Tiles tiles;
  };

  // A task goes through the depth in slices, and through its tiles within each.
  Slices slice_sum(const Matmul& matmul, const Size& slice, int rows, const Size& panels) {
    const auto [slices, step] = s_.split(p_.sum[shape_.depth[0]], slice);
    const auto [down, across] = matmul.block(p_.sum);
    const bool by_panel = matmul.microkernel().has_value();
    move_inside(s_, {slices, by_panel ? across.outer : down.outer,
                     by_panel ? down.outer : across.outer, step, down.inner, across.inner});
    const Tasks tasks =
        share_tiles(matmul.tile(),
                    s_.knob("task_rows", {rows, 128, 256, 512}) / matmul.tile().rows.size, panels);
    s_.compute_at(p_.sum, tasks.task);
    vectorize_output(tasks);
    return {{slices, step}, {down, across}};
  }

  // A slice of a tile's rows stays in the nearest cache, and one of the task's panels in the next.
  // So the rows are read where they lie, whatever their stride. Returns the loop over slices.
  Name in_registers(const Matmul& matmul, const StageLoops& panels, bool packed_bf16) {
    widen_rows();
    // A task that need not pack its panels can be smaller, and small tasks share out more evenly.
    const bool packed = internal::is_packed(s_);
    // Four panels are 144 KB with AVX2, and twice that with AVX-512.
    const auto [depth, tiles] = slice_sum(matmul, s_.knob("slice", {384, 128, 256, 512}),
                                          packed ? 128 : 256, s_.knob("task_panels", {4, 2, 8}));
    const Name step = sum_in_slices(matmul, depth, tiles).like(depth.inner);
    if (internal::is_path(s_, "few_rows") || (packed && !packed_bf16)) {
      // In a network the weights come from memory, and few rows leave them little time to arrive.
      s_.prefetch(panels, step, s_.knob("steps_ahead", {64, 16, 256}) * matmul.tile().cols.size);
    } else if (packed_bf16) {
      // Widening bf16 takes two instructions, so many rows repay doing it once for a slice.
      s_.unroll(s_.vectorize(s_.buffer_at(panels, depth.outer).loops().back(), s_.lanes()));
    }
    unroll_depth(s_, step);
    return depth.outer;
  }

  // For one row or few columns, the right operand is read where it lies.
  void along_rows(const Matmul& matmul) {
    widen_rows();
    const auto [depth, tiles] = slice_sum(matmul, kShortSlice, 128, 1);
    sum_in_slices(matmul, depth, tiles);
  }

  // Returns the sum of one slice.
  StageLoops sum_in_slices(const Matmul& matmul, const Split& depth, const Matmul::Tiles& tiles) {
    StageLoops partial = s_.rfactor(depth.outer);
    s_.compute_at(partial, tiles.cols.outer);
    accumulate_tile(s_, partial, matmul.tile(), {partial.like(depth.inner).own_name()});
    accumulate_tile(s_, p_.sum, matmul.tile(), {});
    return partial;
  }

  // Returns the loops over slices and over panels.
  std::array<Name, 2> on_matrix_unit(const Matmul& matmul) {
    // With a tall tile, a slice of a panel stays in the nearest cache. It is no power of two, or
    // all of a tile's rows would fall in one set of the cache.
    const bool tall = matmul.tile().rows.size.value() > 8;
    const Size slice = s_.knob("unit_slice", {tall ? 544 : 1056, 544, 1056, 2080});
    const auto [left, row, depth] = p_.stage_left();
    const bool transposes =
        internal::reads_across(internal::nest_of(s_), internal::stage_of(s_, left), depth[0], row);
    // A slice is padded, which a shallow product pays for, so a short tile has whole rows.
    const auto [row_tile, in_tile] = s_.split(left[row], matmul.tile().rows.size);
    const Name along = tall ? s_.split(left[depth[0]], slice)[1] : left[depth[0]];
    move_inside(s_, {in_tile, along});
    s_.keep_narrow(left);
    s_.block(left);
    const Name vectors = s_.vectorize(along, 2 * s_.lanes());
    if (transposes) s_.reorder(vectors, in_tile);
    parallel_through(s_, left, row_tile);

    const auto [slices, tiles] = slice_sum(matmul, slice, tall ? 512 : 256, 4);
    accumulate_on_unit(s_, p_.sum, matmul.tile(), slices.inner.own_name());
    return {slices.outer, tiles.cols.outer};
  }

  // One row uses each weight once, and memory gives more to several streams than to one. So the
  // tile lies across several panels. It would fill little of a matrix unit, so vectors read what
  // was packed for that.
  void across_panels(const Matmul& matmul) {
    const Size& width = matmul.tile().cols.size;
    const Size count = s_.knob("panels", {s_.registers() >= 16 ? 4 : 3, 4, 2, 8});
    widen_rows();
    std::optional<Name> interleaved;
    const auto [slices, step] = s_.split(p_.sum[shape_.depth[0]], kShortSlice);
    if (const auto& unit = matmul.microkernel()) interleaved = s_.split(step, unit->interleave)[1];
    const auto in_groups = [&](const StageLoops& stage, const std::string& cols) {
      const Split panels = block_tiles(s_, stage, {{cols, width}})[0];
      const auto [groups, panel] = s_.split(panels.outer, count);
      move_inside(s_, {panel, panels.inner});
      s_.block(stage);
      return std::array{groups, panel, panels.inner};
    };
    const Name panel = in_groups(p_.sum, shape_.cols)[1];
    const std::array output = in_groups(p_.output, p_.output_cols);
    s_.compute_at(p_.sum, parallel_through(s_, p_.output, output[0]));
    const StageLoops partial = s_.rfactor(slices);
    s_.compute_at(partial, slices);
    if (interleaved) s_.unroll(partial.like(*interleaved));
    for (const StageLoops& stage : {partial, s_.get_loops()[p_.sum]}) {
      s_.unroll(stage.like(panel));
      vectorize_side(s_, stage, matmul.tile().cols);
    }
    s_.vectorize(output[2], s_.lanes());
  }

  Schedule& s_;
  internal::Product p_;
  const internal::ProductShape& shape_ = p_.shape;
};

}  // namespace

void schedule_matmul(Schedule& s, const Name& output, const Name& sum) {
  const MatmulLoops loops(s, output, sum);
}

}  // namespace halyard
