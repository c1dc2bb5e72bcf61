// Bayesian optimisation: Jones, Schonlau and Welch, J. Global Optimization 1998. A trial costs
// seconds, so there is time to fit a model to all the results before each.
#include "generators/internal/tuner/search.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace halyard::internal {
namespace {

using Point = Space::Point;
using Vector = std::vector<double>;

// The most points that are weighed for one proposal, and the most results that the model is given.
constexpr size_t kMaxPool = 4096, kMaxResults = 160;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// A Gaussian process over the logarithm of the time. Much of a knob's effect is the same whatever
// the others are, and near values have like effects, so one trial says something of many points.
class Model {
 public:
  Model(const Space& space, const Results& results) {
    for (const auto& [name, values] : space.knobs) likeness_.push_back(likeness_of(values));
    std::vector<std::pair<double, Point>> sorted;
    for (const auto& [point, ratio] : results) sorted.emplace_back(std::log(ratio), point);
    std::ranges::sort(sorted);
    sorted.resize(std::min(sorted.size(), kMaxResults));

    // How bad a bad point is matters little, and would drown the differences among the good.
    const double least = sorted[0].first;
    const auto squeezed = [&](double y) { return std::log1p(std::min(y - least, 2.0) / 0.25); };
    const auto count = static_cast<double>(sorted.size());
    double mean = 0, variance = 0;
    for (const auto& entry : sorted) mean += squeezed(entry.first) / count;
    for (const auto& entry : sorted) variance += std::pow(squeezed(entry.first) - mean, 2) / count;
    const double deviation = std::sqrt(variance + 0.01);
    // Timings differ by about 3%.
    noise_ = 0.01 + std::pow(0.1 / deviation, 2);
    for (const auto& [y, point] : sorted) add(point, (squeezed(y) - mean) / deviation);
    for (const Point& point : points_) best_ = std::min(best_, dot(project(point), weights_));
  }

  double expected_improvement(const Point& point) const {
    const Vector projected = project(point);
    const double deviation = std::sqrt(std::max(1 - dot(projected, projected), 1e-9));
    const double z = (best_ - dot(projected, weights_)) / deviation;
    return deviation * ((z * std::erfc(-z / std::numbers::sqrt2) / 2) +
                        (std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi)));
  }

  // As if it had turned out as predicted, so that a batch is not all alike.
  void assume(const Point& point) {
    const double predicted = dot(project(point), weights_);
    add(point, predicted);
    best_ = std::min(best_, predicted);
  }

 private:
  // Of each two of a knob's values, by how far apart they are in order of size.
  static std::vector<Vector> likeness_of(const std::vector<int>& values) {
    const auto rank = [&](int value) {
      return static_cast<double>(std::ranges::count_if(values, [&](int v) { return v < value; }));
    };
    const double reach = std::max(0.5 * static_cast<double>(values.size() - 1), 0.5);
    std::vector<Vector> table;
    for (const int a : values) {
      table.emplace_back();
      for (const int b : values)
        table.back().push_back(std::exp(-std::pow(std::abs(rank(a) - rank(b)) / reach, 1.5)));
    }
    return table;
  }

  double covariance(const Point& a, const Point& b) const {
    double alone = 0, together = 1;
    for (size_t k = 0; k < a.size(); ++k) {
      const double likeness = likeness_[k][a[k]][b[k]];
      alone += likeness / static_cast<double>(a.size());
      together *= (1 + likeness) / 2;
    }
    return (alone + together) / 2;
  }

  // Its covariances with the known points, divided by their Cholesky factor.
  Vector project(const Point& point) const {
    Vector row;
    for (size_t i = 0; i < points_.size(); ++i)
      row.push_back((covariance(point, points_[i]) - dot(row, factor_[i])) / factor_[i].back());
    return row;
  }

  void add(const Point& point, double y) {
    Vector row = project(point);
    const double pivot = std::sqrt(1 + noise_ - dot(row, row));
    weights_.push_back((y - dot(row, weights_)) / pivot);
    row.push_back(pivot);
    factor_.push_back(std::move(row));
    points_.push_back(point);
  }

  std::vector<std::vector<Vector>> likeness_;
  std::vector<Point> points_;
  std::vector<Vector> factor_;
  Vector weights_;
  double noise_, best_ = INFINITY;
};

// Every point of a small space. Of a large one, some at random and the neighbours of some others.
std::set<Point> sample(const Space& space, const std::vector<Point>& centres,
                       std::mt19937& random) {
  if (!space.only.empty()) return space.only;
  std::set<Point> points;
  const bool all = space.size() <= kMaxPool;
  for (size_t i = 0; i < (all ? static_cast<size_t>(space.size()) : kMaxPool); ++i) {
    Point point;
    for (size_t rest = i; const auto& [name, values] : space.knobs) {
      point.push_back(static_cast<int>((all ? rest : random()) % values.size()));
      rest /= values.size();
    }
    points.insert(point);
  }
  for (const Point& centre : centres) {
    for (size_t k = 0; k < centre.size(); ++k) {
      Point point = centre;
      for (point[k] = 0; point[k] < std::ssize(space.knobs[k].second); ++point[k])
        points.insert(point);
    }
  }
  return points;
}

}  // namespace

double Space::size() const {
  double count = 1;
  for (const auto& knob : knobs) count *= static_cast<double>(knob.second.size());
  return count;
}

Knobs Space::settings(const Point& point) const {
  Knobs all;
  for (size_t k = 0; k < knobs.size(); ++k) all[knobs[k].first] = knobs[k].second[point[k]];
  return all;
}

std::optional<Point> Space::find(const Knobs& settings) const {
  Point point;
  size_t used = 0;
  for (const auto& [name, values] : knobs) {
    const auto given = settings.find(name);
    used += given != settings.end() ? 1 : 0;
    const auto at = std::ranges::find(values, given != settings.end() ? given->second : values[0]);
    if (at == values.end()) return {};
    point.push_back(static_cast<int>(at - values.begin()));
  }
  return used == settings.size() ? std::optional(point) : std::nullopt;
}

std::vector<Point> propose(Strategy strategy, const Space& space, const Results& results,
                           const std::function<bool(const Point&)>& allowed, size_t count,
                           std::mt19937& random) {
  Results known = results;
  known[space.origin()] = 1;
  std::vector<Point> centres, pool;
  if (strategy == Strategy::model)
    centres.push_back(std::ranges::min_element(known, {}, &Results::value_type::second)->first);
  for (const Point& point : sample(space, centres, random)) {
    if (!known.contains(point) && allowed(point)) pool.push_back(point);
  }
  std::ranges::shuffle(pool, random);
  count = std::min(count, pool.size());

  if (strategy == Strategy::model) {
    Model model(space, known);
    for (auto next = pool.begin(); next != pool.begin() + static_cast<ptrdiff_t>(count); ++next) {
      Vector promise;
      for (auto it = next; it != pool.end(); ++it)
        promise.push_back(model.expected_improvement(*it));
      std::iter_swap(next, next + (std::ranges::max_element(promise) - promise.begin()));
      model.assume(*next);
    }
  }
  pool.resize(count);
  return pool;
}

}  // namespace halyard::internal
