#include "generators/internal/measure/race.h"

#include <chrono>
#include <cmath>
#include <fstream>
#ifdef __x86_64__
#include <pmmintrin.h>
#endif

#include "base/process.h"
#include "base/text.h"
#include "generators/internal/measure/child.h"
#include "generators/internal/measure/data.h"

namespace halyard::internal {
namespace {

constexpr double kSampleSeconds = 0.005;

// A virtual machine may say no more than "AMD EPYC", so the numbers go with it.
std::string cpu_name() {
  std::map<std::string, std::string> fields;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const size_t colon = line.find(':');
    fields.emplace(trimmed(line.substr(0, colon)), trimmed(line.substr(colon + 1)));
  }
  if (!fields.contains("model name"))
    return fmt::format("CPU {}/{}", fields["CPU implementer"], fields["CPU part"]);
  return fmt::format("{} (family {}, model {})", fields["model name"], fields["cpu family"],
                     fields["model"]);
}

std::string check_results(const Problem& problem, Rig& rig, size_t kernels, bool exact) {
  const runtime::Signature& signature = problem.signature;
  std::map<int, std::vector<char>> expected;
  for (size_t k = 0; k < kernels; ++k) {
    if (k > 0) rig.reset();
    rig.call(k, 1);
    for (int t = 0; kernels > 1 && t < signature.tensors.count; ++t) {
      if (!problem.tensors[t]) continue;
      const std::string name = signature.text(signature.tensors[t].name);
      if (signature.tensors[t].role == runtime::Role::input) {
        if (k > 0 && !rig.is_intact(t)) return "it wrote to " + name;
        continue;
      }
      const std::span<const char> got = rig.contents(t);
      const auto& first = expected.try_emplace(t, got.begin(), got.end()).first->second;
      const std::string fault = difference(problem.tensors[t]->dtype, got, first, exact);
      if (!fault.empty()) return name + ": " + fault;
    }
  }
  return "";
}

// What is updated in place, over and over, decays into subnormals. Some CPUs take a hundred times
// as long over those, and real data has few.
void flush_subnormals() {
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
}

std::vector<Samples> take_turns(Rig& rig, size_t kernels, const RaceRules& rules) {
  flush_subnormals();
  const auto timed = [&](size_t kernel, int64_t times) {
    const double start = seconds_now();
    rig.call(kernel, times);
    return seconds_now() - start;
  };
  std::vector<int64_t> counts(kernels, 1);
  for (size_t k = 0; k < kernels; ++k) {
    while (timed(k, counts[k]) < kSampleSeconds) counts[k] *= 2;
  }
  std::vector<Samples> samples(kernels);
  const double deadline = seconds_now() + rules.seconds;
  for (int round = 0; round < rules.most_rounds; ++round) {
    if (round >= rules.least_rounds && seconds_now() > deadline) break;
    if (round == 2 && rules.hopeless > 0 &&
        quantile(samples.back(), 0) > rules.hopeless * quantile(samples[0], 1))
      break;
    for (size_t i = 0; i < kernels; ++i) {
      // There and back, so that a drift favours none.
      const size_t k = round % 2 == 0 ? i : kernels - 1 - i;
      rig.restore();
      // This wakes the threads, and leaves the caches as the kernel itself would.
      rig.call(k, (counts[k] + 2) / 4);
      samples[k].push_back(timed(k, counts[k]) / static_cast<double>(counts[k]));
    }
  }
  return samples;
}

}  // namespace

DeviceInfo identify(const Machine& machine) {
  if (machine.backend == runtime::Backend::cpu) {
    const runtime::Cpu& cpu = runtime::this_cpu();
    const int threads = machine.threads > 0 ? machine.threads : cpu.threads;
    return {fmt::format("{}, {} thread{}", cpu_name(), threads, threads == 1 ? "" : "s"),
            cpu.cache_bytes};
  }
  const Json found = ask_child(0, [&] {
    const auto device = Device::open(machine.backend);
    return Json{trimmed(device->name), device->cache_bytes};
  });
  return {found[0], found[1]};
}

std::vector<Samples> race(const Problem& problem, const Machine& machine,
                          const std::vector<KernelFile>& kernels, const RaceRules& rules) {
  const Json result = ask_child(rules.time_limit, [&] {
    Rig rig(problem, machine, kernels);
    const std::string fault = check_results(problem, rig, kernels.size(), rules.exact);
    return fault.empty() ? Json(take_turns(rig, kernels.size(), rules)) : Json(fault);
  });
  if (result.is_string()) throw WrongResult(result.get<std::string>());
  return result;
}

double quantile(Samples samples, double share) {
  std::ranges::sort(samples);
  const double at = share * static_cast<double>(samples.size() - 1);
  return std::lerp(samples[static_cast<size_t>(at)], samples[static_cast<size_t>(std::ceil(at))],
                   at - std::floor(at));
}

double median_ratio(const Samples& a, const Samples& b) {
  Samples ratios;
  for (size_t i = 0; i < a.size(); ++i) ratios.push_back(a[i] / b[i]);
  return median(ratios);
}

bool is_faster(const Samples& a, const Samples& b) {
  constexpr double kMargin = 1.02, kChance = 0.02;
  // The sign test: how likely two equal kernels are to lose no more rounds than this.
  const auto rounds = static_cast<double>(a.size());
  double losses = 0, term = std::pow(0.5, rounds), chance = term;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] < b[i]) continue;
    ++losses;
    chance += term *= (rounds - losses + 1) / losses;
  }
  return chance <= kChance && median_ratio(b, a) >= kMargin;
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string duration_text(double seconds) {
  const auto [scale, unit] = seconds < 1e-3 ? std::pair(1e6, "µs")
                             : seconds < 1  ? std::pair(1e3, "ms")
                                            : std::pair(1.0, "s");
  const double value = seconds * scale;
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, unit);
}

}  // namespace halyard::internal
