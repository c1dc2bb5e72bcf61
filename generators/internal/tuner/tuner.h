// Searches each subject's knobs within a budget of time, and keeps a record of every trial.
#pragma once

#include "generators/internal/tuner/subject.h"

namespace halyard::internal {

struct TuneOptions {
  std::string records = "tuned.jsonl", strategy = "model", shard = "1/1";
  double budget = 300, time_limit = 120;
  int trials = 0;  // for each subject, with those that are recorded; 0 for no limit
  int jobs = 0, threads = 0;
  unsigned seed = 0;
  bool retry = false, quiet = false;
};

// Prints which of their records are stale.
void report_stale(const std::vector<Subject>& subjects, const std::vector<Record>& records);

// `start` is when the budget began, by seconds_now().
void tune(std::vector<Subject> subjects, const TuneOptions& options, double start);

}  // namespace halyard::internal
