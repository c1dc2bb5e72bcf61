// `halyard tune`.
#include "generators/internal/commands.h"
#include "generators/internal/measure/race.h"
#include "generators/internal/tuned.h"

namespace halyard::internal {

std::vector<Subject> find_subjects(const std::vector<Row>& rows, const ScheduleFlags& flags,
                                   double time_limit) {
  std::vector<std::string> ops;
  for (const Row& row : rows) ops.push_back(row.op);
  const std::vector<CatalogEntry> entries = find_entries(ops, flags);
  std::vector<Subject> subjects;
  for (const Row& row : rows) {
    subjects.push_back(within(row.title(), [&] {
      return subject_of(entries[index_of(entries, row.op)], row, find_backend(flags), time_limit);
    }));
  }
  return subjects;
}

void execute(const TuneCommand& command) {
  const double start = seconds_now();
  const TuneOptions& options = command.options;
  std::vector<Subject> subjects = find_subjects(
      command.model.file.empty() ? find_rows(command.workloads)
                                 : find_rows(command.model, find_backend(command.schedule)),
      command.schedule, options.time_limit);
  const size_t fixed =
      std::erase_if(subjects, [](const Subject& s) { return s.space.size() <= 1; });
  if (fixed > 0)
    fmt::print("{} workloads have a schedule with no knobs, so there is nothing to search\n",
               fixed);
  if (subjects.empty()) return;
  if (command.directory.empty()) return tune(subjects, options, start);
  constexpr size_t kExported = 32;
  export_plan(subjects, options.trials > 0 ? options.trials : kExported, options.jobs,
              options.quiet, command.directory);
}

}  // namespace halyard::internal
