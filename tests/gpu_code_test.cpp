// The code that the built-in operators have for CUDA: its PTX, and what ptxas makes of that.
#include <gmock/gmock.h>

#include <regex>
#include <sstream>

#include "base/text.h"
#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/schedule/log.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"

namespace halyard::test::gpu_code_test {
namespace {

using testing::Not;

// Out of the object in the cache, which the operators' tests need as well.
std::string ptx_of(const internal::Log& log, const std::string& gpu = "") {
  const std::string object = internal::read_file(internal::KernelObject(log).compile());
  return object.c_str() + object.rfind(".version ", object.find(".target " + gpu));
}

class Ptx : public testing::TestWithParam<std::string> {
 protected:
  // The PTX of an operator's kernels. Without $HALYARD_TEST_ALL, it takes one in every `step`.
  static std::map<std::string, std::string> kernels(size_t step = 1, const std::string& gpu = "") {
    std::map<std::string, std::string> all;
    std::set<std::string> seen;
    const internal::CatalogEntry entry = internal::find_operator(GetParam());
    const internal::Interface op = entry.interface();
    const bool everything = getenv("HALYARD_TEST_ALL") != nullptr;
    auto settings = settings_for(GetParam());
    if (everything) settings.clear();
    for (const DType dtype : op.allowed_types(0, f32)) {
      for (const internal::Variant& variant : variants_of(op, {dtype, settings})) {
        if (variant.strided ||
            !(everything || is_among(kFusedOperators, GetParam()) || dtype == bf16))
          continue;
        // Several paths often share a kernel.
        const auto log = entry.scheduled(variant, internal::host_target(Backend::cuda));
        if (seen.insert(fingerprint(*log)).second && (everything || (seen.size() - 1) % step == 0))
          all[to_text(op, variant)] = ptx_of(*log, gpu);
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
  for (const auto& [kernel, ptx] : kernels(10)) {
    scratch.write("kernel.ptx", ptx);
    const Outcome outcome = scratch.run("ptxas -v kernel.ptx -arch sm_80");
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(matches(outcome.output, "[0-9]+ bytes spill"),
                testing::AllOf(Not(testing::IsEmpty()), testing::Each("0 bytes spill")))
        << kernel << "\n"
        << outcome.output;
    if (getenv("HALYARD_TEST_ALL") == nullptr) continue;
    const Outcome later =
        scratch.run("ptxas kernel.ptx -arch sm_90 && ptxas kernel.ptx -arch sm_120");
    EXPECT_EQ(later.status, 0) << later.output;
  }
}

TEST_P(Ptx, AssemblesForTheOldestCard) {
  if (!has_program("ptxas")) GTEST_SKIP() << "there is no ptxas";
  const Scratch scratch;
  for (const auto& [kernel, ptx] : kernels(SIZE_MAX, "sm_75")) {
    scratch.write("kernel.ptx", ptx);
    const Outcome outcome = scratch.run("ptxas -O0 kernel.ptx -arch sm_75");
    EXPECT_EQ(outcome.status, 0) << kernel << "\n" << outcome.output;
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
INSTANTIATE_TEST_SUITE_P(All, Ptx,
                         testing::ValuesIn(kGpuOperators +
                                           Names{"gated", "alibi_attention", "document_attention"}),
                         [](const auto& test) { return test.param; });

class ProductPtx : public Ptx {};

TEST_P(ProductPtx, UsesTheTensorCoresOnEachPath) {
  for (const auto& [kernel, ptx] : kernels()) {
    if (!kernel.starts_with("bf16") || kernel.find("depthwise") != std::string::npos) continue;
    EXPECT_NE(ptx.find("mma.sync.aligned.m16n8k16.row.col.f32.bf16"), std::string::npos) << kernel;
  }
}

INSTANTIATE_TEST_SUITE_P(All, ProductPtx, testing::ValuesIn(kTensorCoreOperators),
                         [](const auto& test) { return test.param; });

class MainLoop : public Commands {
 protected:
  // Of the loop that has the most matrix instructions, in an entry of the last path, for sm_80.
  double instructions_for_each_hmma(const std::string& op, const std::string& entry) const {
    const auto target = internal::host_target(Backend::cuda);
    scratch.write("kernel.ptx", ptx_of(*internal::find_operator(op).scheduled({bf16, {}}, target)));
    std::istringstream listing(
        succeed("ptxas kernel.ptx -arch sm_80 -o cubin -e " + entry + " && " NVDISASM " -c cubin"));
    const std::regex label(R"(^(\.L_x_\d+):)"), instruction(R"(/\*[0-9a-f]{4,}\*/)"),
        branch(R"(BRA.*(\.L_x_\d+))");
    struct Count {
      int hmma = 0, all = 0;
    } seen, main;
    std::map<std::string, Count> labels;
    std::smatch match;
    for (std::string line; getline(listing, line);) {
      if (regex_search(line, match, label)) labels[match[1]] = seen;
      if (!regex_search(line, instruction)) continue;
      ++seen.all, seen.hmma += line.find("HMMA") != std::string::npos ? 1 : 0;
      if (!regex_search(line, match, branch) || !labels.contains(match[1])) continue;
      const Count start = labels[match[1]];
      if (seen.hmma - start.hmma > main.hmma) main = {seen.hmma - start.hmma, seen.all - start.all};
    }
    return static_cast<double>(main.all) / main.hmma;
  }
};

TEST_F(MainLoop, IsMostlyMatrixInstructions) {
  if (!has_program("ptxas") || !has_program(NVDISASM))
    GTEST_SKIP() << "there is no ptxas or nvdisasm";
  EXPECT_LE(instructions_for_each_hmma("linear", "linear_0_y_wide_1"), 2.5);
  EXPECT_LE(instructions_for_each_hmma("attention", "attention_0_y_usual_3"), 5.5);
}

}  // namespace
}  // namespace halyard::test::gpu_code_test
