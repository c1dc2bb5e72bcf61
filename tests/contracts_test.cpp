// What attention, the products and the operators around them promise, beyond their results.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "tests/support/families.h"
#include "tests/support/library.h"

namespace halyard::test::contracts_test {
namespace {

using testing::HasSubstr;

const Library& library_of(const std::string& op, DType dtype = f32) {
  return Library::of(op, best_config(dtype));
}

Problem problem_of(const std::string& op, const std::map<std::string, Shape>& shapes,
                   Params params = {}, DType dtype = f32) {
  return Source(op, dtype).problem(shapes, std::move(params));
}

Problem attention_of(int64_t queries, int64_t keys, int64_t heads, Params params = {}) {
  return problem_of(
      "attention",
      {{"q", {1, queries, heads, 128}}, {"k", {1, keys, 1, 128}}, {"v", {1, keys, 1, 128}}},
      std::move(params));
}

std::string fault_in(const Problem& problem, const Arguments& arguments) {
  return mismatch(arguments.tensors.at("y")->values(), reference(problem).at("y"));
}

TEST(Attention, TakesUnder64MegabytesForOneHeadOf32kTokens) {
  for (const Config& config : {best_config(f32), gpu_config(Backend::cuda, f32)}) {
    if (config.backend != Backend::cpu && has_one_library()) continue;
    const Library& library = Library::of("attention", config);
    Arguments arguments = library.prepare(attention_of(2, 2, 1));
    for (const auto& [name, stored] : arguments.tensors) {
      stored->tensor.shape[1] = 32768;
      stored->tensor.device.device_type = info(config.backend).device_type;
    }
    arguments.context.threads = 64;
    EXPECT_LT(library.workspace(arguments), 64'000'000);
  }
}

TEST(Attention, NeverTouchesKeysThatNoQuerySees) {
  for (const int64_t queries : {1, 5, 40}) {
    // Of 1024 keys, those from 512 to 768 are seen. Eight fill a page.
    Problem problem = attention_of(queries, 1024, 1, {{"causal", 2}, {"window", 257 - queries}});
    problem.inputs["kv_len"] = Values({1}, DType::i32, {768});
    const Arguments arguments = library_of("attention").prepare(problem, Layout::against_start);
    for (const char* name : {"k", "v"}) {
      char* data = static_cast<char*>(arguments[name].data);
      constexpr size_t kKey = 128 * sizeof(float);
      set_access(data, 512 * kKey, false);
      set_access(data + (768 * kKey), 256 * kKey, false);
    }
    ASSERT_EQ(library_of("attention").call(arguments), HALYARD_OK);
    EXPECT_EQ(fault_in(problem, arguments), "") << queries;
  }
}

TEST(Attention, DecodesOneTokenOfOneHeadOnEveryThread) {
  const Problem problem = attention_of(1, 8192, 1);
  Arguments arguments = library_of("attention").prepare(problem);
  int32_t most = 0;
  arguments.context.threads = 16;
  arguments.context.parallel_for_user = &most;
  arguments.context.parallel_for = [](void* user, int32_t count, void (*task)(void*, int32_t),
                                      void* closure) {
    *static_cast<int32_t*>(user) = std::max(*static_cast<int32_t*>(user), count);
    while (count-- > 0) task(closure, count);
  };
  ASSERT_EQ(library_of("attention").call(arguments), HALYARD_OK);
  EXPECT_EQ(most, 16);
  EXPECT_EQ(fault_in(problem, arguments), "");
}

TEST(Paths, TheWorkspaceForOneShapeServesSmallerOnesOnOtherPaths) {
  const Library& library = library_of("attention");
  Arguments largest = library.prepare(attention_of(17, 4096, 1));
  largest.context.threads = 1;
  const size_t bytes = library.workspace(largest);
  const Pages workspace(bytes);
  for (const int64_t queries : {1, 16, 17}) {
    Arguments arguments = library.prepare(attention_of(queries, 4096, 1));
    arguments.context = {sizeof(halyard_context), 1,     nullptr, nullptr,
                         workspace.end() - bytes, bytes, nullptr, nullptr};
    EXPECT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
  }
}

TEST(Conv2d, RefusesAPaddedImageThatNoStrideCanSpan) {
  Params params = {{"stride[0]", 16400}, {"stride[1]", 16400}};
  for (const char* side : {"padding[0]", "padding[1]", "padding[2]", "padding[3]"})
    params[side] = 16400;
  const Library& library = library_of("conv2d");
  EXPECT_EQ(library.call(library.prepare(
                problem_of("conv2d", {{"x", {2, 2, 4, 4}}, {"weight", {3, 2, 1, 1}}}, params))),
            HALYARD_UNSUPPORTED);
  EXPECT_THAT(library.last_error(), HasSubstr("would pass 2^31 elements"));
}

TEST(Copy, GoesBetweenAnyStridesAndAnyTwoTypes) {
  // The baseline converts f16 in software.
  for (const Config& config : {best_config(f32), best_config(f16), best_config(bf16),
                               Config{f16, "baseline_f16", "--isa baseline"},
                               Config{bf16, "baseline_bf16", "--isa baseline"}}) {
    const DType from = config.dtype;
    const Library& library = Library::of("copy", config);
    const Problem problem = problem_of("copy", {{"x", {5, 37}}}, {}, from);
    for (const DType to : {f32, f16, bf16}) {
      Values expected = problem.inputs.at("x");
      for (double& value : expected.data) value = rounded(to, value);
      for (const auto& [read, written] :
           {std::pair<Shape, Shape>{{37, 1}, {37, 1}}, {{1, 5}, {40, 1}}, {{37, 1}, {2, 11}}}) {
        Arguments arguments;
        arguments.tensors["x"] = std::make_shared<Stored>(problem.inputs.at("x"), read,
                                                          std::make_shared<Pages>(4096), 0);
        arguments.tensors["y"] = std::make_shared<Stored>(Values({5, 37}, to), written,
                                                          std::make_shared<Pages>(4096), 0);
        ASSERT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
        EXPECT_EQ(arguments.tensors["y"]->values().data, expected.data);
      }
    }
  }
}

class Packing : public testing::Test {
 protected:
  static Problem linear(int64_t rows, int64_t n = 50, DType dtype = f32) {
    return problem_of("linear", {{"weight", {n, 40}}, {"x", {rows, 40}}}, {}, dtype);
  }

  void SetUp() override {
    arguments.packed = memory.begin();
    ASSERT_EQ(library.pack(arguments, memory.begin(), bytes), HALYARD_OK);
  }

  // Nothing may be written.
  static std::string refusal(const Library& of, const Problem& problem, const void* packed) {
    Arguments other = of.prepare(problem);
    other.packed = packed;
    const auto before = other.tensors["y"]->bits();
    EXPECT_EQ(of.call(other), HALYARD_INVALID);
    EXPECT_EQ(other.tensors["y"]->bits(), before);
    return of.last_error();
  }

  const Library& library = library_of("linear");
  Arguments arguments = library.prepare(linear(1));
  const size_t bytes = library.packed_size(arguments);
  const Pages memory{bytes + 128};
};

TEST_F(Packing, ServesAnyNumberOfRows) {
  for (const int64_t rows : {1, 7, 300}) {
    Arguments other = library.prepare(linear(rows));
    other.packed = memory.begin();
    other["weight"].data = nullptr;
    ASSERT_EQ(library.call(other), HALYARD_OK) << library.last_error();
    EXPECT_EQ(fault_in(linear(rows), other), "");
  }
}

TEST_F(Packing, IsRefusedForAnotherShapeTypeOperatorOrInstructionSet) {
  const std::string other = "packed was packed for another";
  EXPECT_THAT(refusal(library, linear(1, 49), memory.begin()), HasSubstr(other));
  EXPECT_THAT(refusal(library_of("linear", bf16), linear(1, 50, bf16), memory.begin()),
              HasSubstr(other));
  const Problem convolution =
      problem_of("conv2d", {{"x", {1, 40, 2, 2}}, {"weight", {50, 40, 1, 1}}});
  EXPECT_THAT(refusal(library_of("conv2d"), convolution, memory.begin()), HasSubstr(other));
  for (const Config& config : matrix_configs()) {
    const Library& vectors = library_of("linear", bf16);
    ASSERT_EQ(vectors.pack(vectors.prepare(linear(1, 50, bf16)), memory.begin(), bytes),
              HALYARD_OK);
    EXPECT_THAT(refusal(Library::of("linear", config), linear(1, 50, bf16), memory.begin()),
                HasSubstr(other));
  }
}

TEST_F(Packing, MayMoveOnlyByWholeCacheLines) {
  std::memmove(memory.begin() + 64, memory.begin(), bytes);
  arguments.packed = memory.begin() + 64;
  EXPECT_EQ(library.call(arguments), HALYARD_OK);
  std::memmove(memory.begin() + 68, memory.begin() + 64, bytes);
  EXPECT_THAT(refusal(library, linear(1), memory.begin() + 68), HasSubstr("no multiple of 64"));
  EXPECT_THAT(refusal(library, linear(1), arguments["weight"].data),
              HasSubstr("not written by a pack function"));
}

TEST_F(Packing, RefusesMemoryThatCannotHoldIt) {
  EXPECT_EQ(library.pack(arguments, memory.begin(), bytes - 1), HALYARD_INVALID);
  EXPECT_THAT(library.last_error(), HasSubstr("weight packs into " + std::to_string(bytes)));
  EXPECT_EQ(library.pack(arguments, nullptr, bytes), HALYARD_INVALID);
  EXPECT_EQ(library.pack(arguments, arguments["weight"].data, bytes), HALYARD_INVALID);
  EXPECT_THAT(library.last_error(), HasSubstr("overlaps weight"));
  arguments["weight"].data = nullptr;
  EXPECT_EQ(library.pack(arguments, memory.begin(), bytes), HALYARD_INVALID);
  EXPECT_THAT(library.last_error(), HasSubstr("weight has null data"));
}

TEST(Refusals, NameTheirCause) {
  const std::map<std::string, Shape> image = {{"x", {1, 4, 5, 5}}, {"weight", {6, 4, 3, 3}}};
  const std::map<std::string, Shape> heads = {
      {"q", {1, 2, 3, 4}}, {"k", {1, 2, 3, 4}}, {"v", {1, 2, 3, 4}}};
  Problem mixed = problem_of("linear", {{"x", {1, 2}}, {"weight", {2, 2}}}, {}, bf16);
  mixed.inputs["weight"].dtype = f16;
  const std::vector<std::pair<Problem, std::string>> cases = {
      {problem_of("conv2d", image, {{"stride[1]", 0}}),
       "stride must be positive (stride[0]=1, stride[1]=0)"},
      {problem_of("conv2d", image, {{"padding[2]", -1}}), "padding must not be negative"},
      {problem_of("conv2d", image, {{"dilation[0]", 3}}), "the kernel is larger than x"},
      {problem_of("conv2d", image, {{"groups", 2}}),
       "weight has shape [6, 4, 3, 3], expected [O, C/groups=2, KH, KW]"},
      {problem_of("conv2d", image, {{"layout", 1}}), "expected [O, KH, KW, C/groups=5]"},
      {problem_of("conv2d", image, {{"layout", 2}}), "layout is 2, expected 0 to 1"},
      {problem_of("conv2d", image, {{"padding[0]", 2e9}, {"padding[2]", 2e9}}),
       "padded_H would be 4000000005"},
      {problem_of("maxpool2d", {{"x", {1, 4, 5, 5}}}), "kernel[0] must be set"},
      {problem_of("attention", heads, {{"window", 2}}), "window needs causal"},
      {problem_of("attention", {{"q", {1, 2, 3, 4}}, {"k", {1, 2, 0, 4}}, {"v", {1, 2, 0, 4}}}),
       "the heads of k must divide"},
      {problem_of("attention_stacked", {{"qkv", {1, 2, 25}}}, {{"head_dim", 4}, {"num_heads", 2}}),
       "qkv has shape [1, 2, 25]"},
      {problem_of("attention_stacked", {{"qkv", {1, 2, 24}}}, {{"head_dim", 7}, {"num_heads", 2}}),
       "leave room for v"},
      {problem_of("add", {{"a", {2, 3}}, {"b", {4, 1}}}),
       "b has shape [4, 1], which does not broadcast to [2, N=3]"},
      {problem_of("matmul", {{"a", {2, 3}}, {"b", {1, 4}}}), "b has shape [1, 4]"},
      {problem_of("concat", {{"a", {2, 3}}, {"b", {2, 4}}}), "b has shape [2, 4]"},
      {problem_of("concat", {{"a", {2, 3}}, {"b", {2, 3, 1}}}, {{"dim", 1}}),
       "b has shape [2, 3, 1], expected 2 axes"},
      {problem_of("maxpool2d", {{"x", {1, 1, 0, 2}}}, {{"kernel[0]", 1}, {"kernel[1]", 1}}),
       "must have a height"},
      {problem_of("mean", {{"x", {2, 3}}}, {{"dim", 2}}), "dim=2 is not one of its axes"},
      {problem_of("argmax", {{"x", {2, 0}}}), "no maximum"},
      {problem_of("topk", {{"x", {2, 3}}}, {{"k", 4}}), "k must be from 0 to the length"},
      {problem_of("sample", {{"logits", {3}}, {"uniform", {}}}, {{"top_p", 1.5}}),
       "top_p and min_p must be from 0 to 1"},
      {mixed, "weight has type f16, expected bf16"}};
  for (const auto& entry : cases) {
    const Problem& problem = entry.first;
    const Library& library = library_of(problem.op, problem.inputs.rbegin()->second.dtype);
    EXPECT_THAT([&] { library.prepare(problem); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(entry.second)));
  }
}

class OnGpu : public testing::TestWithParam<Backend> {};

TEST_P(OnGpu, AnIndexOutOfRangeMakesItsOwnRowsNan) {
  SKIP_WITHOUT(GetParam());
  std::vector<std::pair<Problem, std::string>> cases = {
      {problem_of("embedding", {{"weight", {3, 8}}}), "ids"}};
  for (const int64_t queries : {1, 17}) {
    cases.emplace_back(
        problem_of("attention",
                   {{"q", {3, queries, 1, 4}}, {"k", {3, 2, 1, 4}}, {"v", {3, 2, 1, 4}}}),
        "kv_len");
  }
  for (auto& [problem, name] : cases) {
    problem.inputs[name] = Values({3}, i64, {2, 2, 2});
    Values expected = reference(problem).at("y");
    const int64_t each = expected.size() / 3;
    std::fill_n(expected.data.begin() + each, 2 * each, NAN);
    problem.inputs[name].data = {2, -1, 3};
    const Library& library = Library::of(problem.op, gpu_config(GetParam(), f32));
    const Arguments arguments = library.prepare(problem);
    ASSERT_EQ(library.run(arguments), HALYARD_OK) << library.last_error();
    EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), expected), "") << problem.label();
  }
}

TEST_P(OnGpu, AnExpertOrAPageOutOfRangeMakesItsOwnRowsNan) {
  SKIP_WITHOUT(GetParam());
  // The index, and how many rows of y depend on its first element.
  for (const auto& [op, name, rows] :
       {std::tuple("linear_experts", "ids", 1), {"attention_paged", "pages", 19 * 2}}) {
    Problem problem = problems_for(op, f32)[0];
    Values expected = reference(problem).at("y");
    std::fill_n(expected.data.begin(), rows * expected.shape.back(), NAN);
    problem.inputs[name][0] = 1e9;
    const Library& library = Library::of(op, gpu_config(GetParam(), f32));
    const Arguments arguments = library.prepare(problem);
    ASSERT_EQ(library.run(arguments), HALYARD_OK) << library.last_error();
    EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), expected), "") << op;
  }
}

INSTANTIATE_TEST_SUITE_P(All, OnGpu, testing::ValuesIn(kGpus),
                         [](const auto& test) { return runtime::info(test.param).name; });

}  // namespace
}  // namespace halyard::test::contracts_test
