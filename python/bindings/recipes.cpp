// What halyard.recipes has.
#include "schedules/recipes.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/casters.h"
#include "python/bindings/schedule.h"
#include "schedules/attention.h"
#include "schedules/automatic.h"
#include "schedules/gpu_recipes.h"
#include "schedules/matmul.h"

namespace halyard::python {

void bind_recipes(nb::module_& m) {
  using namespace nb::literals;
  using Names = const std::vector<Name>&;
  const auto s = "s"_a, stage = "stage"_a, output = "output"_a;
  const auto threads = ("threads"_a = RowShare{}.threads), each = ("each"_a = RowShare{}.each);

  m.def("schedule_automatically", schedule_automatically, s);
  m.def("schedule_pointwise", schedule_pointwise, s, output);
  m.def("schedule_rows", schedule_rows, s, output, "input"_a);
  m.def("schedule_rows_and_sums", schedule_rows_and_sums, s, output, "input"_a, "sums"_a);
  m.def("schedule_matmul", schedule_matmul, s, output, "sum"_a);
  m.def("schedule_attention", schedule_attention, s, "output"_a = "y");
  m.def("move_inside", nb::overload_cast<Schedule&, Names>(move_inside), s, "loops"_a);
  m.def("vectorize_store", vectorize_store, s, output);
  m.def("parallel_through", parallel_through, s, stage, "last"_a);
  m.def("compute_per_row", compute_per_row, s, "stages"_a, "row"_a, "rank"_a = 1);

  m.def("schedule_pointwise_gpu", schedule_pointwise_gpu, s, output);
  m.def(
      "schedule_rows_gpu",
      [](Schedule& own, const Name& name, int n, int k) { schedule_rows_gpu(own, name, {n, k}); },
      s, output, threads, each);
  m.def("schedule_matmul_gpu", schedule_matmul_gpu, s, output, "sum"_a, "shallow"_a = false);
  m.def(
      "schedule_attention_gpu",
      [](Schedule& own, const Name& name) { schedule_attention_gpu(own, name); }, s,
      "output"_a = "y");
  m.def("gpu_flatten", gpu_flatten, s, stage, "lanes"_a, "each"_a = 1);
  m.def("gpu_blocks_through", gpu_blocks_through, s, "last"_a);
  m.def(
      "gpu_share_row",
      [](Schedule& own, const Name& name, int n, int k) {
        return gpu_share_row(own, name, {n, k});
      },
      s, stage, threads, each);
  m.def(
      "gpu_rows",
      [](Schedule& own, const Name& name, int n, int k) { return gpu_rows(own, name, {n, k}); }, s,
      output, threads, each);
  m.def(
      "gpu_compute_per_row",
      [](Schedule& own, Names stages, const Name& row, int rank, int n, int k) {
        gpu_compute_per_row(own, stages, row, rank, {n, k});
      },
      s, "stages"_a, "row"_a, "rank"_a = 1, threads, each);
}

}  // namespace halyard::python
