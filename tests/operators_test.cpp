// Every operator, through its generated C function, on each type, instruction set and GPU.
#include <gtest/gtest.h>

#include <span>

#include "tests/support/library.h"

namespace halyard::test::operators_test {
namespace {

using Bits = std::map<std::string, std::vector<uint64_t>>;

const Names kPackingOperators = {"linear", "conv2d", "linear_quantized",
                                 "linear_experts_quantized"};

struct Subject {
  std::string op;
  Config config;

  friend std::ostream& operator<<(std::ostream& out, const Subject& s) {
    return out << s.op << '_' << s.config.name;
  }
};

// Without $HALYARD_TEST_ALL, the configurations that are slow to compile and add least are left
// out.
bool is_wanted(const std::string& op, const Config& config) {
  if (config.dtype == f64 && (!op.starts_with("rope") || op == "rope_table")) return false;
  if (op == "rope_table") return config.backend == Backend::cpu;
  // Only a caller's own y could ask for another type.
  if (op == "embedding_quantized" && config.dtype != f32) return false;
  if (getenv("HALYARD_TEST_ALL") != nullptr || has_one_library()) return true;
  if (config.name == "cuda_bf16" && is_among(kTensorCoreOperators, op)) return true;
  // The oldest cards have tensor cores only for this type.
  if (config.name == "cuda_f16")
    return is_among({"linear", "attention"}, op) || is_among(kFusedOperators, op);
  if (is_among(kQuantizedOperators + kServingOperators, op)) {
    if (config.backend == Backend::cpu && config.dtype == bf16 &&
        config.name != best_config(bf16).name)
      return is_among({"linear_quantized", "topk", "sample"}, op);
    return config.name == best_config(f32).name || config.name == "cuda_f32";
  }
  if (config.backend == Backend::opencl && config.dtype != f32)
    return op == "rmsnorm" || op == "rope";
  // The baseline has f16 for every operator.
  if (config.name == best_config(f16).name && !config.name.starts_with("baseline"))
    return is_among({"rmsnorm", "rope", "linear", "softmax"}, op);
  if (is_among(kFusedOperators, op)) return true;
  if (op == "attention_stacked") return config.dtype == f32 && config.backend != Backend::opencl;
  // For these, each type is on one instruction set, and bf16 on the matrix units too.
  if (is_among({"conv2d", "attention"}, op) && config.name == best_config(config.dtype).name)
    return config.dtype == f32 || !config.name.starts_with("avx512");
  return config.backend == Backend::cpu || config.dtype == f32 ||
         (config.backend == Backend::cuda && config.dtype == bf16);
}

std::vector<Subject> subjects(const Names& ops, bool with_gpus = true) {
  std::vector<Subject> all;
  for (const std::string& op : ops) {
    for (const Config& config : configs()) {
      if (is_wanted(op, config) && (with_gpus || config.backend == Backend::cpu))
        all.push_back({op, config});
    }
    for (const Config& config : is_among({"linear", "matmul", "conv2d", "attention"}, op)
                                    ? matrix_configs()
                                    : std::vector<Config>{})
      all.push_back({op, config});
  }
  return all;
}

class Operator : public testing::TestWithParam<Subject> {
 protected:
  const std::string op = GetParam().op;
  const DType dtype = GetParam().config.dtype;
  const Backend backend = GetParam().config.backend;
  const Library& library = Library::of(op, GetParam().config);

  void SetUp() override { SKIP_WITHOUT(backend); }

  Bits run(const Arguments& arguments) const {
    EXPECT_EQ(library.run(arguments), HALYARD_OK) << library.last_error();
    Bits bits;
    for (const std::string& name : library.outputs())
      bits[name] = arguments.tensors.at(name)->bits();
    return bits;
  }

  void expect_right(Problem problem, const Arguments& arguments) const {
    problem.on_matrix_unit = GetParam().config.matrix_unit;
    problem.on_tensor_cores = backend == Backend::cuda;
    for (const auto& [name, expected] : reference(problem)) {
      EXPECT_EQ(mismatch(arguments.tensors.at(name)->values(), expected), "")
          << "in " << name << " of " << problem.label();
    }
  }

  // On the CPU, any weights are packed for every third problem.
  void expect_right(const std::vector<Problem>& problems, size_t turn = 0) const {
    const bool packs = backend == Backend::cpu && is_among(kPackingOperators, op);
    for (const Problem& problem : problems) {
      Arguments arguments = library.prepare(problem);
      std::vector<char> packed(packs && ++turn % 3 == 0 ? library.packed_size(arguments) : 0);
      if (!packed.empty()) {
        ASSERT_EQ(library.pack(arguments, packed.data(), packed.size()), HALYARD_OK);
        arguments.packed = packed.data();
      }
      run(arguments);
      expect_right(problem, arguments);
    }
  }
};

TEST_P(Operator, MatchesTheReferenceInEveryLayoutAndTouchesNothingElse) {
  for (size_t turn = 0; const Problem& problem : problems_for(op, dtype)) {
    SCOPED_TRACE(problem.label());
    Bits first;
    // On a GPU, the heavy operators' problems take the layouts in turn, and so do all in 16 bits.
    const bool heavy = backend != Backend::cpu &&
                       ((runtime::bytes_of(dtype) == 2 && getenv("HALYARD_TEST_ALL") == nullptr) ||
                        !is_among(kFusedOperators + kPlainOperators, op));
    for (const Layout layout :
         heavy ? std::span(kLayouts).subspan(turn++ % kLayouts.size(), 1) : std::span(kLayouts)) {
      SCOPED_TRACE(static_cast<int>(layout));
      const Arguments arguments = library.prepare(problem, layout);
      const Bits bits = run(arguments);
      if (first.empty()) expect_right(problem, arguments), first = bits;
      EXPECT_TRUE(bits == first);
      for (const auto& [name, stored] : arguments.tensors) {
        EXPECT_TRUE(stored->surroundings_intact()) << name;
        EXPECT_TRUE(bits.contains(name) || stored->bits() == Stored(problem.inputs.at(name)).bits())
            << name;
      }
    }
  }
}

class SizedOperator : public Operator {};

TEST_P(SizedOperator, IsRightOnBothSidesOfEachBlockSize) {
  for (const int64_t block : kBlockSizes) {
    for (const int64_t extent : {block - 1, block, block + 1})
      expect_right(problems_with_extent(op, dtype, extent), extent);
  }
}

TEST_P(SizedOperator, IsRightAtTheSizesOfRealModels) { expect_right(real_problems(op, dtype)); }

// The GPUs share their schedules, and a simulator would take hours.
std::vector<Subject> sized_subjects() {
  std::vector<Subject> all = subjects(kOperators);
  if (getenv("HALYARD_TEST_ALL") != nullptr || has_one_library()) return all;
  std::erase_if(all, [](const Subject& s) {
    return s.config.backend == Backend::cuda ||
           (s.config.backend == Backend::opencl && s.config.dtype != f32);
  });
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, SizedOperator, testing::ValuesIn(sized_subjects()),
                         testing::PrintToStringParamName());

class TensorCoreOperator : public Operator {};

TEST_P(TensorCoreOperator, IsRightOnAlignedRows) { expect_right(aligned_problems(op, dtype)); }

TEST_P(TensorCoreOperator, IsRightAtTheSizesOfRealModels) {
  expect_right(real_problems(op, dtype));
}

std::vector<Subject> tensor_core_subjects() {
  std::vector<Subject> all = subjects(kTensorCoreOperators);
  std::erase_if(all, [](const Subject& s) {
    return s.config.backend != Backend::cuda || s.config.dtype == f32;
  });
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, TensorCoreOperator, testing::ValuesIn(tensor_core_subjects()),
                         testing::PrintToStringParamName());

class InPlaceOperator : public Operator {};

TEST_P(InPlaceOperator, GivesTheSameBitsInPlace) {
  // A GPU has one path for rows that are aligned, and another for those that are not. Simulators
  // are slow, so there the two take turns.
  const std::array layouts = {Layout::against_start, Layout::padded};
  const bool in_turn = backend != Backend::cpu && getenv("HALYARD_TEST_ALL") == nullptr;
  for (size_t turn = 0; const Problem& problem : problems_for(op, dtype)) {
    const Bits expected = run(library.prepare(problem));
    for (const Layout layout :
         in_turn ? std::span(layouts).subspan(turn++ % 2, 1) : std::span<const Layout>(layouts))
      EXPECT_TRUE(run(library.prepare(problem, layout, true)) == expected) << problem.label();
  }
}

INSTANTIATE_TEST_SUITE_P(All, InPlaceOperator,
                         testing::ValuesIn(subjects(kFusedOperators +
                                                    Names{"relu", "silu", "gelu", "silu_mul", "add",
                                                          "mul", "softmax", "log_softmax",
                                                          "batchnorm"})),
                         testing::PrintToStringParamName());

TEST_P(Operator, AsksForAWorkspaceThatServesSmallerShapes) {
  std::map<int64_t, size_t> asked;
  for (const int64_t size : {1, 2, 15, 16, 17, 31, 32, 33, 65, 129, 263, 264, 265}) {
    Arguments arguments = library.prepare(problem_of_size(op, dtype, size, 2 * size));
    arguments.context.threads = 4;
    for (const auto& [name, stored] : arguments.tensors) {
      stored->tensor.data = nullptr;
      stored->tensor.device.device_type = info(backend).device_type;
    }
    const size_t bytes = asked[size] = library.workspace(arguments);
    // A shape may ask for more than it needs, for the sake of paths that it does not take.
    for (const auto& [smaller, more] : asked) {
      if (more <= bytes) continue;
      ASSERT_EQ(backend, Backend::cpu) << smaller << " asks for more than " << size;
      const Problem problem = problem_of_size(op, dtype, smaller, 2 * smaller);
      Arguments call = library.prepare(problem);
      const Pages workspace(bytes);
      call.context.threads = 4;
      call.context.workspace = workspace.end() - bytes, call.context.workspace_size = bytes;
      run(call);
      expect_right(problem, call);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Operator, testing::ValuesIn(subjects(kOperators)),
                         testing::PrintToStringParamName());

class CpuOperator : public Operator {};

TEST_P(CpuOperator, GivesTheSameBitsOnAnyThreadsInTheWorkspaceThatItAsksFor) {
  const Problem problem = problem_of_size(op, dtype, 301, 1290);
  Bits first;
  for (const int threads : {1, 2, 5}) {
    Arguments arguments = library.prepare(problem);
    arguments.context.threads = threads;
    arguments.context.workspace_size = library.workspace(arguments);
    const Pages workspace(arguments.context.workspace_size);
    arguments.context.workspace = workspace.end() - arguments.context.workspace_size;
    const Bits bits = run(arguments);
    if (first.empty()) expect_right(problem, arguments), first = bits;
    EXPECT_TRUE(bits == first) << threads << " threads";
  }
}

INSTANTIATE_TEST_SUITE_P(All, CpuOperator, testing::ValuesIn(subjects(kOperators, false)),
                         testing::PrintToStringParamName());

class BandedOperator : public Operator {};

TEST_P(BandedOperator, TakesALargeImageInAWorkspaceThatDoesNotGrowWithIt) {
  constexpr size_t kMostBytes = 12 << 20;
  for (const Problem& problem : tall_convolutions(dtype, 301)) {
    Arguments arguments = library.prepare(problem);
    arguments.context.threads = 2;
    const size_t bytes = arguments.context.workspace_size = library.workspace(arguments);
    EXPECT_LT(bytes, kMostBytes) << problem.label();
    // It starts where x ends, as it may in a model, and the byte after it faults.
    const Values& x = problem.inputs.at("x");
    const auto pages = std::make_shared<Pages>((x.size() * sizeof(float)) + bytes);
    const Shape strides = {x.size() / x.shape[0], x.shape[2] * x.shape[3], x.shape[3], 1};
    const auto first = static_cast<int64_t>((pages->size() - bytes) / sizeof(float)) - x.size();
    arguments.tensors["x"] = std::make_shared<Stored>(x, strides, pages, first);
    arguments.context.workspace = pages->end() - bytes;
    run(arguments);
    expect_right(problem, arguments);
  }
}

INSTANTIATE_TEST_SUITE_P(All, BandedOperator, testing::Values(Subject{"conv2d", best_config(f32)}),
                         testing::PrintToStringParamName());

class PackedOperator : public Operator {};

TEST_P(PackedOperator, MatchesTheReferenceWithNoWeightsToRead) {
  for (size_t offset = 0; const Problem& problem : problems_for(op, dtype)) {
    SCOPED_TRACE(problem.label());
    Arguments arguments = library.prepare(problem, kLayouts[offset % kLayouts.size()]);
    const size_t bytes = library.packed_size(arguments);
    const Pages pages(bytes + 64);
    // At every alignment.
    char* memory = pages.end() - bytes - (offset++ % 64);
    ASSERT_EQ(library.pack(arguments, memory, bytes), HALYARD_OK) << library.last_error();
    arguments["weight"].data = nullptr;
    arguments.packed = memory;
    run(arguments);
    expect_right(problem, arguments);
  }
}

INSTANTIATE_TEST_SUITE_P(All, PackedOperator, testing::ValuesIn(subjects(kPackingOperators, false)),
                         testing::PrintToStringParamName());

class GpuPackedOperator : public Operator {};

TEST_P(GpuPackedOperator, MatchesTheReferenceWithNoWeightsToRead) {
  std::vector<Problem> problems = problems_for(op, dtype);
  if (backend == Backend::cuda && dtype != f32)
    std::ranges::copy(aligned_problems(op, dtype), std::back_inserter(problems));
  for (size_t turn = 0; const Problem& problem : problems) {
    const Arguments arguments = library.prepare(problem, kLayouts[turn++ % kLayouts.size()]);
    ASSERT_EQ(library.run_packed(arguments), HALYARD_OK) << library.last_error();
    expect_right(problem, arguments);
  }
}

std::vector<Subject> gpu_packing_subjects() {
  std::vector<Subject> all = subjects(kPackingOperators);
  std::erase_if(all, [](const Subject& s) { return s.config.backend == Backend::cpu; });
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, GpuPackedOperator, testing::ValuesIn(gpu_packing_subjects()),
                         testing::PrintToStringParamName());

class RowOperator : public Operator {};

// The batch is large enough for threads and for streaming stores, and a row alone is neither. On a
// GPU, it puts a row in every place of a block, and several in a block of rmsnorm_bwd.
TEST_P(RowOperator, GivesARowTheSameBitsWhateverTheBatch) {
  constexpr int64_t kDistinct = 7;
  const int64_t length = backend == Backend::cpu ? 1290 : 264;
  const int64_t rows =
      backend == Backend::cpu ? (int64_t{13} << 20) / length / runtime::bytes_of(dtype) : 300;
  const Problem few = problem_of_size(op, dtype, kDistinct, length);
  const auto repeated = [&](int64_t first, int64_t count) {
    Problem problem = few;
    for (auto& [name, values] : problem.inputs) {
      if (values.shape[0] != kDistinct) continue;
      const Values& source = few.inputs.at(name);
      const int64_t width = source.size() / kDistinct;
      values.shape[0] = count;
      values.data.resize(count * width);
      for (int64_t i = 0; i < values.size(); ++i)
        values[i] = source[((first * width) + i) % source.size()];
    }
    return problem;
  };
  Bits alone;
  for (int64_t row = 0; row < kDistinct; ++row) {
    for (const auto& [name, bits] : run(library.prepare(repeated(row, 1))))
      alone[name].insert(alone[name].end(), bits.begin(), bits.end());
  }
  for (const auto& [name, bits] : run(library.prepare(repeated(0, rows), Layout::against_start))) {
    if (name == "dweight") continue;
    const std::vector<uint64_t>& period = alone[name];
    size_t wrong = 0;
    for (size_t i = 0; i < bits.size(); ++i) wrong += bits[i] != period[i % period.size()] ? 1 : 0;
    EXPECT_EQ(wrong, 0) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(
    All, RowOperator,
    testing::ValuesIn(subjects({"rope", "rope_qk", "rope_2d", "modulate_fused", "gate_add",
                                "rmsnorm", "rmsnorm_bwd", "add_rmsnorm", "layernorm",
                                "layernorm_modulate", "gelu", "silu_mul", "softmax"})),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace halyard::test::operators_test
