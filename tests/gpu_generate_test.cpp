// `halyard generate` and `halyard run` for GPUs, and the code that they make.
#include <gmock/gmock.h>

#include <regex>

#include "base/text.h"
#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/schedule/log.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"

namespace halyard::test::gpu_generate_test {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kCompile = "cc -std=c99 -Wall -Wextra -Wpedantic -Werror -I. -L. ";

class GpuLibrary : public Commands {
 protected:
  void expect_refusal(const std::string& arguments, const std::string& message) const {
    const Outcome outcome = scratch.run("\"$halyard\" " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
};

TEST_F(GpuLibrary, RunsOnTheCpuWhereThereIsNoDriver) {
  succeed("\"$halyard\" generate rmsnorm rope_table --target cpu,CUDA,opencl --isa baseline -o .");
  EXPECT_EQ(succeed("nm -g --defined-only libops.a | grep ' [A-Za-z] ' | grep -v ' ops_' || true"),
            "");
  EXPECT_EQ(
      succeed("nm -u libops.a | grep -E '_Z|__cxa|__gxx|halide|halyard| cu[A-Z]| cl[A-Z]' || true"),
      "");
  scratch.write("main.c", R"(
#include <stdio.h>
#include "ops.h"
void* __real_dlopen(const char*, int);
void* __wrap_dlopen(const char* name, int flags) { return name ? NULL : __real_dlopen(name, flags); }
int main(void) {
  float a[2] = {3, 4}, b[2] = {1, 1};
  int64_t n = 2;
  DLTensor x = {a, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &n, NULL, 0}, w = x;
  w.data = b;
  if (ops_warm_up(NULL, kDLCPU) || ops_rmsnorm(NULL, &x, &w, &x, NULL)) return 1;
  printf("%.3f\n", a[0]);
  for (int type = kDLCUDA; type <= kDLOpenCL; type += 2) {
    x.device.device_type = w.device.device_type = (DLDeviceType)type;
    if (ops_warm_up(NULL, type) != HALYARD_UNSUPPORTED) return 2;
    if (ops_rmsnorm(NULL, &x, &w, &x, NULL) != HALYARD_UNSUPPORTED) return 3;
    puts(ops_last_error());
  }
  return ops_warm_up(NULL, kDLROCM) != HALYARD_UNSUPPORTED;
})");
  EXPECT_EQ(succeed(kCompile + "main.c -Wl,--wrap=dlopen -lops -lm -ldl -pthread && ./a.out"),
            "0.849\nrmsnorm: there is no CUDA driver (libcuda.so.1)\n"
            "rmsnorm: there is no OpenCL driver (libOpenCL.so.1)\n");
}

TEST_F(GpuLibrary, KeepsAHostOperatorOnTheHost) {
  EXPECT_THAT(
      succeed("\"$halyard\" generate gate_add rope_table --target opencl --isa baseline -o ."),
      HasSubstr("rope_table runs only on the host"));
  EXPECT_THAT(scratch.read("ops.h"),
              testing::ContainsRegex("Runs on: OpenCL\\..*Runs on: the CPU\\."));
  succeed(
      "\"$halyard\" run rope_table --target cuda --set rotary_dim=4 --set max_position=2 -o out");
}

TEST_F(GpuLibrary, TakesAScheduleFileForEachKindOfTarget) {
  succeed(
      "for t in cpu cuda; do \"$halyard\" show rmsnorm --target $t --print schedule >$t.txt; done");
  succeed(
      "\"$halyard\" generate rmsnorm --target cpu,opencl --isa baseline --schedule cpu.txt "
      "--schedule cuda.txt --knob threads=64 --knob vectors=1 -o .");
  expect_refusal("generate rmsnorm --schedule cuda.txt -o no", "the schedule is for GPUs");
  expect_refusal("generate rmsnorm --target cuda --schedule cpu.txt -o no",
                 "the schedule is for the CPU");
  expect_refusal("generate rmsnorm --target cuda --isa avx2 -o no", "--isa is for the CPU");
  expect_refusal("show rmsnorm --target cuda,opencl", "takes one target");
  EXPECT_FALSE(scratch.has("no"));
}

TEST_F(GpuLibrary, TheCudaExampleRuns) {
  if (!has_program("ptxas")) GTEST_SKIP() << "there is no CUDA toolkit";
  succeed("\"$halyard\" generate rmsnorm --target cuda --name llm -o .");
  succeed(kCompile +
          "-c -isystem \"$(dirname \"$(command -v ptxas)\")/../include\" "
          "\"$source/examples/cuda_graph.c\"");
  SKIP_WITHOUT(Backend::cuda);
  EXPECT_EQ(succeed("cc cuda_graph.o -L. -lllm -l:libcuda.so.1 -lm -ldl -pthread && ./a.out"),
            "0.101 -0.101 2.821 -2.821\n");
}

TEST_F(GpuLibrary, TheOpenclExampleRuns) {
  SKIP_WITHOUT(Backend::opencl);
  succeed("\"$halyard\" generate rmsnorm --target opencl --name llm -o .");
  EXPECT_EQ(
      succeed(kCompile +
              "\"$source/examples/opencl_queue.c\" -lllm -lOpenCL -lm -ldl -pthread && ./a.out"),
      "0.200 -0.200 2.800 -2.800\n");
}

// The program's own functions stand in for a device that has no f64, and that refuses launches.
TEST_F(GpuLibrary, ALesserOpenclDeviceGivesAStatus) {
  SKIP_WITHOUT(Backend::opencl);
  succeed("\"$halyard\" generate gate_add rope_2d --target opencl -o .");
  scratch.write("main.c", R"(
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>
#include "ops.h"
cl_int clGetDeviceInfo(cl_device_id d, cl_device_info name, size_t size, void* value, size_t* n) {
  return memset(value, 0, size), CL_SUCCESS;
}
cl_int clEnqueueNDRangeKernel(cl_command_queue q, cl_kernel k, cl_uint n, const size_t* a, const size_t* b,
                              const size_t* c, cl_uint m, const cl_event* d, cl_event* e) {
  return CL_OUT_OF_RESOURCES;
}
int main(void) {
  cl_platform_id platform;
  cl_device_id device;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context owner = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.opencl_queue = clCreateCommandQueue(owner, device, 0, NULL);
  int64_t shape[] = {1, 1, 1, 4}, pairs[] = {1, 1, 2};
  DLTensor x = {clCreateBuffer(owner, 0, 64, NULL, NULL), {kDLOpenCL, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
  DLTensor y = x, positions = {x.data, x.device, 3, {kDLInt, 32, 1}, pairs, NULL, 16};
  y.byte_offset = 32;
  if (ops_warm_up(&context, kDLOpenCL) != HALYARD_OK) return 1;
  if (ops_rope_2d(&context, &x, &positions, &y, NULL) == HALYARD_UNSUPPORTED) puts(ops_last_error());
  if (ops_gate_add(&context, &x, &x, &x, &y, NULL) == HALYARD_DEVICE_FAILED) puts(ops_last_error());
  return 0;
})");
  EXPECT_EQ(
      succeed(kCompile +
              "-Wno-unused-parameter main.c -rdynamic -lops -lOpenCL -lm -ldl -pthread && ./a.out"),
      "rope_2d: this kernel computes in f64, which the device lacks\n"
      "gate_add: clEnqueueNDRangeKernel failed with error -5\n");
}

TEST_F(GpuLibrary, TheKitIsSmallAndRunsWithoutHalide) {
  if (getenv("HALYARD_TEST_ALL") == nullptr) GTEST_SKIP() << "left to ./run test --all";
  succeed("\"$source/tools/make_kit.sh\" \"$halyard\" " + shell_word(LIBRARY_TESTS) +
          " kit.tar.gz relu --workload '{x_shape: [2, 64], dtypes: [f32]}' --trials 1 && tar xf "
          "kit.tar.gz");
  EXPECT_LT(file_size(scratch.path / "kit.tar.gz"), 50'000'000);
  EXPECT_EQ(succeed("readelf -d halyard-kit/lib*.so halyard-kit/library_tests "
                    "halyard-kit/halyard_tune halyard-kit/check_model | grep -iE "
                    "'halide|fmt|gtest' || true"),
            "");
  SKIP_WITHOUT(Backend::cuda);
  succeed("halyard-kit/run --only tests --tests 'Cuda.*:*Matches*rope_cuda_bf16'");
  EXPECT_THAT(scratch.read("results.json"), HasSubstr("\"passed\": true"));
  if (!is_empty(scratch.path / "halyard-kit/cudnn")) {
    // Whether they pass is for a GPU to say.
    EXPECT_THAT(scratch.run("halyard-kit/run --only cudnn").output,
                HasSubstr("cuDNN, attention.SBN3H-float16: "));
  }
  EXPECT_THAT(succeed("halyard-kit/halyard_tune halyard-kit/candidates"), HasSubstr("(1 trials)"));
}

// Each kernel of an operator, and its PTX.
class Ptx : public testing::TestWithParam<std::string> {
 protected:
  // Out of the object in the cache, which the operators' tests need as well.
  static std::string ptx_of(const internal::Log& log) {
    const std::string object = internal::read_file(internal::KernelObject(log).compile());
    return object.c_str() + object.find(".version ");
  }

  static std::map<std::string, std::string> kernels() {
    std::map<std::string, std::string> all;
    const internal::CatalogEntry entry = internal::find_operator(GetParam());
    const internal::Interface op = entry.interface();
    for (const DType dtype : op.allowed_types(0, f32)) {
      for (const internal::Variant& variant : variants_of(op, {dtype, settings_for(GetParam())})) {
        if (!variant.strided && !variant.is_packed() &&
            (is_among(kFusedOperators, GetParam()) || dtype == bf16))
          all[to_text(op, variant)] =
              ptx_of(*entry.scheduled(variant, internal::host_target(Backend::cuda)));
      }
    }
    return all;
  }

  static std::vector<std::string> matches(const std::string& text, const std::string& pattern) {
    const std::regex regex(pattern);
    return {std::sregex_token_iterator(text.begin(), text.end(), regex), {}};
  }
};

TEST_P(Ptx, AssemblesWithNoSpills) {
  if (!has_program("ptxas")) GTEST_SKIP() << "there is no ptxas";
  const Scratch scratch;
  const Names gpus = {"sm_80", "sm_90"};
  for (size_t turn = 0; const auto& [kernel, ptx] : kernels()) {
    scratch.write("kernel.ptx", ptx);
    for (const std::string& gpu :
         getenv("HALYARD_TEST_ALL") != nullptr ? gpus : Names{gpus[turn++ % 2]}) {
      const Outcome outcome = scratch.run("ptxas -v kernel.ptx -arch " + gpu);
      EXPECT_EQ(outcome.status, 0) << outcome.output;
      EXPECT_THAT(matches(outcome.output, "[0-9]+ bytes spill"),
                  testing::AllOf(Not(testing::IsEmpty()), testing::Each("0 bytes spill")))
          << kernel << " on " << gpu << "\n"
          << outcome.output;
    }
  }
}

class RowPtx : public Ptx {};

TEST_P(RowPtx, MovesEachElementOnceAndSixteenBytesAtATime) {
  // Loads and stores of one thread on the fastest path: as many vectors of each tensor as its
  // schedule gives it, and no second load for a second pass.
  static const std::map<std::string, std::pair<int, int>> kAccesses = {
      {"rmsnorm", {8, 4}},        {"add_rmsnorm", {12, 8}},
      {"layernorm", {12, 4}},     {"layernorm_modulate", {12, 4}},
      {"modulate_fused", {6, 2}}, {"gate_add", {6, 2}},
      {"cache_write", {2, 2}},    {"rope_2d", {4, 4}}};
  const std::string wide = R"(\.(v2\.[bu]64|v4\.[bu]32|b128))";
  for (const auto& [kernel, ptx] : kernels()) {
    SCOPED_TRACE(kernel);
    EXPECT_EQ(
        matches(
            ptx,
            R"(call\.uni.*halyard|(add|sub|mul|div|sqrt|cvt)[a-z.]*\.ftz|div\.(approx|full)\.f32)"),
        std::vector<std::string>{});
    const size_t begin = ptx.find(".entry");
    const std::string fastest = ptx.substr(begin, ptx.find(".entry", begin + 1) - begin);
    const auto count = [&](const std::string& pattern) {
      return std::ssize(matches(fastest, pattern));
    };
    const auto loads = count(R"(ld\.global(\.nc)?)" + wide), stores = count(R"(st\.global)" + wide);
    EXPECT_EQ(count(R"(st\.global)"), stores);
    EXPECT_GT(stores, 0);
    EXPECT_GE(loads, stores);
    if (GetParam() == "rmsnorm_bwd") {
      EXPECT_EQ(loads, 12);
    }
    if (kAccesses.contains(GetParam())) {
      EXPECT_EQ(std::pair(int(loads), int(stores)), kAccesses.at(GetParam()));
    }
    const size_t launches = matches(ptx, R"(\.entry \w+_general)").size();
    EXPECT_EQ(launches, GetParam() == "rmsnorm_bwd" ? 2 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(All, RowPtx,
                         testing::ValuesIn(kFusedOperators +
                                           Names{"relu", "silu", "gelu", "silu_mul", "add", "mul",
                                                 "softmax", "log_softmax", "embedding"}),
                         [](const auto& test) { return test.param; });
INSTANTIATE_TEST_SUITE_P(All, Ptx, testing::ValuesIn(kGpuOperators),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace halyard::test::gpu_generate_test
