// What a generated function accepts, and how it refuses the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <set>

#include "runtime/overlap.h"
#include "tests/support/library.h"

namespace halyard::test::arguments_test {
namespace {

using testing::HasSubstr;

const Library& library_of(const std::string& op) { return Library::of(op, best_config(f32)); }

void replace(Arguments& a, const std::string& name, const Values& values) {
  a.tensors[name] = std::make_shared<Stored>(values);
}

// Spoils a call that has just succeeded, so that what the library remembers is tested too.
void expect_refusal(const std::string& op, const std::function<void(Arguments&)>& spoil,
                    const std::string& message, halyard_status status = HALYARD_INVALID) {
  SCOPED_TRACE(message);
  const Library& library = library_of(op);
  const Problem problem = problems_for(op, f32)[0];
  ASSERT_EQ(library.call(library.prepare(problem, Layout::against_start)), HALYARD_OK);
  Arguments arguments = library.prepare(problem, Layout::against_start);
  const Arguments original = arguments;
  spoil(arguments);
  const auto contents = [&] {
    std::string bytes;
    for (const auto& [name, stored] : original.tensors) bytes += stored->memory();
    return bytes;
  };
  const std::string before = contents();
  EXPECT_EQ(library.call(arguments), status);
  EXPECT_THAT(library.last_error(), testing::StartsWith(op + ": "));
  EXPECT_THAT(library.last_error(), HasSubstr(message));
  EXPECT_TRUE(contents() == before);
}

TEST(Arguments, WrongShapesAreRefused) {
  const auto shaped = [](const char* name, const Shape& shape) {
    return [=](Arguments& a) { replace(a, name, Values(shape, f32)); };
  };
  expect_refusal("rmsnorm", shaped("weight", {7}), "weight has shape [7], expected [N=211]");
  expect_refusal("rmsnorm", shaped("weight", {1}), "weight has shape [1], expected [N=211]");
  expect_refusal("rmsnorm", shaped("weight", {1, 211}), "weight has shape [1, 211]");
  expect_refusal("rmsnorm", shaped("y", {4, 211}), "y has shape [4, 211], expected [5, N=211]");
  expect_refusal("rmsnorm", shaped("x", {}), "x has shape [], expected [..., N]");
  expect_refusal("modulate_fused", shaped("scale", {2, 211}),
                 "scale has shape [2, 211], which does not broadcast to [5, D=211]");
  expect_refusal("gate_add", shaped("branch", {211}), "branch has shape [211]");
  expect_refusal("rope", shaped("sin", {11, 70}),
                 "sin has shape [11, 70], expected [P=11, R/2=71]");
  expect_refusal("rope", shaped("y", {5, 3, 150}), "y has shape [5, 3, 150]");
  expect_refusal("rope", shaped("x", {2, 5, 3, 140}),
                 "more elements than a head has (D=140, R=142)");
  expect_refusal("rope_qk", shaped("k", {5, 1, 150}), "k has shape [5, 1, 150]");
  expect_refusal("rope_2d", shaped("x", {2, 5, 3, 74}), "multiple of 4 (D=74)");
  expect_refusal(
      "rope", [&](Arguments& a) { shaped("x", {12, 3, 150})(a), a.tensors.erase("positions"); },
      "a row for each token (S=12, P=11)");
}

TEST(Arguments, MalformedTensorsAreRefused) {
  expect_refusal("rmsnorm", [](Arguments& a) { a.tensors.erase("weight"); }, "weight is missing");
  expect_refusal("rmsnorm", [](Arguments& a) { a.tensors.erase("y"); }, "y is missing");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].data = nullptr; }, "x has null data");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].shape = nullptr; }, "x has a null shape");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].ndim = 9; }, "x has 9 axes");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].ndim = -1; }, "x has -1 axes");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].shape[0] = -5; }, "x has shape [-5, 211]");
  expect_refusal(
      "rmsnorm", [](Arguments& a) { a["x"].shape[0] = INT64_MAX; }, "sizes must be from 0");
  expect_refusal("rmsnorm", [](Arguments& a) { a["y"].byte_offset = 2; }, "y is not aligned");
  expect_refusal(
      "rmsnorm", [](Arguments& a) { a["weight"].dtype.bits = 16; },
      "weight has type f16, expected f32");
  expect_refusal(
      "rmsnorm", [](Arguments& a) { a["x"].dtype.bits = 64; },
      "x has type f64, expected f32 or f16 or bf16");
  expect_refusal("rmsnorm", [](Arguments& a) { a["x"].dtype.lanes = 4; }, "x has type f32x4");
  expect_refusal(
      "rope", [](Arguments& a) { a["positions"].dtype.code = kDLUInt; },
      "positions has type u64, expected i32 or i64");
}

TEST(Arguments, WhatCannotBeDoneIsRefused) {
  const auto unsupported = [](const char* op, const std::function<void(Arguments&)>& spoil,
                              const char* message) {
    expect_refusal(op, spoil, message, HALYARD_UNSUPPORTED);
  };
  const auto on = [](DLDeviceType type) {
    return [=](Arguments& a) {
      for (const auto& entry : a.tensors) entry.second->tensor.device.device_type = type;
    };
  };
  if (!has_one_library()) {
    unsupported("rmsnorm", on(kDLCUDA), "was not generated for CUDA, where the tensors are");
    unsupported(
        "rmsnorm",
        [](Arguments& a) { a["x"].dtype = a["weight"].dtype = a["y"].dtype = info(bf16).dtype; },
        "not generated for x of type bf16");
  }
  unsupported("rmsnorm", on(kDLMetal), "x is on DLPack device type 8");
  unsupported(
      "rmsnorm", [](Arguments& a) { a["x"].strides[0] = (int64_t{1} << 32) + 211; },
      "x has a stride of 4294967507");
  unsupported("rmsnorm", [](Arguments& a) { a["x"].strides[0] = INT64_MIN; }, "x has a stride of");
  unsupported(
      "layernorm", [](Arguments& a) { a["x"].strides[1] = 2; }, "x has an innermost stride of 2");
  unsupported(
      "rmsnorm_bwd",
      [](Arguments& a) {
        for (const char* name : {"x", "dy", "dx"})
          a.tensors[name] =
              std::make_shared<Stored>(Values({2, 2, 2, 2, 211}, f32), Layout::padded);
      },
      "leading axes must merge into at most 3");
}

TEST(Arguments, WrongParametersAreRefused) {
  const auto set = [](const char* name, double value) {
    return [=](Arguments& a) { a.params[name] = value; };
  };
  expect_refusal("rmsnorm", set("eps", NAN), "eps is nan");
  expect_refusal("rmsnorm", set("eps", -1), "eps must not be negative (eps=-1)");
  expect_refusal("rmsnorm", set("dim", 2), "dim=2 is not one of its axes");
  expect_refusal("rmsnorm", set("dim", -3), "dim=-3 is not one of its axes");
  expect_refusal("rmsnorm", set("dim", 0x1p32), "dim is 4294967296");
  expect_refusal("rope", set("interleaved", 2), "interleaved is 2, expected 0 to 1");
  expect_refusal("rope", set("head_dim", 7), "head_dim=7 does not divide its last axis");
  expect_refusal("rope", set("head_dim", -2), "head_dim=-2");
  expect_refusal("rope_2d", set("base", 0), "base must be positive");
  expect_refusal("rope_table", set("rotary_dim", NAN), "rotary_dim must be set");
  expect_refusal("rope_table", set("rotary_dim", 7), "positive and even");
  expect_refusal("rope_table", set("rope_type", 1), "needs a positive factor (factor=unset)");
  expect_refusal("rope_table", set("rope_type", 4), "rope_type is 4");
  expect_refusal("rmsnorm", [](Arguments& a) { a.context.size = 0; }, "context.size is 0");
  expect_refusal("rmsnorm", [](Arguments& a) { a.context.threads = -1; }, "context.threads is -1");
  expect_refusal(
      "rmsnorm_bwd", [](Arguments& a) { a.context.workspace = &a, a.context.workspace_size = 8; },
      "the workspace has 8 bytes");
}

TEST(Arguments, IndicesOutOfRangeAreRefused) {
  const auto last_is = [](const char* name, double value, DType dtype) {
    return [=](Arguments& a) {
      Values indices = a.tensors.at(name)->values();
      indices.dtype = dtype;
      indices.data.back() = value;
      replace(a, name, indices);
    };
  };
  expect_refusal("rope", last_is("positions", 11, DType::i32),
                 "positions holds 11, expected at least 0 and less than 11 (P=11)");
  expect_refusal("rope", last_is("positions", -1, DType::i64), "positions holds -1");
  expect_refusal("rope_qk", last_is("positions", 0x1p32, DType::i64), "positions holds 4294967296");
  expect_refusal("cache_write", last_is("slots", 9, DType::i64),
                 "slots holds 9, expected less than 9");
  expect_refusal("embedding_quantized", last_is("ids", 11, DType::i64), "ids holds 11");
  for (const char* op : {"linear_experts", "linear_experts_quantized"}) {
    expect_refusal(op, last_is("ids", 3, DType::i32),
                   "ids holds 3, expected at least 0 and less than 3");
    expect_refusal(op, last_is("ids", -1, DType::i64), "ids holds -1");
  }
  // A longer sequence reaches an entry of the table that is -1.
  expect_refusal("attention_paged", last_is("kv_len", 13, DType::i64), "pages holds -1");
  expect_refusal("attention_paged", last_is("kv_len", 45, DType::i64), "kv_len holds 45");
  expect_refusal("attention_paged", last_is("q_start", 30, DType::i32),
                 "q_start must rise from 0 to");
}

TEST(Arguments, OverlapsAreRefused) {
  const auto at = [](const char* name, const char* other, int bytes) {
    return [=](Arguments& a) { a[name].data = a[other].data, a[name].byte_offset = bytes; };
  };
  expect_refusal("rmsnorm", at("y", "x", 4), "y overlaps x without being the same view");
  expect_refusal("rmsnorm", at("weight", "y", 16), "y overlaps weight");
  expect_refusal(
      "rmsnorm", [](Arguments& a) { a["y"].strides[0] = 210; },
      "y has strides that make its own elements overlap");
  expect_refusal("rmsnorm", [](Arguments& a) { a["y"].strides[0] = 0; }, "own elements overlap");
  expect_refusal("add_rmsnorm", at("sum", "x", 0), "sum overlaps x");
  expect_refusal("add_rmsnorm", at("sum", "y", 0), "sum overlaps y");
  expect_refusal("rmsnorm_bwd", at("dx", "dy", 0), "dx overlaps dy");
  expect_refusal("rope_qk", at("k", "q", 0), "k overlaps q");
}

TEST(Arguments, OverlapIsExactForRandomViews) {
  std::mt19937 rng(1);
  std::array<char, 256> base{};
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(rng);
  };
  const auto random_view = [&](std::multiset<int64_t>& bytes) {
    runtime::View view{};
    view.element = pick(0, 1) == 0 ? f16 : f32;
    const int64_t size = runtime::bytes_of(view.element);
    std::vector<int64_t> starts = {size * pick(0, 40)};
    view.data = &base[starts[0]];
    for (const int rank = pick(0, 3); view.rank < rank; ++view.rank) {
      view.extent[view.rank] = pick(1, 4);
      view.stride[view.rank] = pick(-20, 20);
      for (size_t i = 0, n = starts.size(); i < n * (view.extent[view.rank] - 1); ++i)
        starts.push_back(starts[i] + (view.stride[view.rank] * size));
    }
    for (const int64_t start : starts) {
      for (int b = 0; b < size; ++b) bytes.insert(start + b);
    }
    return view;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    std::multiset<int64_t> in_a, in_b;
    const runtime::View a = random_view(in_a), b = random_view(in_b);
    ASSERT_EQ(overlaps(a, b),
              std::ranges::any_of(in_a, [&](int64_t byte) { return in_b.contains(byte); }))
        << trial;
    ASSERT_EQ(overlaps_itself(a), std::ranges::adjacent_find(in_a) != in_a.end()) << trial;
  }
}

TEST(Arguments, SlicesOfAFusedBufferAreUsedWhereTheyLie) {
  const Library& library = library_of("rope_qk");
  const Problem problem = problem_of_size("rope_qk", f32, 9, 512);
  constexpr int64_t kHead = 128, kToken = (4 + 2 + 2) * kHead;
  const auto qkv = std::make_shared<Pages>(9 * kToken * sizeof(float));
  const Shape strides = {kToken, kHead, 1};
  Arguments arguments = library.prepare(problem);
  arguments.tensors["q"] = std::make_shared<Stored>(problem.inputs.at("q"), strides, qkv, 0);
  arguments.tensors["k"] =
      std::make_shared<Stored>(problem.inputs.at("k"), strides, qkv, 4 * kHead);
  const Stored v(problem.inputs.at("k"), strides, qkv, 6 * kHead);
  ASSERT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
  for (const auto& [name, expected] : reference(problem))
    EXPECT_EQ(mismatch(arguments.tensors[name]->values(), expected), "");
  EXPECT_EQ(v.values().data, problem.inputs.at("k").data);
}

TEST(Arguments, OffsetsMayPassTwoToThe31) {
  if (sizeof(void*) < 8) GTEST_SKIP() << "addresses have 32 bits";
  for (const std::string& op : kOperators) {
    SCOPED_TRACE(op);
    const Library& library = library_of(op);
    const Problem problem = problem_of_size(op, f32, 4, 256);
    Arguments arguments = library.prepare(problem);
    for (auto& [name, stored] : arguments.tensors) {
      const Values values = stored->values();
      if (values.shape.size() < 2 || values.dtype != f32) continue;
      Shape strides(stored->tensor.ndim, 1);
      for (size_t i = strides.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * values.shape[i];
      strides[0] = std::min<int64_t>(
          INT32_MAX, (int64_t{3} << 30) / std::max<int64_t>(values.shape[0] - 1, 1));
      stored = std::make_shared<Stored>(
          values, strides, std::make_shared<Pages>(static_cast<size_t>(uint64_t{13} << 30)), 0);
    }
    ASSERT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
    for (const auto& [name, expected] : reference(problem))
      EXPECT_EQ(mismatch(arguments.tensors[name]->values(), expected), "");
  }
}

TEST(Arguments, AnEmptyTensorNeedsNoData) {
  const Library& library = library_of("rmsnorm_bwd");
  const Arguments arguments = library.prepare(problem_of_size("rmsnorm_bwd", f32, 0, 3));
  for (const char* name : {"x", "dy", "dx"}) arguments[name].data = nullptr;
  ASSERT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
  EXPECT_THAT(arguments.tensors.at("dweight")->values().data, testing::ElementsAre(0, 0, 0));
}

TEST(Arguments, ParamsMayBeNullOrFromAnOlderHeader) {
  const Library& library = library_of("rmsnorm");
  Problem problem = problems_for("rmsnorm", f32)[0];
  Arguments a = library.prepare(problem);
  const auto call = [&](const void* params) {
    return library.call_function("rmsnorm", {nullptr, &a["x"], &a["weight"], &a["y"], params});
  };
  const auto result = [&] {
    return mismatch(a.tensors["y"]->values(), reference(problem).at("y"));
  };
  ASSERT_EQ(call(nullptr), HALYARD_OK);
  EXPECT_EQ(result(), "");

  a.params = {{"eps", 0.25}, {"weight_offset", 9}};
  std::vector<int64_t> params = library.pack_params(a);
  params[0] = 16;  // only as far as eps
  problem.params = {{"eps", 0.25}};
  ASSERT_EQ(call(params.data()), HALYARD_OK);
  EXPECT_EQ(result(), "");

  for (const int64_t size : {0, 12, 4096}) {
    params[0] = size;
    EXPECT_EQ(call(params.data()), HALYARD_INVALID);
    EXPECT_THAT(library.last_error(), HasSubstr("params.size is " + std::to_string(size)));
  }
}

TEST(Arguments, TheGenericEntryPointDoesTheSame) {
  const Library& library = library_of("rope");
  const Problem problem = problems_for("rope", f32)[0];
  const Arguments arguments = library.prepare(problem);
  const auto tensors = library.pack_tensors(arguments, true);
  const auto params = library.pack_params(arguments);
  const auto* const list = static_cast<const void*>(tensors.data());
  const auto* const op = std::bit_cast<const void*>(library.index);
  ASSERT_EQ(library.call_function("call", {op, nullptr, list, params.data()}), HALYARD_OK);
  EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), reference(problem).at("y")), "");

  halyard_shape shape{};
  const std::array shapes = {&shape};
  ASSERT_EQ(library.call_function(
                "shapes", {op, list, static_cast<const void*>(shapes.data()), params.data()}),
            HALYARD_OK);
  EXPECT_EQ(Shape(shape.shape, shape.shape + shape.ndim), problem.inputs.at("x").shape);
  size_t bytes = 0;
  ASSERT_EQ(library.call_function("workspace", {op, nullptr, list, &bytes, params.data()}),
            HALYARD_OK);
  EXPECT_EQ(bytes, library.workspace(arguments));

  EXPECT_EQ(library.call_function(
                "call", {std::bit_cast<const void*>(size_t{999}), nullptr, list, nullptr}),
            HALYARD_INVALID);
  EXPECT_THAT(library.last_error(), HasSubstr("there is no operator 999"));
}

}  // namespace
}  // namespace halyard::test::arguments_test
