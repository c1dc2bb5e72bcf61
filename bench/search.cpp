// Replays both strategies of the tuner on the trials of a file of records, which should cover one
// workload's whole space. Prints how far behind the best setting each is, over many seeds. The
// model leaves little to chance, so each seed starts from another setting as its default.
//
//   halyard_search tuned.jsonl
#include <cmath>

#include "base/text.h"
#include "generators/internal/measure/race.h"
#include "generators/internal/tuner/records.h"

namespace halyard::internal {
namespace {

constexpr int kSeeds = 200;
constexpr std::array kTrials = {8, 16, 32, 64};

// The default is the one setting that has no trial.
Space space_of(const std::vector<Record>& trials) {
  std::map<std::string, std::map<int, int>> counts;
  for (const Record& r : trials) {
    for (const auto& [name, value] : r.knobs) ++counts[name][value];
  }
  Space space;
  for (const auto& [name, seen] : counts) {
    std::vector<int>& values = space.knobs.emplace_back(name, std::vector<int>{}).second;
    for (const auto& entry : seen) values.push_back(entry.first);
    std::ranges::sort(values, {}, [&](int value) { return counts[name][value]; });
  }
  return space;
}

void replay(const Path& path) {
  std::vector<Record> trials = read_records(path);
  std::erase_if(trials, [&](const Record& r) { return r.is_verdict(); });
  const Space space = space_of(trials);
  Results table;
  for (const Record& r : trials)
    table[space.find(r.knobs).value()] = r.gain > 0 ? 1 / r.gain : INFINITY;
  if (trials.size() != table.size() || space.size() != static_cast<double>(table.size() + 1))
    fail("{} must have each setting of one workload once", path.string());
  // The very least is partly luck.
  Samples all;
  for (const auto& entry : table) all.push_back(std::min(entry.second, 1e3));
  const double best = quantile(all, 0.01);
  fmt::print("{:.0f} settings. The default takes {:.2f} times as long as the first percentile.\n",
             space.size(), 1 / best);

  table[space.origin()] = 1;
  for (const Strategy strategy : {Strategy::model, Strategy::random}) {
    std::map<int, Samples> behind;
    for (unsigned seed = 0; seed < kSeeds; ++seed) {
      std::mt19937 random(seed);
      Space moved = space;
      for (auto& knob : moved.knobs) std::ranges::shuffle(knob.second, random);
      const auto time = [&](const Space::Point& point) {
        return table.at(space.find(moved.settings(point)).value());
      };
      Results results;
      double least = time(moved.origin());
      for (const int count : kTrials) {
        while (std::ssize(results) < count) {
          for (const auto& point :
               propose(strategy, moved, results, [](const auto&) { return true; }, 2, random)) {
            results[point] = time(point) / time(moved.origin());
            least = std::min(least, time(point));
          }
        }
        behind[count].push_back(std::max((least / best) - 1, 0.0));
      }
    }
    for (const auto& [count, samples] : behind) {
      fmt::print("{:6} {:3} trials: {:4.1f}% behind at the median, {:4.1f}% at the ninth decile\n",
                 strategy == Strategy::model ? "model" : "random", count, 100 * median(samples),
                 100 * quantile(samples, 0.9));
    }
  }
}

}  // namespace
}  // namespace halyard::internal

int main(int argc, char** argv) {
  try {
    halyard::internal::replay(argc == 2 ? argv[1] : "tuned.jsonl");
    return 0;
  } catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    return 1;
  }
}
