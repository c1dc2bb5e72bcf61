#include "generators/internal/tuner/tuner.h"

#include <cmath>
#include <set>

#include "base/text.h"
#include "generators/internal/measure/race.h"
#include "generators/internal/tuner/trials.h"

namespace halyard::internal {
namespace {

// Both 0 to N - 1 and 1 to N make up the whole.
Share parse_shard(const std::string& text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) fail("--shard is {}, expected I/N", quote(text));
  const int64_t index = parse_int("I of --shard", text.substr(0, slash));
  const int64_t count = parse_int("N of --shard", text.substr(slash + 1));
  if (count < 1 || index < 0 || index > count)
    fail("--shard is {}, expected 0 <= I <= N and N >= 1", text);
  return {static_cast<size_t>(index % count), static_cast<size_t>(count)};
}

}  // namespace

void report_stale(const std::vector<Subject>& subjects, const std::vector<Record>& records) {
  const std::vector<Record> winners = standing_winners(records);
  for (const Subject& subject : subjects) {
    for (const Record& r : winners) {
      if (r.key == subject.key && subject.has_outgrown(r))
        fmt::print(stderr, "{}: the winner at {} is stale: its knobs give another schedule now\n",
                   subject.title, r.place);
    }
    const auto count = std::ranges::count_if(records, [&](const Record& r) {
      if (r.key.op != subject.key.op || r.key.definition == subject.key.definition) return false;
      RecordKey renewed = r.key;
      renewed.definition = subject.key.definition;
      return renewed == subject.key;
    });
    if (count > 0) {
      fmt::print(stderr,
                 "{}: {} records are of another algorithm or default schedule, and only their "
                 "winner counts\n",
                 subject.title, count);
    }
  }
}

void tune(std::vector<Subject> subjects, const TuneOptions& options, double start) {
  const Share shard = parse_shard(options.shard);
  if (subjects.empty()) fail("there is nothing to tune");
  std::map<runtime::Backend, std::string> devices;
  std::set<RecordKey> keys;
  for (Subject& s : subjects) {
    if (!includes(runtime::this_cpu().isa, s.machine.isa))
      fail("this CPU cannot run {}", s.key.target);
    s.machine.threads = options.threads;
    if (!devices.contains(s.machine.backend)) devices[s.machine.backend] = identify(s.machine).name;
    s.key.device = devices[s.machine.backend];
  }
  // Two models may have a layer of the same shape.
  std::erase_if(subjects, [&](const Subject& s) { return !keys.insert(s.key).second; });
  RecordFile file(options.records);
  report_stale(subjects, file.records());

  // Shards take turns at the subjects. If there are more shards than those, some share a space.
  std::vector<Assignment> all, open;
  const size_t n = subjects.size(), first = shard.index % n;
  for (size_t i = first; i < n; i += shard.count)
    all.push_back(
        {subjects[i], {shard.index / n, (shard.count - first + n - 1) / n}, options, file});
  for (const Assignment& search : all) {
    if (options.retry || !has_verdict(search)) open.push_back(search);
  }
  const std::vector<Assignment>& searches = open.empty() ? all : open;

  const double deadline = start + options.budget;
  size_t done = 0, failures = 0, winners = 0;
  double logs = 0;
  for (; done < searches.size() && (done == 0 || seconds_now() < deadline); ++done) {
    const double now = seconds_now(),
                 slice = (deadline - now) / static_cast<double>(searches.size() - done);
    try {
      const double gain = run_trials(
          searches[done], fmt::format("[{}/{}]", done + 1, searches.size()), now + slice);
      logs += std::log(gain);
      winners += gain > 1 ? 1 : 0;
    } catch (const Error& e) {
      fmt::print(stderr, "{}: {}\n", searches[done].subject.title, e.what());
      ++failures;
    }
  }
  if (done > failures) {
    fmt::print(
        "{} of {} workloads have a winner in {}; the geometric mean of the gains is {:.2f}x\n",
        winners, done - failures, options.records,
        std::exp(logs / static_cast<double>(done - failures)));
  }
  if (done < searches.size())
    fmt::print("The budget did not reach {} workloads: run this again to go on\n",
               searches.size() - done);
  if (failures > 0) fail("{} workloads could not be tuned", failures);
}

}  // namespace halyard::internal
