// Checks and times kernels in a child process. This one never runs a kernel, nor loads a driver.
#pragma once

#include "dsl/error.h"
#include "generators/internal/measure/rig.h"

namespace halyard::internal {

struct DeviceInfo {
  std::string name;  // a CPU's says how many threads
  int64_t cache_bytes;
};

DeviceInfo identify(const Machine& machine);

struct RaceRules {
  // Rounds go on for so many seconds, within these counts.
  int least_rounds, most_rounds;
  double seconds;
  // If not 0, two rounds are enough when the last kernel takes this many times as long as the
  // first.
  double hopeless = 0;
  bool exact = true;      // whether the results must have the same bits
  double time_limit = 0;  // for the whole race, if not 0
};

// Seconds for one call, in each round.
using Samples = std::vector<double>;

class WrongResult : public Error {
 public:
  using Error::Error;
};

// Each kernel must compute what the first does, from the same inputs into poisoned outputs. Then
// they take turns. Throws a WrongResult or a ChildError.
std::vector<Samples> race(const Problem& problem, const Machine& machine,
                          const std::vector<KernelFile>& kernels, const RaceRules& rules);

double quantile(Samples samples, double share);
inline double median(const Samples& samples) { return quantile(samples, 0.5); }
// The median, over the rounds, of a's time over b's.
double median_ratio(const Samples& a, const Samples& b);
// Whether a is faster by a margin, and in more rounds than chance would explain.
bool is_faster(const Samples& a, const Samples& b);

double seconds_now();
// "1.25 ms"
std::string duration_text(double seconds);

}  // namespace halyard::internal
