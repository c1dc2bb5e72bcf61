// What the two programs that tune have in common.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>

#include "base/process.h"
#include "generators/internal/tuner/tuner.h"

namespace halyard::internal {

// CLI::Range lets NaN through.
inline CLI::Validator positive_number() {
  return {[](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            return value > 0 && value <= 1e8 ? "" : "expected a number above 0, and up to 1e8";
          },
          ""};
}

inline void add_threads_flag(CLI::App& app, int& threads) {
  app.add_option("--threads", threads, "At most this many (default: one for each CPU)")
      ->check(CLI::Range(1, 256));
}

inline void add_tune_flags(CLI::App& app, TuneOptions& o) {
  app.add_option("--records", o.records,
                 "Resume from this file, and add to it (default: tuned.jsonl)")
      ->type_name("FILE");
  app.add_option("--budget", o.budget, "For this run, over all its workloads (default: 300)")
      ->type_name("SECONDS")
      ->check(positive_number());
  app.add_option("--trials", o.trials, "At most this many for each workload, the recorded included")
      ->check(CLI::Range(1, 4096));
  app.add_option("--timeout", o.time_limit, "To compile a candidate, and to time it (default: 120)")
      ->type_name("SECONDS")
      ->check(positive_number());
  app.add_option("--shard", o.shard, "Do one of N parts of the work; I counts from 0 or from 1")
      ->type_name("I/N");
  app.add_option("--strategy", o.strategy, "How to search (default: model)")
      ->transform(CLI::IsMember({"model", "random"}, CLI::ignore_case));
  app.add_option("--seed", o.seed, "Of the search");
  app.add_flag("--retry", o.retry, "Try again the settings that are recorded as failing");
  add_threads_flag(app, o.threads);
  app.add_flag("-q,--quiet", o.quiet, "Show no progress");
}

// The exit status of a program whose body is f.
template <class F>
int status_of_program(const char* name, const F& f) noexcept {
  own_process();
  try {
    const int status = f();
    if (std::fflush(stdout) == 0) return status;
    std::fprintf(stderr, "%s: cannot print: %s\n", name, std::strerror(errno));
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "%s: not enough memory\n", name);
  } catch (const std::exception& e) {
    std::fprintf(stderr, "%s: %s\n", name, e.what());
  }
  return 1;
}

}  // namespace halyard::internal
