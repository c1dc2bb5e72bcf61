#include "generators/internal/tuner/trials.h"

#include <chrono>
#include <cmath>
#include <ranges>

#include "generators/internal/measure/race.h"

namespace halyard::internal {
namespace {

using Point = Space::Point;
using Status = Record::Status;

// A trial is short, and only has to rank. The best few then race again, and the best of those races
// the default once more, so that the luck which picked it has no say in the verdict.
constexpr RaceRules kTrial = {3, 15, 0.25}, kFinal = {5, 25, 1}, kConfirmation = {9, 41, 1};
constexpr size_t kFinalists = 4;
// The search proposes so many times the points that are compiled. Each place further down its list
// counts as much as 3% of estimated cost.
constexpr size_t kShortlist = 8;
constexpr double kCostOfPlace = 0.03;

std::string knobs_text(const Space& space, const Point& point) {
  std::vector<std::string> changed;
  for (size_t k = 0; k < point.size(); ++k) {
    const auto& [name, values] = space.knobs[k];
    if (point[k] != 0) changed.push_back(fmt::format("{}={}", name, values[point[k]]));
  }
  return fmt::format("{}", fmt::join(changed, " "));
}

class Trials {
 public:
  explicit Trials(const Assignment& a)
      : subject_(a.subject), share_(a.share), options_(a.options), file_(a.file) {}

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
    return has && std::ranges::none_of(standing(),
                                       [&](const Record& r) { return subject_.has_outgrown(r); });
  }

  double run(const std::string& heading, double deadline) {
    const Candidate fallback = subject_.build(subject_.space.origin());
    if (fallback.status != Status::ok) fail("its default schedule fails: {}", fallback.message);
    default_ = fallback.kernel;
    for (const Record& r : file_.records()) {
      const auto point = r.key == subject_.key ? subject_.space.find(r.knobs) : std::nullopt;
      if (!point || r.is_verdict() || (options_.retry && r.status != Status::ok)) continue;
      results_[*point] = r.status == Status::ok ? 1 / r.gain : INFINITY;
    }
    const double call =
        median(within("its default schedule fails", [&] { return race_with({}, {1, 1, 0})[0]; }));
    say("{} {}: {} by default; {} of {:.0f} other settings tried before", heading, subject_.title,
        duration_text(call), results_.size(), subject_.space.size() - 1);
    if (const auto failed = std::ranges::count(results_ | std::views::values, INFINITY); failed > 0)
      say("  {} of those failed: --retry tries them again", failed);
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
    return number % share_.count == share_.index && subject_.space.has(point);
  }

  std::vector<Record> standing() const {
    std::vector<Record> own;
    std::ranges::copy_if(file_.records(), std::back_inserter(own),
                         [&](const Record& r) { return r.key == subject_.key; });
    return standing_winners(own);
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
      if (point && r.key.type == subject_.key.type && is_ours(*point)) merit[*point] += r.gain - 1;
    }
    std::vector<Point> points;
    for (const auto& entry : merit) points.push_back(entry.first);
    std::ranges::sort(points, {}, [&](const Point& point) { return -merit[point]; });
    return points;
  }

  std::vector<Point> next_points(std::mt19937& random) {
    const auto allowed = [&](const Point& point) { return is_ours(point); };
    const int64_t done = std::ranges::count_if(results_ | std::views::keys, allowed);
    size_t count = options_.jobs > 0 ? options_.jobs : runtime::this_cpu().threads;
    if (options_.trials > 0)
      count = std::clamp<int64_t>(options_.trials - done, 0, static_cast<int64_t>(count));
    const Strategy strategy = options_.strategy == "random" ? Strategy::random : Strategy::model;
    if (auto points = borrowed_points();
        strategy == Strategy::model && done == 0 && !points.empty()) {
      points.resize(std::min(points.size(), count));
      return points;
    }
    if (strategy == Strategy::random || !subject_.estimate)
      return propose(strategy, subject_.space, results_, allowed, count, random);
    const auto is_open = [&](const Point& point) {
      return is_ours(point) && !twins_.contains(point);
    };
    while (true) {
      const std::vector<Point> shortlist =
          propose(strategy, subject_.space, results_, is_open, kShortlist * count, random);
      if (std::vector<Point> best = screen(shortlist, count); !best.empty() || shortlist.empty())
        return best;
    }
  }

  // Drops the settings whose kernel has been tried, and ranks the rest by the cost model as well as
  // by their place in the shortlist. One that is refused comes last, and is then recorded.
  std::vector<Point> screen(const std::vector<Point>& shortlist, size_t count) {
    std::vector<Point> asked = shortlist;
    asked.push_back(subject_.space.origin());
    for (const auto& entry : results_) asked.push_back(entry.first);
    std::erase_if(asked, [&](const Point& point) { return estimates_.contains(point); });
    const int threads = options_.threads > 0 ? options_.threads : runtime::this_cpu().threads;
    for (size_t i = 0; Estimate& estimate : subject_.estimate(asked, threads))
      estimates_[asked[i++]] = std::move(estimate);

    std::set<std::string> tried = {estimates_.at(subject_.space.origin()).loops};
    for (const auto& entry : results_) tried.insert(estimates_.at(entry.first).loops);
    std::multimap<double, Point> ranked;
    for (double place = 0; const Point& point : shortlist) {
      const auto& [loops, cost] = estimates_.at(point);
      if (!loops.empty() && tried.contains(loops)) {
        twins_.insert(point);
      } else {
        ranked.emplace(loops.empty() ? INFINITY : std::log(cost) + (kCostOfPlace * place++), point);
      }
    }
    std::vector<Point> best;
    for (const Point& point : ranked | std::views::values) {
      const std::string& loops = estimates_.at(point).loops;
      if (best.size() < count && (loops.empty() || tried.insert(loops).second))
        best.push_back(point);
    }
    return best;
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

  // Those that seemed faster than the default, the best first. The winners from before are among
  // them.
  std::vector<std::pair<Point, Candidate>> finalists() const {
    std::vector<Point> points;
    for (const auto& [point, ratio] : results_) {
      if (ratio < 0.99 && is_ours(point)) points.push_back(point);
    }
    std::ranges::sort(points, {}, [&](const Point& point) { return results_.at(point); });
    points.resize(std::min(points.size(), kFinalists));
    for (const Record& winner : standing()) {
      const std::optional<Point> point = subject_.space.find(winner.knobs);
      if (point && subject_.space.has(*point) && std::ranges::count(points, *point) == 0)
        points.push_back(*point);
    }
    std::vector<std::pair<Point, Candidate>> all;
    for (const Point& point : points) {
      if (Candidate built = subject_.build(point); built.status == Status::ok)
        all.emplace_back(point, built);
    }
    return all;
  }

  // Says whether they all ran.
  bool rank(std::vector<std::pair<Point, Candidate>>& field) const {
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
      return true;
    } catch (const Error& e) {
      // The confirmation finds out which it was.
      say("  a finalist failed: {}", quote(e.what()));
      return false;
    }
  }

  double decide() {
    Record verdict{subject_.key, subject_.label, Status::no_winner};
    std::vector<std::pair<Point, Candidate>> field = finalists();
    const bool ranked = field.size() > 1 && rank(field);
    std::set<Point> judged;
    std::string outcome = "the default stays";
    for (const auto& [point, candidate] : field) {
      std::vector<Samples> samples;
      const Record r = trial(point, candidate, kConfirmation, &samples);
      // A lack of time or of memory says nothing against an earlier winner.
      if (r.status != Status::timed_out && r.status != Status::failed) judged.insert(point);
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
      for (size_t i = 0; ranked && i < field.size(); ++i) judged.insert(field[i].first);
      break;
    }
    for (const Record& earlier : standing()) {
      if (subject_.has_outgrown(earlier) || judged.contains(*subject_.space.find(earlier.knobs))) {
        verdict.overrules.push_back(earlier.time);
      } else if (verdict.status != Status::winner) {
        outcome = "an earlier winner could not be raced, and stands";
      }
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
  std::map<Point, Estimate> estimates_;
  std::set<Point> twins_;  // of points that have a result
};

}  // namespace

Status status_of(const ChildError& error) {
  using enum ChildError::Ending;
  return error.ending == crashed     ? Status::crashed
         : error.ending == timed_out ? Status::timed_out
                                     : Status::failed;
}

bool has_verdict(const Assignment& assignment) { return Trials(assignment).has_verdict(); }

double run_trials(const Assignment& assignment, const std::string& heading, double deadline) {
  return Trials(assignment).run(heading, deadline);
}

}  // namespace halyard::internal
