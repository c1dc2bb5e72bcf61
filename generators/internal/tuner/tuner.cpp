#include "generators/internal/tuner/tuner.h"

#include <chrono>
#include <cmath>
#include <set>

#include "dsl/internal/process.h"
#include "dsl/internal/text.h"
#include "generators/internal/measure/race.h"

namespace halyard::internal {
namespace {

using Point = Space::Point;
using Status = Record::Status;

// A trial is short, and only has to rank. The best few then race again, and the best of those races
// the default once more, so that the luck which picked it has no say in the verdict.
constexpr RaceRules kTrial = {3, 15, 0.25}, kFinal = {5, 25, 1}, kConfirmation = {9, 41, 1};
constexpr size_t kFinalists = 4;

// One of so many equal parts of the work.
struct Share {
  size_t index = 0, count = 1;

  std::string text() const { return count == 1 ? "" : fmt::format("{}/{}", index, count); }
};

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

std::string knobs_text(const Space& space, const Point& point) {
  std::vector<std::string> changed;
  for (size_t k = 0; k < point.size(); ++k) {
    const auto& [name, values] = space.knobs[k];
    if (point[k] != 0) changed.push_back(fmt::format("{}={}", name, values[point[k]]));
  }
  return fmt::format("{}", fmt::join(changed, " "));
}

// The search of one subject, or of a share of its space.
class Search {
 public:
  Search(const Subject& subject, Share share, const TuneOptions& options, RecordFile& file)
      : subject_(subject), share_(share), options_(options), file_(file) {}

  const Subject& subject() const { return subject_; }

  bool has_verdict() const {
    bool has = false;
    for (const Record& r : file_.records()) {
      if (r.key != subject_.key) continue;
      // A trial after it is of a search that was stopped.
      const std::optional<Point> point = subject_.space.find(r.knobs);
      if (r.is_verdict() ? r.part.empty() || r.part == share_.text() || share_.count == 1
                         : point && is_ours(*point))
        has = r.is_verdict();
    }
    return has;
  }

  // Returns the gain, which is 1 if the default stays.
  double run(const std::string& heading, double deadline) {
    const Candidate fallback = subject_.build(subject_.space.origin());
    if (fallback.status != Status::ok) fail("its default schedule fails: {}", fallback.message);
    default_ = fallback.kernel;
    for (const Record& r : file_.records()) {
      const auto point = r.key == subject_.key ? subject_.space.find(r.knobs) : std::nullopt;
      if (point && !r.is_verdict())
        results_[*point] = r.status == Status::ok ? 1 / r.gain : INFINITY;
    }
    const double call =
        median(within("its default schedule fails", [&] { return race_with({}, {1, 1, 0})[0]; }));
    say("{} {}: {} by default; {} of {:.0f} other settings tried before", heading, subject_.title,
        duration_text(call), results_.size(), subject_.space.size() - 1);
    const double reserve = std::max(2.0, 55 * call);

    std::mt19937 random(options_.seed + results_.size());
    double quickest = 0;
    do {
      const double start = seconds_now();
      const std::vector<Point> points = next_points(random);
      if (points.empty()) break;
      try_all(points, deadline);
      quickest = quickest == 0 ? seconds_now() - start : std::min(quickest, seconds_now() - start);
    } while (seconds_now() + quickest + reserve < deadline);
    return decide();
  }

 private:
  template <class... Args>
  void say(fmt::format_string<Args...> format, Args&&... args) const {
    if (!options_.quiet)
      fmt::print(stderr, "{}\n", fmt::format(format, std::forward<Args>(args)...));
  }

  bool is_ours(const Point& point) const {
    size_t number = 0;
    for (size_t k = 0; k < point.size(); ++k)
      number = (number * subject_.space.knobs[k].second.size()) + point[k];
    return number % share_.count == share_.index && subject_.is_available(point);
  }

  // The default goes first.
  std::vector<Samples> race_with(std::vector<KernelFile> kernels, RaceRules rules) const {
    kernels.insert(kernels.begin(), default_);
    rules.exact = subject_.exact;
    rules.time_limit =
        options_.time_limit * static_cast<double>(std::max<size_t>(kernels.size() - 1, 1));
    return race(subject_.problem, subject_.machine, kernels, rules);
  }

  // What won for other shapes of this kernel is a good start, and is compiled already.
  std::vector<Point> borrowed_points() const {
    std::map<Point, double> merit;
    for (const Record& r : file_.records()) {
      if (r.status != Status::winner || r.key.op != subject_.key.op ||
          r.key.target != subject_.key.target)
        continue;
      const auto point = subject_.space.find(r.knobs);
      if (point && r.key.definition == subject_.key.definition && is_ours(*point))
        merit[*point] += r.gain - 1;
    }
    std::vector<Point> points;
    for (const auto& entry : merit) points.push_back(entry.first);
    std::ranges::sort(points, {}, [&](const Point& point) { return -merit[point]; });
    return points;
  }

  std::vector<Point> next_points(std::mt19937& random) const {
    size_t count = options_.jobs > 0 ? options_.jobs : runtime::this_cpu().threads;
    if (options_.trials > 0)
      count = std::clamp<int64_t>(options_.trials - std::ssize(results_), 0,
                                  static_cast<int64_t>(count));
    const Strategy strategy = options_.strategy == "random" ? Strategy::random : Strategy::model;
    if (auto points = borrowed_points();
        strategy == Strategy::model && results_.empty() && !points.empty()) {
      points.resize(std::min(points.size(), count));
      return points;
    }
    return propose(
        strategy, subject_.space, results_, [&](const Point& p) { return is_ours(p); }, count,
        random);
  }

  // They are compiled at once, and then timed on a quiet machine.
  void try_all(const std::vector<Point>& points, double deadline) {
    std::vector<Candidate> candidates(points.size());
    std::vector<std::function<void()>> jobs;
    for (size_t i = 0; i < points.size(); ++i)
      jobs.emplace_back([&, i] { candidates[i] = subject_.build(points[i]); });
    run_jobs(jobs, options_.jobs);
    for (size_t i = 0; i < points.size() && (i == 0 || seconds_now() < deadline); ++i) {
      const Record r = trial(points[i], candidates[i]);
      file_.append(r);
      results_[points[i]] = r.status == Status::ok ? 1 / r.gain : INFINITY;
      const std::string outcome =
          r.status == Status::ok
              ? fmt::format("{}, {:.2f}x", duration_text(r.seconds), r.gain)
              : status_names()[static_cast<int>(r.status)] + ": " + quote(r.message);
      say("  {:>3}  {}: {} (best {:.2f}x, {:.0f} s left)", results_.size(),
          knobs_text(subject_.space, points[i]), outcome, 1 / best_ratio(),
          std::max(deadline - seconds_now(), 0.0));
    }
  }

  double best_ratio() const {
    double best = 1;
    for (const auto& entry : results_) best = std::min(best, entry.second);
    return best;
  }

  Record trial(const Point& point, const Candidate& candidate, RaceRules rules = kTrial,
               std::vector<Samples>* kept = nullptr) const {
    Record r{subject_.key, subject_.label, candidate.status, subject_.space.settings(point)};
    r.message = candidate.message;
    if (r.status != Status::ok) return r;
    rules.hopeless = kept == nullptr ? 1.25 * best_ratio() : 0;
    try {
      const std::vector<Samples> samples = race_with({candidate.kernel}, rules);
      r.seconds = median(samples[1]);
      r.gain = median_ratio(samples[0], samples[1]);
      if (kept != nullptr) *kept = samples;
    } catch (const WrongResult& e) {
      r.status = Status::wrong, r.message = e.what();
    } catch (const ChildError& e) {
      r.status = status_of(e), r.message = e.what();
    }
    return r;
  }

  // Those that seemed faster than the default, the best first. A winner from before is among them.
  std::vector<std::pair<Point, Candidate>> finalists() const {
    std::vector<Point> points;
    for (const auto& [point, ratio] : results_) {
      if (ratio < 0.99 && is_ours(point)) points.push_back(point);
    }
    std::ranges::sort(points, {}, [&](const Point& point) { return results_.at(point); });
    points.resize(std::min(points.size(), kFinalists));
    for (const Record& winner : winners_of(file_.records())) {
      const auto point =
          winner.key == subject_.key ? subject_.space.find(winner.knobs) : std::nullopt;
      if (point && subject_.is_available(*point) && std::ranges::count(points, *point) == 0)
        points.push_back(*point);
    }
    std::vector<std::pair<Point, Candidate>> all;
    for (const Point& point : points) {
      if (Candidate built = subject_.build(point); built.status == Status::ok)
        all.emplace_back(point, built);
    }
    return all;
  }

  void rank(std::vector<std::pair<Point, Candidate>>& field) const {
    std::vector<KernelFile> kernels;
    for (const auto& entry : field) kernels.push_back(entry.second.kernel);
    try {
      const std::vector<Samples> samples = race_with(kernels, kFinal);
      std::map<Point, double> ratios;
      for (size_t i = 0; i < field.size(); ++i) {
        // Against all of a round's kernels, whose mean is steadier than the default alone.
        for (const Samples& other : samples)
          ratios[field[i].first] += std::log(median_ratio(samples[i + 1], other));
      }
      std::ranges::sort(field, {}, [&](const auto& entry) { return ratios[entry.first]; });
    } catch (const Error& e) {
      // The confirmation finds out which it was.
      say("  a finalist failed: {}", quote(e.what()));
    }
  }

  double decide() {
    Record verdict{subject_.key, subject_.label, Status::no_winner};
    std::vector<std::pair<Point, Candidate>> field = finalists();
    if (field.size() > 1) rank(field);
    std::string outcome = "the default stays";
    for (const auto& [point, candidate] : field) {
      std::vector<Samples> samples;
      const Record r = trial(point, candidate, kConfirmation, &samples);
      if (r.status != Status::ok) {
        file_.append(r);
        continue;
      }
      if (is_faster(samples[1], samples[0])) {
        verdict = r;
        verdict.status = Status::winner;
        verdict.schedule = candidate.schedule;
        outcome = fmt::format("{:.2f}x, {} with {}", r.gain, duration_text(r.seconds),
                              knobs_text(subject_.space, point));
      }
      break;
    }
    verdict.part = share_.text();
    verdict.time =
        std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    file_.append(verdict);
    fmt::print("{}: {} ({} trials)\n", subject_.title, outcome, results_.size());
    std::fflush(stdout);
    return std::max(verdict.gain, 1.0);
  }

  const Subject& subject_;
  Share share_;
  const TuneOptions& options_;
  RecordFile& file_;
  KernelFile default_;
  Results results_;
};

}  // namespace

void report_stale(const std::vector<Subject>& subjects, const std::vector<Record>& records) {
  for (const Subject& subject : subjects) {
    const auto count = std::ranges::count_if(records, [&](const Record& r) {
      if (r.key.op != subject.key.op || r.key.definition == subject.key.definition) return false;
      RecordKey renewed = r.key;
      renewed.definition = subject.key.definition;
      return renewed == subject.key;
    });
    if (count > 0) {
      fmt::print(stderr, "{}: {} stale records are for another algorithm or default schedule\n",
                 subject.title, count);
    }
  }
}

Status status_of(const ChildError& error) {
  using enum ChildError::Ending;
  return error.ending == crashed     ? Status::crashed
         : error.ending == timed_out ? Status::timed_out
                                     : Status::failed;
}

void tune(std::vector<Subject> subjects, const TuneOptions& options, double start) {
  const Share shard = parse_shard(options.shard);
  if (subjects.empty()) fail("there is nothing to tune");
  std::map<runtime::Backend, std::string> devices;
  std::set<RecordKey> keys;
  for (Subject& s : subjects) {
    if (s.machine.isa > runtime::this_cpu().isa) fail("this CPU cannot run {}", s.key.target);
    s.machine.threads = options.threads;
    if (!devices.contains(s.machine.backend)) devices[s.machine.backend] = identify(s.machine).name;
    s.key.device = devices[s.machine.backend];
  }
  // Two models may have a layer of the same shape.
  std::erase_if(subjects, [&](const Subject& s) { return !keys.insert(s.key).second; });
  RecordFile file(options.records);
  report_stale(subjects, file.records());

  // Shards take turns at the subjects. If there are more shards than those, some share a space.
  std::vector<Search> all, open;
  const size_t n = subjects.size(), first = shard.index % n;
  for (size_t i = first; i < n; i += shard.count)
    all.emplace_back(subjects[i], Share{shard.index / n, (shard.count - first + n - 1) / n},
                     options, file);
  for (const Search& search : all) {
    if (!search.has_verdict()) open.push_back(search);
  }
  std::vector<Search>& searches = open.empty() ? all : open;

  const double deadline = start + options.budget;
  size_t done = 0, failures = 0, winners = 0;
  double logs = 0;
  for (; done < searches.size() && (done == 0 || seconds_now() < deadline); ++done) {
    const double now = seconds_now(),
                 slice = (deadline - now) / static_cast<double>(searches.size() - done);
    try {
      const double gain =
          searches[done].run(fmt::format("[{}/{}]", done + 1, searches.size()), now + slice);
      logs += std::log(gain);
      winners += gain > 1 ? 1 : 0;
    } catch (const Error& e) {
      fmt::print(stderr, "{}: {}\n", searches[done].subject().title, e.what());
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
