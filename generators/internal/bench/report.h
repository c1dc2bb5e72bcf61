// The results of `halyard bench`, and the forms that they are written in.
#pragma once

#include "generators/internal/manifest/rows.h"
#include "generators/internal/measure/race.h"

namespace halyard::internal {

// For each second.
struct Ceilings {
  double flops, memory_bytes, cache_bytes;
};

Ceilings measure_ceilings(const Machine& machine, const DeviceInfo& device);

struct Measured {
  Row row;
  Samples samples = {};  // none if it was not timed
  double gain = 0;       // over the default, if a record was used
  std::string fault = {};
};

struct Report {
  std::string target;
  DeviceInfo device;
  Ceilings ceilings;
  std::vector<Measured> rows = {};

  bool fits_in_cache(const Row& row) const;
  // The bandwidth that bounds it.
  double bandwidth(const Row& row) const;
  // The least time that the ceilings allow, over the median.
  double share(const Measured& m) const;

  std::string machine_text() const;
  std::vector<std::string> headings() const;
  std::vector<std::string> cells(const Measured& m) const;
};

// The columns after these are numbers.
constexpr size_t kTextColumns = 3;

std::string table_text(const std::vector<std::vector<std::string>>& lines);
std::string json_text(const Report& report);
std::string html_text(const Report& report);

}  // namespace halyard::internal
