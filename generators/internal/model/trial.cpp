#include "generators/internal/model/trial.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>

#include "base/cache.h"
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "dsl/graph/internal/scope.h"
#include "generators/internal/measure/model_runner.h"
#include "generators/internal/safetensors.h"

asm(".pushsection .rodata\n"
    ".globl halyard_compare\n"
    ".hidden halyard_compare\n"
    "halyard_compare: .incbin \"" HALYARD_COMPARE
    "\"\n"
    ".byte 0\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const char halyard_compare[];

namespace halyard::graph::internal {
namespace {

using Arrays = std::vector<Array>;
using Clock = std::chrono::steady_clock;

std::vector<DLTensor> tensors_of(const Arrays& arrays) {
  std::vector<DLTensor> tensors;
  for (const Array& array : arrays) tensors.push_back(*array.tensor());
  return tensors;
}

// Whole numbers may be indices, and so are 0 or 1. Masks and conditions are all true.
Array random_array(const Graph::Port& port, int64_t size, std::mt19937& rng) {
  const DType dtype = port.value.dtype();
  Shape shape;
  for (const Dim& dim : port.value.dims()) shape.push_back(typical(dim, size));
  count_of(shape);
  Array array(info(dtype).dtype, shape);
  const bool is_mask = dtype == boolean || lower_case(port.name).find("mask") != std::string::npos;
  std::normal_distribution<double> normal;
  for (size_t at = 0; at < array.bytes(); at += runtime::bytes_of(dtype))
    store_number(dtype,
                 is_mask             ? 1
                 : is_integer(dtype) ? static_cast<double>(rng() % 2)
                                     : normal(rng),
                 array.data() + at);
  return array;
}

class Trial {
 public:
  Trial(const CompileCommand& command, const Cut& cut, const Path& library)
      : command_(command),
        cut_(cut),
        graph_(cut.graph),
        runner_(library, command.archive.name,
                Path(command.archive.directory) / (command.archive.name + ".safetensors"), 0) {
    options_.bound = 16;
    command.inputs.empty() ? make_inputs() : read_inputs();
    while (true) {
      outputs_.clear();
      for (const halyard_shape& s : shapes_ = runner_.shapes(tensors_of(inputs_), options_.bound))
        outputs_.emplace_back(s.dtype, Shape(s.shape, s.shape + s.ndim));
      options_.shapes = shapes_.data();
      if (run()) break;
      options_.bound = options_.needed;
    }
    for (size_t i = 0; const Array& input : inputs_) {
      const DLTensor& t = *input.tensor();
      fmt::print("input {}: {}\n", quote(graph_.inputs()[i++].name),
                 to_text(Shape(t.shape, t.shape + t.ndim)));
    }
  }

  // The least time of each step over several runs.
  void profile() {
    struct Timing {
      ModelRunner& runner;
      Clock::time_point last = {};
      std::map<std::pair<int, std::string>, double> now = {};
    } timing{runner_};
    options_.user = &timing;
    options_.after_step = [](void* user, int32_t step, const char* title) {
      auto& t = *static_cast<Timing*>(user);
      t.runner.wait();
      t.now[{step, title}] +=
          std::chrono::duration<double, std::milli>(Clock::now() - t.last).count();
      t.last = Clock::now();
    };
    std::map<std::pair<int, std::string>, double> least;
    const Clock::time_point start = Clock::now();
    int runs = 0;
    for (; runs < 3 || (runs < 100 && Clock::now() - start < std::chrono::seconds(1)); ++runs) {
      timing.now.clear(), timing.last = Clock::now();
      run();
      for (const auto& [step, time] : timing.now)
        least[step] = std::min(least.try_emplace(step, time).first->second, time);
    }
    options_.after_step = nullptr;
    double total = 0;
    std::map<std::string, std::pair<double, int>> by_pattern;
    for (const auto& [step, time] : least) {
      auto& [sum, count] = by_pattern[step.second.substr(0, step.second.find(" at "))];
      total += time, sum += time, ++count;
      fmt::print("{:10.3f} ms  {}\n", time, step.second);
    }
    std::vector<std::pair<std::string, std::pair<double, int>>> sorted(by_pattern.begin(),
                                                                       by_pattern.end());
    std::ranges::sort(sorted, std::greater(), [](const auto& row) { return row.second; });
    fmt::print("\n");
    for (const auto& [pattern, sum] : sorted)
      fmt::print("{:10.3f} ms  {:5.1f}%  {}, {} step{}\n", sum.first, 100 * sum.first / total,
                 pattern, sum.second, sum.second == 1 ? "" : "s");
    fmt::print("{:10.3f} ms in all, from the least time of each step in {} runs\n", total, runs);
  }

  void check() const {
    const nlohmann::json report = ask_onnx_runtime();
    if (report.contains("missing"))
      fail("--check cannot compare the library, since {}", report["missing"].get<std::string>());
    // A value that is rounded to few bits may go the other way, after a difference in its last one.
    double limit = 1e-3;
    for (const Node* node : cut_.names | std::views::keys)
      limit = std::max(limit, node->kind == "Round"                       ? 0.2
                              : node->dtype == f16 || node->dtype == bf16 ? 0.03
                                                                          : 0);
    bool agrees = true;
    for (const auto& [name, value] : graph_.outputs()) {
      const nlohmann::json& error = report["errors"][name];
      agrees = agrees && error.is_number() && error.get<double>() <= limit;
      fmt::print("output {}: {}\n", quote(name),
                 error.is_number()
                     ? fmt::format("differs by {:.2g} of its largest value", error.get<double>())
                     : error.get<std::string>());
    }
    const std::string version = report["version"];
    if (!agrees) fail("the results are not those of ONNX Runtime {}, within {}", version, limit);
    fmt::print("the results are those of ONNX Runtime {}, within {}\n", version, limit);
  }

 private:
  bool run() { return runner_.run(tensors_of(inputs_), tensors_of(outputs_), options_); }

  void read_inputs() {
    std::map<std::string, Array> found = within(command_.inputs, [&] {
      return parse_safetensors(read_input(command_.inputs), names_of(graph_.inputs()));
    });
    for (const auto& [name, value] : graph_.inputs()) {
      if (!found.contains(name)) fail("{} has no tensor {}", command_.inputs, quote(name));
      inputs_.push_back(std::move(found.at(name)));
    }
  }

  void make_inputs() {
    Symbols& symbols = *graph_.scope().symbols;
    for (const auto& [name, value] : graph_.inputs()) {
      if (value.rank() > 1 && value.node().shape[0].symbolic() != nullptr)
        symbols.suggest(symbols.text(value.node().shape[0].symbolic()->terms), 1);
    }
    for (const std::string& flag : command_.sizes) {
      const auto [name, size] = split_size(flag);
      if (!symbols.suggest(name, size))
        fail("--at names {}, which is no symbolic dimension of the library", quote(name));
    }
    find_example(false, [&](int64_t size) {
      std::mt19937 rng(0);
      inputs_.clear();
      for (const Graph::Port& port : graph_.inputs())
        inputs_.push_back(random_array(port, size, rng));
      runner_.shapes(tensors_of(inputs_), options_.bound);
    });
  }

  nlohmann::json ask_onnx_runtime() const {
    const TemporaryDirectory scratch(cache_work_directory());
    std::map<std::string, TensorBytes> tensors;
    const auto add = [&](const std::string& name, const Array& array, const Shape& shape) {
      tensors[name] = {
          array.tensor()->dtype,
          shape,
          {array.data(), static_cast<size_t>(count_of(shape)) * array.tensor()->dtype.bits / 8}};
    };
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const DLTensor& t = *inputs_[i].tensor();
      add("in:" + graph_.inputs()[i].name, inputs_[i], {t.shape, t.shape + t.ndim});
    }
    for (size_t i = 0; i < outputs_.size(); ++i)
      add("out:" + graph_.outputs()[i].name, outputs_[i],
          {shapes_[i].shape, shapes_[i].shape + shapes_[i].ndim});
    const SafetensorsFile file(tensors);
    write_file(scratch.path() / "case", file.at("").pieces);
    write_file(scratch.path() / "compare.py", {halyard_compare});
    const char* python = getenv("HALYARD_PYTHON");
    within("ONNX Runtime", [&] {
      run_program({python != nullptr ? python : "python3", "compare.py",
                   absolute(Path(command_.model.file)), "case", "report"},
                  scratch.path());
    });
    return nlohmann::json::parse(read_file(scratch.path() / "report"));
  }

  const CompileCommand& command_;
  const Cut& cut_;
  const Graph& graph_;
  ModelRunner runner_;
  Arrays inputs_, outputs_;
  std::vector<halyard_shape> shapes_;
  halyard_run options_ = HALYARD_RUN_INIT;
};

}  // namespace

void try_model(const CompileCommand& command, const Cut& cut, const Path& library) {
  Trial trial(command, cut, library);
  if (command.profile) trial.profile();
  if (command.check) trial.check();
}

}  // namespace halyard::graph::internal
