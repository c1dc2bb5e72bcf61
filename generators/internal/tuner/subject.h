// What the tuner needs of one workload. None of it takes Halide, so it can go to another machine.
#pragma once

#include "base/process.h"
#include "generators/internal/measure/rig.h"
#include "generators/internal/tuner/records.h"

namespace halyard::internal {

// A setting of the knobs, compiled; or why it cannot be used.
struct Candidate {
  Record::Status status = Record::Status::ok;
  std::string message = {};
  KernelFile kernel = {};
  std::string schedule = {};  // its fingerprint
};

Record::Status status_of(const ChildError& error);

// What is known of a setting before it is compiled.
struct Estimate {
  std::string loops;  // equal for settings that give the same kernel; empty if it is refused
  double cost = 0;    // by the cost model
};

struct Subject {
  std::string title;  // "rope llama-3-8b bf16"
  std::string label;
  RecordKey key;  // but for the device
  Machine machine;
  Problem problem;
  Space space;
  bool exact;  // every candidate must give the default's bits

  // May be called from several threads at once.
  std::function<Candidate(const Space::Point&)> build;
  // What build() would give as `schedule`, without compiling. Empty if the setting is refused.
  std::function<std::string(const Space::Point&)> schedule_of;

  KeyDefaults defaults = {};
  // For each point, on so many threads. It is not set where there is no compiler.
  std::function<std::vector<Estimate>(const std::vector<Space::Point>&, int)> estimate = {};

  // Whether a winner's knobs are gone, or give another schedule now.
  bool has_outgrown(const Record& winner) const {
    const std::optional<Space::Point> point = space.find(winner.knobs);
    if (!point || !space.has(*point)) return !point;
    const std::string now = schedule_of(*point);
    return now.empty() || (!winner.schedule.empty() && now != winner.schedule);
  }
};

// Compiles the default and up to `count` other candidates for each subject, into a directory that
// any machine of this architecture can tune from.
void export_plan(const std::vector<Subject>& subjects, size_t count, int jobs, bool quiet,
                 const Path& directory);
std::vector<Subject> import_plan(const Path& directory);

}  // namespace halyard::internal
