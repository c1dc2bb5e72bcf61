// Where tuning meets the operators: from a row to its candidates, and from records to kernels.
#pragma once

#include <set>

#include "dsl/internal/driver/catalog.h"
#include "generators/internal/manifest/rows.h"
#include "generators/internal/tuner/subject.h"

namespace halyard::internal {

// Its candidates are compiled for this machine, each in a child process with the time limit.
Subject subject_of(const CatalogEntry& entry, const Row& row, Backend backend, double time_limit);

// The winners of some files of records.
class Winners {
 public:
  Winners() = default;
  // Only those of the devices whose names have one of these texts, unless there are none.
  Winners(const std::vector<std::string>& files, const std::vector<std::string>& devices);

  struct Choice {
    std::shared_ptr<Log> log;
    std::vector<runtime::Tuned::Size> shape;
    std::string label;
  };
  // Those that stand in for one of the entry's default kernels. The stale ones are printed.
  std::vector<Choice> replacing(const CatalogEntry& entry, const Log& fallback);
  // How many were chosen, were stale, and have not been asked for.
  std::string summary() const;

 private:
  std::vector<Record> records_;
  std::set<RecordKey> asked_;  // the kernels
  size_t chosen_ = 0, stale_ = 0;
};

}  // namespace halyard::internal
