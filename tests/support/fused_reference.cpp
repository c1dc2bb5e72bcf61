#include <cmath>
#include <numbers>

#include "tests/support/families.h"

namespace halyard::test {
namespace {

class Reference {
 public:
  explicit Reference(const Problem& problem)
      : op_(problem.op), in_(problem.inputs), params_(problem.params) {}

  Tensors outputs() const {
    if (op_ == "rope") return {{"y", rope(in_.at("x"))}};
    if (op_ == "rope_qk") return {{"q", rope(in_.at("q"))}, {"k", rope(in_.at("k"))}};
    if (op_ == "rope_2d") return {{"y", rope_2d()}};
    if (op_ == "rope_table") return rope_table();
    if (op_ == "cache_write") return {{"cache", cache_write()}};
    if (op_ == "rmsnorm_bwd") return rmsnorm_bwd();
    Values x = in_.at("x");
    if (op_ == "rmsnorm") return {{"y", rmsnorm(x)}};
    if (op_ == "add_rmsnorm") {
      for (int64_t i = 0; i < x.size(); ++i) x[i] = rounded(x.dtype, x[i] + in_.at("residual")[i]);
      return {{"y", rmsnorm(x)}, {"sum", x}};
    }
    if (op_.starts_with("layernorm"))
      x = standardized(x, param("eps", op_ == "layernorm" ? 1e-5 : 1e-6));
    for (int64_t i = 0; i < x.size(); ++i) {
      const auto at = [&](const char* name, double absent = 0) {
        return in_.contains(name) ? broadcast(in_.at(name), x.shape, i) : absent;
      };
      const bool gates = op_ == "gate_add", norm = op_ == "layernorm";
      const double gain = gates ? 1 : norm ? at("weight", 1) : 1 + at("scale");
      const double shift = gates ? at("gate") * at("branch") : at(norm ? "bias" : "shift");
      const double size = op_.starts_with("layernorm") ? x.magnitude[i] : std::abs(x[i]);
      x.set(
          i, (x[i] * gain) + shift,
          (size * (gates || norm ? std::abs(gain) : 1 + std::abs(at("scale")))) + std::abs(shift));
    }
    return {{"y", x}};
  }

 private:
  double param(const std::string& name, double fallback = 0) const {
    return params_.contains(name) ? params_.at(name) : fallback;
  }

  Values rmsnorm(const Values& x) const {
    const auto rank = std::ssize(x.shape);
    const auto axis = (static_cast<int64_t>(param("dim", -1)) + rank) % rank;
    const int64_t n = x.shape[axis], step = count_of({x.shape.begin() + axis + 1, x.shape.end()});
    Values y = x;
    for (int64_t first = 0; first < x.size(); ++first) {
      if (first / step % n != 0) continue;
      double squares = 0;
      for (int64_t k = 0; k < n; ++k) squares += std::pow(x[first + (k * step)], 2);
      const double rms = std::sqrt((squares / static_cast<double>(n)) + param("eps", 1e-6));
      for (int64_t k = 0; k < n; ++k)
        y[first + (k * step)] *= (in_.at("weight")[k] + param("weight_offset")) / rms;
    }
    return y;
  }

  Tensors rmsnorm_bwd() const {
    const Values &x = in_.at("x"), &dy = in_.at("dy"), &w = in_.at("weight");
    const auto n = static_cast<double>(w.size());
    Values dx = x, dw(w.shape, w.dtype);
    dw.magnitude.resize(dw.size());
    for (int64_t row = 0; row < x.size(); row += w.size()) {
      double variance = param("eps", 1e-6), dot = 0, dot_terms = 0;
      for (int64_t k = 0; k < w.size(); ++k) {
        variance += x[row + k] * x[row + k] / n;
        dot += dy[row + k] * w[k] * x[row + k];
        dot_terms += std::abs(dy[row + k] * w[k] * x[row + k]);
      }
      for (int64_t k = 0; k < w.size(); ++k) {
        const double direct = dy[row + k] * w[k] / std::sqrt(variance),
                     slope = x[row + k] / n / variance / std::sqrt(variance),
                     term = dy[row + k] * x[row + k] / std::sqrt(variance);
        dx.set(row + k, direct - (slope * dot), std::abs(direct) + std::abs(slope * dot_terms));
        dw.set(k, dw[k] + term, dw.magnitude[k] + std::abs(term));
      }
    }
    return {{"dx", dx}, {"dweight", dw}};
  }

  static Values standardized(Values x, double eps) {
    const int64_t n = x.shape.back();
    for (int64_t row = 0; row < x.size(); row += n) {
      double mean = 0, variance = 0;
      for (int64_t k = 0; k < n; ++k) mean += x[row + k] / static_cast<double>(n);
      for (int64_t k = 0; k < n; ++k)
        variance += std::pow(x[row + k] - mean, 2) / static_cast<double>(n);
      // The terms are distances from the mean, so a mean far from zero earns nothing.
      const double deviation = std::sqrt(variance + eps);
      for (int64_t k = 0; k < n; ++k) {
        x.set(row + k, (x[row + k] - mean) / deviation,
              (std::abs(x[row + k] - mean) + std::sqrt(variance)) / deviation);
      }
    }
    return x;
  }

  // A sine that is computed, and not read, has an error that does not shrink with it.
  static void turn(Values& x, int64_t i, int64_t j, double c, double s, double angle_error = 0) {
    const double u = x[i], v = x[j], more = angle_error * (std::abs(u) + std::abs(v));
    x.set(i, (u * c) - (v * s), std::abs(u * c) + std::abs(v * s) + more);
    x.set(j, (v * c) + (u * s), std::abs(v * c) + std::abs(u * s) + more);
  }

  Values rope(Values x) const {
    const bool flat = param("head_dim") != 0;
    const int64_t size = flat ? static_cast<int64_t>(param("head_dim")) : x.shape.back();
    const auto token_axis = x.shape.end() - (flat ? 2 : 3);
    const int64_t per_token = count_of({token_axis + 1, x.shape.end()}),
                  pairs = in_.at("cos").shape[1];
    for (int64_t head = 0; head < x.size(); head += size) {
      const int64_t token = head / per_token;
      int64_t row = token % *token_axis;
      if (in_.contains("positions"))
        row = static_cast<int64_t>(in_.at("positions")[token % in_.at("positions").size()]);
      for (int64_t i = 0; i < pairs; ++i) {
        const double c = in_.at("cos")[(row * pairs) + i],
                     s = in_.at("sin")[(row * pairs) + i] * (param("inverse") != 0 ? -1 : 1);
        param("interleaved") != 0 ? turn(x, head + (2 * i), head + (2 * i) + 1, c, s)
                                  : turn(x, head + i, head + i + pairs, c, s);
      }
    }
    return x;
  }

  Values rope_2d() const {
    Values x = in_.at("x");
    const int64_t n = x.shape[3] / 4;
    for (int64_t half = 0; half * 2 * n < x.size(); ++half) {
      const double position = in_.at("positions")[(half / 2 / x.shape[2] * 2) + (half % 2)];
      for (int64_t i = 0; i < n; ++i) {
        const double angle =
            param("fwd", 1) * position *
            std::pow(param("base", 100), -static_cast<double>(i) / static_cast<double>(n));
        turn(x, (half * 2 * n) + i, (half * 2 * n) + i + n, std::cos(angle), std::sin(angle), 1);
      }
    }
    return x;
  }

  double frequency(double i) const {
    constexpr double kTurn = 2 * std::numbers::pi;
    const double dim = param("rotary_dim"), theta = param("rope_theta", 10000),
                 plain = std::pow(theta, -2 * i / dim);
    const double slow = plain / param("factor"),
                 original = param("original_max_position_embeddings");
    if (param("rope_type") == 0) return plain;
    if (param("rope_type") == 1) return slow;
    if (param("rope_type") == 2) {
      const double wavelength = kTurn / plain, low = param("low_freq_factor"),
                   high = param("high_freq_factor");
      if (wavelength < original / high) return plain;
      if (wavelength > original / low) return slow;
      return std::lerp(slow, plain, ((original / wavelength) - low) / (high - low));
    }
    const auto pair = [&](double turns) {
      return dim * std::log(original / (turns * kTurn)) / (2 * std::log(theta));
    };
    const double low = std::max(std::floor(pair(param("beta_fast", 32))), 0.0);
    const double high = std::min(std::ceil(pair(param("beta_slow", 1))), dim - 1);
    return i <= low ? plain : i >= high ? slow : std::lerp(plain, slow, (i - low) / (high - low));
  }

  Tensors rope_table() const {
    const auto pairs = static_cast<int64_t>(param("rotary_dim")) / 2;
    Values cos({static_cast<int64_t>(param("max_position")), pairs}, f32), sin = cos;
    const double usual = param("factor") > 1 ? (0.1 * std::log(param("factor"))) + 1 : 1;
    const double scale = param("rope_type") == 3 ? param("attention_factor", usual) : 1;
    for (int64_t i = 0; i < cos.size(); ++i) {
      const int64_t position = i / pairs;
      const double angle =
          static_cast<double>(position) * frequency(static_cast<double>(i % pairs));
      // The angle is rounded in f64.
      cos.set(i, scale * std::cos(angle), 1e-9 * angle);
      sin.set(i, scale * std::sin(angle), 1e-9 * angle);
    }
    return {{"cos", cos}, {"sin", sin}};
  }

  Values cache_write() const {
    Values cache = in_.at("cache");
    const int64_t width = cache.shape[1] * cache.shape[2];
    for (int64_t i = 0; i < in_.at("x").size(); ++i) {
      const auto slot = static_cast<int64_t>(in_.at("slots")[i / width]);
      if (slot >= 0) cache[(slot * width) + (i % width)] = in_.at("x")[i];
    }
    return cache;
  }

  const std::string& op_;
  const Tensors& in_;
  const Params& params_;
};

}  // namespace

Tensors fused_reference(const Problem& problem) { return Reference(problem).outputs(); }

}  // namespace halyard::test
