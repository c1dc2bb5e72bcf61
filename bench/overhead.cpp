// Times what a call costs beyond its kernel: the runtime's whole path, to a kernel that only asks
// for its plan. Prints nanoseconds for a shape that repeats, and for one never seen before.
//
//   halyard_overhead rmsnorm x=1,64 weight=64 y=1,64
#include <chrono>
#include <list>
#include <sstream>

#include "base/text.h"
#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/commands.h"
#include "generators/internal/safetensors.h"
#include "runtime/library.h"

namespace halyard::internal {
namespace {

int empty_kernel(void** arguments) {
  runtime::Frame& frame = **static_cast<runtime::Frame**>(arguments[0]);
  frame.host->plan(frame, {"", 0, 512, 1, 1, -1, 0, 0});
  static_cast<runtime::CpuHost*>(frame.host)
      ->parallel_for([](runtime::Frame*, int, void*) { return 0; }, 0, 1, nullptr);
  return 0;
}

template <class F>
double median_nanoseconds(const F& call) {
  constexpr int kCalls = 20000;
  std::vector<double> samples(51);
  for (double& sample : samples) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) {
      if (call() != HALYARD_OK) throw Error(runtime::last_error());
    }
    sample =
        std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() /
        kCalls;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

void measure(const std::vector<std::string>& words) {
  const CatalogEntry entry = find_operator(words.at(0));
  const Interface op = entry.interface();
  std::list<Array> arrays;
  std::vector<Argument> arguments;
  for (size_t i = 1; i < words.size(); ++i) {
    const auto [name, list] = split_setting(words[i]);
    std::vector<int64_t> shape;
    std::istringstream items(list);
    for (std::string item; std::getline(items, item, ',');) shape.push_back(parse_int(name, item));
    const DType dtype = name == "positions" ? DType::i64 : f32;
    arguments.emplace_back(name, arrays.emplace_back(info(dtype).dtype, shape).tensor());
  }
  FlatArguments flat = flatten(op, arguments);
  const runtime::Key key = entry.unscheduled({}, host_target())->nest().definition->key;
  const runtime::Variant variant{key, {empty_kernel}, {}};
  const auto call = [&] {
    return runtime::invoke({op.forms, {&variant, 1}}, nullptr, flat.tensors.data(),
                           flat.params.data());
  };
  const double repeated = median_nanoseconds(call);

  // The first tensor has one row, so that any stride will do for it.
  DLTensor first = *flat.tensors[0];
  std::vector<int64_t> strides(first.ndim, 1);
  for (int i = first.ndim - 1; i > 0; --i) strides[i - 1] = strides[i] * first.shape[i];
  first.strides = strides.data();
  flat.tensors[0] = &first;
  fmt::print("{:.0f} {:.0f}\n", repeated, median_nanoseconds([&] {
               ++strides[0];
               return call();
             }));
}

}  // namespace
}  // namespace halyard::internal

int main(int argc, char** argv) {
  try {
    halyard::internal::measure({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& e) {
    std::fprintf(stderr, "%s\n", e.what());
    return 1;
  }
}
