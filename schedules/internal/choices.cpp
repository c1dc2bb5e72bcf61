#include "schedules/internal/choices.h"

#include "dsl/internal/schedule/directives.h"
#include "schedules/internal/analysis.h"

namespace halyard::internal {

Choices::Choices(Schedule& s) {
  constexpr size_t kMostPlaces = 24;
  const std::vector<Stage> stages = nest_of(s).stages;
  size_t axes = 0, outputs = 0;
  bool reduces_rows = false, reduces_columns = false;
  for (const Stage& stage : stages) {
    if (!is_unscheduled(nest_of(s), nest_of(s).stage(stage.name)) || as_product(nest_of(s), stage))
      continue;
    axes = std::max(axes, stage.axes.size());
    outputs += stage.tensor >= 0 ? 1 : 0;
    if (stage.reduces())
      (contiguous_reduction(nest_of(s), stage).empty() ? reduces_columns : reduces_rows) = true;
    if (stage.tensor >= 0 || places.size() == kMostPlaces) continue;
    const std::vector<int> values =
        stage.kind == Stage::Kind::pure ? std::vector{0, 1, 2, 3, 4} : std::vector{0, 3, 4};
    places[stage.name] = static_cast<Place>(s.knob("place_" + stage.name, values).value());
  }
  const auto choose = [&](bool matters, const char* name, const std::vector<int>& values) {
    return matters ? s.knob(name, values).value() : values[0];
  };
  order = static_cast<Order>(choose(axes > 2, "order", {0, 1, 2}));
  serial_loops = choose(axes > 2, "serial_loops", {0, 1, 2});
  rows_in_group = choose(reduces_rows, "rows_in_group", {0, 1, 4, 8, 16});
  rows_ahead = choose(axes > 1, "rows_ahead", {1, 0, 4, 16});
  strip = choose(reduces_columns, "strip", {1, 4, 16, 64});
  shares_loops = choose(outputs > 1, "share_loops", {1, 0}) != 0;
  stages_inputs = choose(reduces_rows, "stage_inputs", {0, 1}) != 0;
}

}  // namespace halyard::internal
