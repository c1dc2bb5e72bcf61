#include "schedules/tensor_cores.h"

#include "dsl/internal/ir/factors.h"
#include "schedules/internal/analysis.h"
#include "schedules/recipes.h"

namespace halyard {

void gpu_stage_operand(Schedule& s, const SharedOperand& operand, const Name& loop, int threads,
                       const Size& buffers) {
  const auto& [name, across, along, gathers] = operand;
  const StageLoops stage = s.get_loops()[name];
  const DType type =
      narrowest_type(internal::nest_of(s), internal::stage_of(s, stage)).value_or(f32);
  const int in_vector = 16 / bytes_of(type);
  const bool in_order = internal::stage_of(s, stage).axes.back().name == along.loop;
  s.store(stage, {.narrow = type != f32,
                  .order = in_order ? std::vector<std::string>{} : std::vector{along.loop},
                  .swizzle = 16,
                  .space = Memory::shared});
  if (buffers.text() != "1") s.multi_buffer(stage, buffers);
  s.compute_at(stage, loop);

  const Name rows = s.split(stage[across.loop], across.size)[1];
  const auto [vectors, lanes] = s.split(s.split(stage[along.loop], along.size)[1], in_vector);
  // Eight threads take a cache line. Each takes all the lines of a row, so it finds that just once.
  const Size count = along.size / in_vector;
  const auto [lines, line] = s.split(vectors, count.value() > 8 ? 8 : count);
  const std::vector<Name> shared = gathers ? std::vector{line, rows} : std::vector{rows, line};
  move_inside(s, {shared[0], shared[1], lines, lanes});
  s.unroll(s.gpu_threads(s.fuse(shared), threads));
  s.unroll(lines);
  s.vectorize(lanes);
}

void gpu_tensorize(Schedule& s, const Name& sum, const std::string& rows, const std::string& cols,
                   const std::string& depth) {
  move_inside(s, sum, cols.empty() ? std::vector{rows, depth} : std::vector{rows, cols, depth});
  s.tensorize(s.get_loops()[sum][rows]);
}

}  // namespace halyard
