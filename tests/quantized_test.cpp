// The microkernels for quantized weights, on each instruction that multiplies bytes.
#include <gtest/gtest.h>

#include <span>

#include "tests/support/formats.h"
#include "tests/support/library.h"

namespace halyard::test::quantized_test {
namespace {

class Int8 : public testing::TestWithParam<Config> {
 protected:
  void SetUp() override {
    if (GetParam().name.starts_with("baseline"))
      GTEST_SKIP() << "the baseline has no instruction for int8, and computes in f32";
  }

  static Values product(const GgufFormat& format, const Problem& problem) {
    Config config = GetParam();
    config.variant = std::string("format=") + format.name + ":arithmetic=int8:packed=false";
    const Library& library = Library::of(problem.op, config);
    const Arguments arguments = library.prepare(problem);
    EXPECT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
    return arguments.tensors.at("y")->values();
  }

  static void expect_right(const GgufFormat& format, const Problem& problem) {
    EXPECT_EQ(mismatch(product(format, problem), reference(problem).at("y")), "")
        << problem.label();
  }
};

TEST_P(Int8, IsExactForEachKindOfCode) {
  for (const GgufFormat& format : std::span(kGgufFormats).subspan(1)) {
    // 31 rows take a tile of each height.
    for (const int64_t rows : {1, 31}) expect_right(format, int8_problem(format, rows, 768, 37));

    // The largest codes meet the largest values, and no sum in 16 bits may overflow.
    for (const double byte : {0x7f, 0xff}) {
      Problem largest = int8_problem(format, 17, 256, 1);
      Values &x = largest.inputs["x"], &weight = largest.inputs["weight"];
      for (int64_t i = 0; i < x.size(); ++i) x[i] = i / 256 % 2 == 0 ? 127 : -127;
      for (int64_t i = 0; i < weight.size(); ++i) {
        if (std::ranges::count(format.scales, (i % format.bytes) - 1) == 0) weight[i] = byte;
      }
      expect_right(format, largest);
    }

    // So what a sequence decodes does not depend on what it is served with.
    Problem alone = int8_problem(format, 19, 512, 5);
    const Values together = product(format, alone);
    alone.inputs["x"].shape[0] = 1;
    alone.inputs["x"].data.resize(512);
    EXPECT_EQ(product(format, alone).data,
              std::vector(together.data.begin(), together.data.begin() + 5));
  }
}

INSTANTIATE_TEST_SUITE_P(All, Int8, testing::ValuesIn(int8_configs()),
                         [](const auto& test) { return test.param.name; });

class GpuFormats : public OnGpu {};

TEST_P(GpuFormats, AreRightPackedAndAsTheyAre) {
  const bool all = getenv("HALYARD_TEST_ALL") != nullptr;
  if (!all && GetParam() == Backend::opencl) GTEST_SKIP() << "left to ./run test --all";
  if (has_one_library()) GTEST_SKIP() << "that library has one format";
  for (const GgufFormat& format : std::span(kGgufFormats).subspan(all ? 1 : 2, all ? 4 : 1)) {
    Config config = gpu_config(GetParam(), bf16);
    config.variant = std::string("format=") + format.name + ":arithmetic=float";
    const Library& library = Library::of("linear_quantized", config);
    std::mt19937 rng(1);
    for (const int64_t rows : {1, 11, 70}) {
      const Problem problem{
          "linear_quantized",
          {{"x", random_values({rows, 768}, bf16, rng)}, {"weight", format.random({37, 768}, rng)}},
          {{"format", format.number}},
          false,
          GetParam() == Backend::cuda};
      for (const auto run : {&Library::run, &Library::run_packed}) {
        const Arguments arguments = library.prepare(problem);
        ASSERT_EQ((library.*run)(arguments), HALYARD_OK) << library.last_error();
        EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), reference(problem).at("y")), "")
            << problem.label();
      }
    }
  }
}

ON_EACH_GPU(GpuFormats);

}  // namespace
}  // namespace halyard::test::quantized_test
