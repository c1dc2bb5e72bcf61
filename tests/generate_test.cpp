// `halyard generate`, and programs that link what it writes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "dsl/halyard.h"
#include "generators/internal/archive.h"
#include "generators/internal/c_api.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"

namespace halyard::test::generate_test {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kStrict = " -Wall -Wextra -Wpedantic -Werror ";

class Generate : public Commands {
 protected:
  std::string generate(const std::string& arguments) const {
    return succeed("\"$halyard\" generate " + arguments);
  }
};

TEST_F(Generate, TheDemosLibraryIsSmallAndPlainC) {
  generate("rmsnorm rope modulate_fused rope_table --dtype bf16 --name llm -o out");
  EXPECT_LT(file_size(scratch.path / "out/libllm.a"), 1'000'000);
  succeed("cc -std=c99 -O2" + kStrict +
          "-Iout \"$source/examples/llama_ops.c\" -Lout -lllm -lm -pthread -o demo && ./demo 16");
  EXPECT_EQ(
      succeed("nm -g --defined-only out/libllm.a | grep ' [A-Za-z] ' | grep -v ' llm_' || true"),
      "");
  EXPECT_EQ(succeed("nm -u out/libllm.a | grep -E '_Z|__cxa|__gxx|halide|halyard' || true"), "");
  EXPECT_THAT(scratch.read("out/llm.h"), Not(HasSubstr("alide")));
}

TEST_F(Generate, TheReadmesProgramRuns) {
  generate("rmsnorm --name llm -o out --isa baseline");
  succeed("sed -n '/^```c$/,/^```$/p' \"$source/README.md\" | grep -v '```' > app.c");
  EXPECT_EQ(succeed("cc -std=c99" + kStrict + "app.c -Iout -Lout -lllm -lm -pthread && ./a.out"),
            "0.849 1.131\n");
}

TEST_F(Generate, TwoLibrariesLinkBesideEachOtherHalideAndDlpack) {
  generate("rmsnorm --name one -o a --isa baseline");
  generate("rmsnorm gate_add --name two -o b --isa baseline");
  scratch.write("main.c", R"(
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "one.h"
#include "two.h"
#include <dlpack/dlpack.h>
int halide_do_par_for(void) { abort(); }
int halide_malloc(void) { abort(); }
int main(void) {
  float a[2] = {3, 4}, b[2] = {1, 1};
  int64_t n = 2;
  DLTensor x = {a, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &n, NULL, 0}, w = x;
  two_rmsnorm_params params = two_rmsnorm_defaults();
  halyard_context context = HALYARD_CONTEXT_INIT;
  w.data = b;
  params.eps = 3.5;
  if (two_rmsnorm(&context, &x, &w, &x, &params) || two_gate_add(NULL, &x, &w, &w, &x, NULL)) return 1;
  if (one_rmsnorm(NULL, &x, NULL, &x, NULL) != HALYARD_INVALID || strlen(two_last_error())) return 2;
  printf("%g %g %s\n", a[0], a[1], one_last_error());
  return one_rmsnorm(NULL, &x, &w, &x, NULL);
})");
  for (const std::string compiler : {"cc -std=c99", "c++ -std=c++11 -x c++"}) {
    EXPECT_EQ(
        succeed(compiler + kStrict + "main.c -Ia -Ib -La -Lb -lone -ltwo -lm -pthread && ./a.out"),
        "1.75 2 rmsnorm: weight is missing\n");
  }
  // As on a machine that has no dlpack.h.
  succeed(
      "sed -i 's/__has_include(<dlpack/__has_include(<absent/' a/one.h b/two.h && sed -i /dlpack/d "
      "main.c");
  succeed("cc -std=c99" + kStrict +
          "-fsyntax-only -H main.c -Ia -Ib 2>headers && ! grep dlpack headers");
}

TEST_F(Generate, GivenAWorkspaceAndAParallelForALibraryAllocatesNothing) {
  generate("rmsnorm_bwd -o . --isa baseline");
  scratch.write("main.c", R"(
#include <stdio.h>
#include "ops.h"
static int mallocs;
void* __wrap_malloc(size_t n) { return (void)n, ++mallocs, (void*)NULL; }
static void serial(void* user, int32_t count, void (*task)(void*, int32_t), void* closure) {
  for ((void)user; count > 0;) task(closure, --count);
}
static float a[64][4096], b[64][4096], c[4096], d[4096], workspace[1 << 20];
int main(void) {
  int64_t shape[2] = {64, 4096};
  DLTensor x = {a, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0}, dx = x, w = x, dw;
  halyard_context context = {sizeof context, 2, serial, NULL, workspace, sizeof workspace, NULL, NULL};
  dx.data = b, w.data = c, w.ndim = 1, w.shape = shape + 1, dw = w, dw.data = d;
  printf("%d ", ops_rmsnorm_bwd(&context, &x, &x, &w, &dx, &dw, NULL));
  printf("%d ", mallocs);
  context.workspace = NULL;
  printf("%d", ops_rmsnorm_bwd(&context, &x, &x, &w, &dx, &dw, NULL) == HALYARD_NO_MEMORY);
  return 0;
})");
  EXPECT_EQ(succeed("cc main.c -Wl,--wrap=malloc -L. -lops -lm -pthread && ./a.out"), "0 0 1");
}

TEST_F(Generate, IsReproducibleIncrementalAndSafeInParallel) {
  const std::string job = "\"$halyard\" generate --isa baseline --dtype f16 ";
  // One cache has its kernels from another command, and one is filled by two processes at once.
  succeed("HALYARD_CACHE=c1 " + job + "rope_2d gate_add -j1 -o other");
  EXPECT_THAT(succeed("HALYARD_CACHE=c1 " + job + "gate_add add_rmsnorm -o a"),
              HasSubstr("[1/1] add_rmsnorm baseline (f16)\n2 kernels, 1 of them"));
  succeed("export HALYARD_CACHE=c2; " + job + "gate_add add_rmsnorm -o b & " + job +
          "gate_add add_rmsnorm -o c && wait $!");
  succeed("diff -r a b && diff -r a c");

  const auto written = last_write_time(scratch.path / "a/libops.a");
  EXPECT_THAT(succeed("HALYARD_CACHE=c1 " + job + "gate_add add_rmsnorm -o a"),
              HasSubstr("2 kernels, 2 of them"));
  EXPECT_EQ(last_write_time(scratch.path / "a/libops.a"), written);
}

TEST_F(Generate, EmitsOnlyWhatIsAskedFor) {
  const auto kernels = [&](const std::string& flags) {
    generate("rope -o . --isa baseline " + flags);
    return succeed("nm libops.a | grep -c '_argv$'");
  };
  EXPECT_EQ(kernels("--dtype float16"), "4\n");
  EXPECT_EQ(kernels("--dtype f16:Table=f32"), "2\n");
  EXPECT_EQ(kernels("--dtype f16:Table=f32,F16:Table=float32 --variant interleaved=False"), "1\n");
  EXPECT_THAT(scratch.read("ops.h"),
              HasSubstr("Generated for: f16, Table=f32, interleaved=false."));
  EXPECT_THAT(scratch.read("ops.h"), Not(HasSubstr("rmsnorm")));
}

TEST_F(Generate, RefusesWrongRequestsAndWritesNothing) {
  scratch.write("file", "");
  scratch.write("bad.py", "schedule('rope', version=1)\nparallel('rotate.haed')\n");
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"rope --name 'a;b' -o out", "must be a letter followed by"},
      {"rope --name m -o out", "would hide the system's library"},
      {"rope --dtype int8 -o out", "rope takes none of these types"},
      {"rmsnorm --dtype f64 -o out", "rmsnorm takes none of these types"},
      {"rmsnorm --dtype f32,f64 -o out", "none of these operators takes f64"},
      {"rope --variant interleave=true -o out", "did you mean 'interleaved'?"},
      {"rope --isa avx3 -o out", "did you mean 'avx2'?"},
      {"rope --arch aarch64 --isa avx2 -o out", "no aarch64 instruction set 'avx2'"},
      {"rope --knob vector=1 -o out", "did you mean 'vectors'?"},
      {"rope --schedule bad.py -o out", "bad.py:2: parallel: rotate has no loop 'haed'"},
      {"rmsnorm --schedule bad.py -o out", "is for 'rope', not rmsnorm"},
      {"rope -o file", "'file' is not a directory"}};
  for (const auto& [arguments, message] : faults) {
    const Outcome outcome = scratch.run("\"$halyard\" generate " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
  }
  EXPECT_THAT(
      scratch
          .run("HALYARD_CXX=no-such-compiler \"$halyard\" generate gate_add --isa baseline -o out")
          .output,
      HasSubstr("no-such-compiler: cannot run it"));
  EXPECT_FALSE(scratch.has("out"));
}

TEST_F(Generate, AUsersTextStaysTextInTheHeader) {
  const auto define = [](Op& op) {
    op.describe("*/ #error one\n#error two /* ?\?/\n\\");
    auto gain = op.param("gain", 1e300, "*/ three \"\xff");
    op.require(gain > 0, "100%s \"); four");
    op.output("y", "[]")() = gain;
  };
  const internal::CatalogEntry entry{"odd", define, nullptr};
  internal::Archive archive(
      {.name = "mine", .directory = scratch.path, .isas = {"baseline"}, .quiet = true});
  internal::LibraryOperator op{entry.interface(), {{}}, {}, {}};
  archive.add(op, entry, {}, Backend::cpu);
  const internal::LibraryText text = internal::write_c_api("mine", {op});
  archive.compile(text, {});
  archive.write(text, {});
  scratch.write("main.c",
                "#include <stdio.h>\n#include \"mine.h\"\nint main(void) { mine_odd_params p = "
                "mine_odd_defaults();"
                "p.gain = 0; mine_odd(0, 0, &p); return puts(mine_last_error()) < 0; }\n");
  EXPECT_EQ(succeed("cc -std=c99" + kStrict + "main.c -L. -lmine -lm -pthread && ./a.out"),
            "odd: 100%s \"); four (gain=0)\n");
}

TEST_F(Generate, AUsersGeneratorHasEveryCommand) {
  const std::string generator = shell_word(QK_NORM_GENERATOR);
  EXPECT_THAT(succeed(generator + " list"), HasSubstr("qk_norm(q[S, Hq, D], k[S, Hk, D]"));
  EXPECT_THAT(succeed(generator + " show qk_norm"),
              HasSubstr("for k_norm.squares_lanes.k_inner in vectorized"));
  succeed(generator +
          " generate qk_norm --isa baseline -o . && nm libops.a | grep ' T ops_qk_norm$'");
}

#ifdef __x86_64__
TEST_F(Generate, ALibraryWithoutThisCpusKernelsSaysSo) {
  generate("rmsnorm rope rope_table --dtype bf16 --isa avx2 --name llm -o .");
  const Outcome outcome = scratch.run(
      "cc -I. \"$source/examples/llama_ops.c\" -L. -lllm -lm -pthread && HALYARD_ISA=baseline "
      "./a.out 1");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("no kernel for this CPU"));
}

TEST_F(Generate, CrossCompilesForAArch64) {
  if (!has_program("aarch64-linux-gnu-g++") || !has_program("qemu-aarch64"))
    GTEST_SKIP() << "needs aarch64-linux-gnu-g++ and qemu-aarch64";
  generate("rmsnorm rope rope_table --dtype bf16 --arch aarch64 --name llm -o .");
  succeed(
      "aarch64-linux-gnu-gcc -O2 -static -I. \"$source/examples/llama_ops.c\" -L. -lllm -lm "
      "-pthread && qemu-aarch64 ./a.out 40");
}

TEST_F(Generate, AnArmCpuGetsBfmmlaOnlyIfItHasThat) {
  if (!has_program("aarch64-linux-gnu-g++") || !has_program("qemu-aarch64"))
    GTEST_SKIP() << "needs aarch64-linux-gnu-g++ and qemu-aarch64";
  generate("matmul --dtype bf16 --arch aarch64 --name t -o .");
  succeed(
      "aarch64-linux-gnu-gcc -O2 -static -I. \"$source/tests/support/bf16_product.c\" -L. -lt -lm "
      "-pthread");
  EXPECT_EQ(succeed("qemu-aarch64 -cpu max ./a.out"), "flushed\n");
  EXPECT_EQ(succeed("qemu-aarch64 -cpu cortex-a72 ./a.out"), "kept\n");
  EXPECT_EQ(succeed("HALYARD_ISA=baseline qemu-aarch64 -cpu max ./a.out"), "kept\n");
}
#endif

#ifdef __x86_64__
TEST_F(Generate, AMatrixUnitGetsEveryKernelThatReadsItsPackedWeightsAndNoOther) {
  // Its panels are 32 wide, so the kernel for AVX-512 would refuse them.
  const std::string sizes =
      "\"$halyard\" generate linear --dtype bf16 --variant packed=true --variant path=one_row "
      "--name t -o ";
  succeed(sizes + "unit --isa avx512,amx && " + sizes + "plain --isa avx512");
  EXPECT_GT(file_size(scratch.path / "unit/libt.a"), file_size(scratch.path / "plain/libt.a"));
  succeed(
      "\"$halyard\" generate relu --isa avx512,amx -o unit && \"$halyard\" generate relu --isa "
      "avx512 -o plain && cmp unit/libops.a plain/libops.a");
}

TEST_F(Generate, AKnobThatOnlyAMatrixUnitHasCanBeSet) {
  EXPECT_THAT(
      succeed(
          "\"$halyard\" show matmul --dtype bf16 --isa amx --knob unit_slice=2080 --print loops"),
      HasSubstr("2080"));
}
#endif

}  // namespace
}  // namespace halyard::test::generate_test
