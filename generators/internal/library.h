// Builds a library from operators.
#pragma once

#include "dsl/internal/catalog.h"
#include "dsl/internal/files.h"
#include "generators/internal/tuned.h"

namespace halyard::internal {

struct LibraryRequest {
  std::string name;
  std::vector<Recipe> ops;
  // Each operator gets those of the types that it takes. A setting narrows those that have it.
  std::vector<Variant> variants;
  std::vector<Backend> backends;
  std::vector<Target> cpus;  // the instruction sets of one architecture, for what runs on the CPU
  bool shared = false;
  int jobs = 0;
  Winners winners = {};
  // Called as each kernel that was not in the cache is finished.
  std::function<void(size_t done, size_t total, const std::string& kernel)> progress = {};
};

struct LibraryReport {
  size_t kernels, compiled;
  std::vector<Path> files;
  std::string records;  // what became of the winners
};

// Writes all of its files or none, and leaves alone those that are up to date.
LibraryReport generate_library(const LibraryRequest& request, const Path& directory);

}  // namespace halyard::internal
