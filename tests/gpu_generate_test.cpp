// `halyard generate` and `halyard run` for GPUs.
#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"

namespace halyard::test::gpu_generate_test {
namespace {

using testing::HasSubstr;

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

TEST_F(GpuLibrary, AnOlderCardGetsAMessage) {
  SKIP_WITHOUT(Backend::cuda);
  succeed("\"$halyard\" generate relu --target cuda -o .");
  scratch.write("main.c", R"(
#include <stdio.h>
#include <string.h>
#include "ops.h"
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*);
int volta(int* value, int attribute, int device) { return *value = attribute == 75 ? 7 : 0, device; }
void* __real_dlsym(void*, const char*);
void* __wrap_dlsym(void* library, const char* name) {
  return strcmp(name, "cuDeviceGetAttribute") ? __real_dlsym(library, name) : __extension__(void*) volta;
}
int main(void) {
  void* context;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  return ops_warm_up(NULL, kDLCUDA) != HALYARD_UNSUPPORTED || puts(ops_last_error()) < 0;
})");
  EXPECT_THAT(succeed(kCompile +
                      "main.c -Wl,--wrap=dlsym -lops -l:libcuda.so.1 -lm -ldl -pthread && ./a.out"),
              HasSubstr("this GPU has compute capability 7.0, and kernels need 7.5 or more"));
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
TEST_F(GpuLibrary, ALesserOpenclDeviceRunsRope2dAndGivesAStatusForTheRest) {
  SKIP_WITHOUT(Backend::opencl);
  succeed("\"$halyard\" generate gate_add rope_2d rope_2d:f64 --target opencl -o .");
  scratch.write("main.c", R"(
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include "ops.h"
#define REAL(name) (__extension__(__typeof__(name)*) dlsym(RTLD_NEXT, #name))
int refuses;
cl_int clGetDeviceInfo(cl_device_id d, cl_device_info name, size_t size, void* value, size_t* n) {
  return memset(value, 0, size), CL_SUCCESS;
}
cl_program clCreateProgramWithSource(cl_context c, cl_uint n, const char** text, const size_t* sizes, cl_int* e) {
  if (strstr(*text, "double")) puts("a source has doubles");
  return REAL(clCreateProgramWithSource)(c, n, text, sizes, e);
}
cl_int clEnqueueNDRangeKernel(cl_command_queue q, cl_kernel k, cl_uint n, const size_t* a, const size_t* b,
                              const size_t* c, cl_uint m, const cl_event* d, cl_event* e) {
  return refuses ? CL_OUT_OF_RESOURCES : REAL(clEnqueueNDRangeKernel)(q, k, n, a, b, c, m, d, e);
}
int main(void) {
  cl_platform_id platform;
  cl_device_id device;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context owner = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.opencl_queue = clCreateCommandQueue(owner, device, 0, NULL);
  struct { int32_t positions[4]; float x[64]; } data = {{-37, 123456789}, {0}};
  for (int i = 0; i < 32; ++i) data.x[i] = i % 16 < 8;
  int64_t shape[] = {1, 1, 1, 32}, pairs[] = {1, 1, 2};
  cl_mem buffer = clCreateBuffer(owner, CL_MEM_COPY_HOST_PTR, sizeof data, &data, NULL);
  DLTensor x = {buffer, {kDLOpenCL, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 16};
  DLTensor positions = {buffer, x.device, 3, {kDLInt, 32, 1}, pairs, NULL, 0};
  if (ops_warm_up(&context, kDLOpenCL) || ops_rope_2d(&context, &x, &positions, &x, NULL)) puts(ops_last_error());
  clEnqueueReadBuffer(context.opencl_queue, buffer, CL_TRUE, 0, sizeof data, &data, 0, NULL, NULL);
  for (int i = 0; i < 32; ++i) {
    const double angle = data.positions[i / 16] * pow(100, i % 8 / -8.0);
    if (!(fabs(data.x[i] - (i % 16 < 8 ? cos(angle) : sin(angle))) < 1e-6)) printf("%d is wrong\n", i);
  }
  refuses = 1;
  DLTensor y = x;
  y.byte_offset += 128;
  if (ops_gate_add(&context, &x, &x, &x, &y, NULL) == HALYARD_DEVICE_FAILED) puts(ops_last_error());
  x.dtype.bits = 64;
  if (ops_rope_2d(&context, &x, &positions, &x, NULL) == HALYARD_UNSUPPORTED) puts(ops_last_error());
  return 0;
})");
  EXPECT_EQ(
      succeed(kCompile +
              "-Wno-unused-parameter main.c -rdynamic -lops -lOpenCL -lm -ldl -pthread && ./a.out"),
      "gate_add: clEnqueueNDRangeKernel failed with error -5\n"
      "rope_2d: this kernel computes in f64, which the device lacks\n");
}

TEST_F(GpuLibrary, TheKitIsSmallAndRunsWithoutHalide) {
  if (getenv("HALYARD_TEST_ALL") == nullptr) GTEST_SKIP() << "left to ./run test --all";
  succeed("\"$source/tools/make_kit.sh\" \"$halyard\" " + shell_word(LIBRARY_TESTS) +
          " kit.tar.gz relu --workload '{x_shape: [2, 64], dtypes: [f32]}' --trials 1 && tar xf "
          "kit.tar.gz");
  EXPECT_LT(file_size(scratch.path / "kit.tar.gz"), 40'000'000);
  EXPECT_EQ(
      succeed(
          "xz -dc halyard-kit/libt.so.xz >libt.so && readelf -d libt.so halyard-kit/library_tests "
          "halyard-kit/halyard_tune halyard-kit/check_model | grep -iE "
          "'halide|fmt|gtest' || true"),
      "");
  SKIP_WITHOUT(Backend::cuda);
  succeed("halyard-kit/run --only tests --tests 'Cuda.*:*Matches*rope_cuda_bf16'");
  EXPECT_THAT(scratch.read("results.json"), HasSubstr("\"rope_cuda_bf16\""));
  const std::string python = shell_word(TEST_PYTHON);
  succeed("PYTHONPATH=\"$source\" " + python +
          " -B -m tests.support.small_rows \"$halyard\" >halyard-kit/rows.json");
  EXPECT_THAT(succeed(python + " halyard-kit/run --only bench --rotate 1 --rounds 1"),
              testing::AllOf(HasSubstr("x cuBLAS: "), HasSubstr("x SDPA flash: "),
                             HasSubstr("0.85x copy: ")));
  if (!is_empty(scratch.path / "halyard-kit/cudnn")) {
    // Whether they pass is for a GPU to say.
    scratch.run("halyard-kit/run --only cudnn");
    EXPECT_THAT(scratch.read("results.json"), HasSubstr("\"attention.SBN3H-float16\""));
  }
  EXPECT_THAT(succeed("halyard-kit/halyard_tune halyard-kit/candidates"), HasSubstr("(1 trials)"));
}

}  // namespace
}  // namespace halyard::test::gpu_generate_test
