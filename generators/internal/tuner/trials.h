// The tuning of one subject, from its first trial to its verdict.
#pragma once

#include "base/text.h"
#include "generators/internal/tuner/tuner.h"

namespace halyard::internal {

// One of so many equal parts of the work.
struct Share {
  size_t index = 0, count = 1;

  std::string text() const { return count == 1 ? "" : fmt::format("{}/{}", index, count); }
};

struct Assignment {
  const Subject& subject;
  Share share;  // of its space
  const TuneOptions& options;
  RecordFile& file;
};

// Whether its last search came to an end, and any winner of that still fits.
bool has_verdict(const Assignment& assignment);
// Returns the gain, which is 1 if the default stays. The deadline is by seconds_now().
double run_trials(const Assignment& assignment, const std::string& heading, double deadline);

}  // namespace halyard::internal
