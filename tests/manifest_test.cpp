// `halyard check`, and the rows that a manifest gives.
#include <gmock/gmock.h>

#include "base/text.h"
#include "generators/internal/commands.h"
#include "generators/internal/manifest/rows.h"
#include "tests/support/commands.h"

namespace halyard::test::manifest_test {
namespace {

using internal::replace_all;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Another project's: it narrows the types and the rank, and leaves out two parameters.
const std::string kForeign = R"yaml(ops:
  rmsnorm_fwd:
    family: norm
    signature:
      inputs:
        - {name: x, dtype: "{float16, bfloat16}", shape: "[M, N]"}
        - {name: weight, dtype: "{float16, bfloat16}", shape: "[N]"}
      outputs:
        - {name: y, dtype: "{float16, bfloat16}", shape: "[M, N]"}
      params:
        - {name: eps, type: float, default: 1.0e-6}
      shape_rules:
        - "y.shape == x.shape"
    workloads:
      - {x_shape: [3, 8], dtypes: [float16, bfloat16], label: small}
    roofline:
      flops: "4 * M * N"
      bytes: "elem_bytes * (2 * M * N + N)"
    source:
      op: elsewhere/norm.py
)yaml";

std::string changed(std::string text, const std::string& from, const std::string& to) {
  const size_t at = text.find(from);
  EXPECT_NE(at, std::string::npos) << from;
  return text.replace(at, from.size(), to);
}

class Manifests : public Commands {
 protected:
  std::string faults_of(const std::string& text) const {
    scratch.write("m.yaml", text);
    return refuse("\"$halyard\" check m.yaml");
  }

  // With the files that it names, for a copy of it in the scratch directory.
  std::string own() const {
    return succeed("ln -sf \"$source\"/*/ . && cat ops/ops_manifest.yaml");
  }

  static internal::Row row(const std::string& op, const std::string& workload) {
    return internal::find_rows({"", {workload}, {op}, {}, {}}).at(0);
  }
};

TEST_F(Manifests, OursAgreesWithTheCode) {
  EXPECT_THAT(succeed("\"$halyard\" check"), Not(HasSubstr("warning")));
  succeed("\"$halyard\" check \"$source/ops/ops_manifest.yaml\"");
}

TEST_F(Manifests, AUsersHasJustTheirOperators) {
  const std::string generator = shell_word(QK_NORM_GENERATOR);
  succeed(generator + " check \"$source/tests/support/qk_norm.yaml\"");
  EXPECT_THAT(refuse(generator + " check"), HasSubstr("the operator qk_norm has no entry"));
  std::string text = succeed("cat \"$source/tests/support/qk_norm.yaml\"");
  text = changed(text, "      params:\n        - {name: eps, type: float, default: 1.0e-6}\n",
                 "      params: []\n");
  scratch.write("m.yaml", changed(text, "{float32, float16,", "{float32,"));
  EXPECT_THAT(refuse(generator + " check m.yaml"),
              testing::AllOf(HasSubstr("error: qk_norm: there is no file 'qk_norm.cpp'"),
                             HasSubstr("the parameter eps is missing"),
                             HasSubstr("q has the types f32, bf16 here")));
}

TEST_F(Manifests, AnotherProjectsPathsAreOnlyAWarning) {
  scratch.write("m.yaml", kForeign);
  const std::string output = succeed("\"$halyard\" check m.yaml");
  EXPECT_THAT(output,
              HasSubstr("m.yaml:20: warning: rmsnorm_fwd: there is no file 'elsewhere/norm.py'"));
  EXPECT_THAT(output, HasSubstr("1 operator, 2 rows"));
}

TEST_F(Manifests, EachFaultIsNamedWithItsLine) {
  struct Case {
    std::string from, to;
    int line;
    std::string message;
  };
  for (const Case& c : std::vector<Case>{
           {"rmsnorm_fwd", "rmsnrm_fwd", 2, "did you mean 'rmsnorm'?"},
           {"    family: norm", "", 2, "family is missing"},
           {"shape_rules", "shape_rule", 12, "did you mean 'shape_rules'?"},
           {"family: norm", "family: norm\n    family: other", 4, "given twice"},
           {"name: weight", "name: wieght", 7, "did you mean 'weight'?"},
           {"name: weight", "name: gamma", 2, "the input weight is missing"},
           {"{float16, bfloat16}", "float64", 6,
            "x has the types f64 here, and f32, f16, bf16 in the code"},
           {"{float16, bfloat16}", "float8", 6, "no type 'float8'"},
           {"\"[N]\"", "\"[N]\", optional: true", 7, "weight is required in the code"},
           {"\"[N]\"", "\"[M]\"", 15, "weight has shape [3], expected [N=8]"},
           {"\"[N]\"", "\"[K]\"", 15, "weight_shape is missing"},
           {"\"[M, N]\"}\n      params", "\"[N, M]\"}\n      params", 9,
            "it is [8, 3], and the shape is [3, 8]"},
           {"[3, 8]", "[2, 3, 8]", 6, "it has 2 axes"},
           {"[3, 8]", "[3, -8]", 15, "an extent is -8"},
           {"[3, 8]", "[3000000000, 8]", 15, "x has shape"},
           {"type: float", "type: int", 11, "has the type 'int' here, and float in the code"},
           {"1.0e-6", "1.0e-5", 11, "has the default 1e-05 here, and 1e-06 in the code"},
           {"name: eps", "name: epsilon", 11, "did you mean 'eps'?"},
           {"== x.shape", "!= x.shape", 13, "for 'small': the rule does not hold"},
           {"== x.shape", "== x.shape or z.ndim", 13, "no name 'z'"},
           {"== x.shape", "== (1,),", 13, "it gives (False,), expected True or False"},
           {"== x.shape", "==", 13, "expected a value"},
           {"dtypes: [float16,", "dtypes: [float32,", 15,
            "x would be f32, which is not among its types"},
           {"label: small", "label: small, epsilon: 1", 15, "did you mean 'eps'?"},
           {"label: small", "label: small, z_shape: [1]", 15, "no input 'z'"},
           {"label: small", "label: small, packed: true", 15, "nothing to pack"},
           {"label: small", "label: \"a\\e[2J\"", 15, "no control characters"},
           {"4 * M * N", "4 * M // (N - 8)", 17, "division by zero"},
           {"4 * M * N", "-M", 17, "not negative"},
           {"4 * M * N", "x.shape", 17, "(3, 8) is not a number"},
           {"flops: \"4 * M * N\"", "func: f", 16, "either flops and bytes, or func"},
           {"flops: \"4 * M * N\"\n      bytes:", "func: a.b:atention_cost\n      #", 17,
            "did you mean 'attention_cost'?"},
           {"ops:", "version: 2\nops:", 1, "this release reads version 1"},
           {"[3, 8]", "[3, 8", 15, "not valid YAML"},
           {"norm.py\n", "norm.py\n---\nops: {}\n", 21, "a second YAML document"}}) {
    EXPECT_THAT(
        faults_of(changed(kForeign, c.from, c.to)),
        testing::AllOf(HasSubstr(fmt::format("m.yaml:{}: error: ", c.line)), HasSubstr(c.message)))
        << c.to;
  }
}

TEST_F(Manifests, EveryFaultIsReportedAtOnce) {
  std::string text = changed(own(), "default: 1.0e-6", "default: 1.0e-3");
  text = changed(text, "4 * product(x.shape)", "4 * Q");
  text = changed(text, "  relu:", "  rectify:");
  text = changed(text, "H % Hk == 0", "H % Hk == 1");
  const std::string faults = faults_of(text);
  for (const char* message : {"rmsnorm: eps has the default 0.001", "no name 'Q'",
                              "no operator 'rectify'", "'vit-l-512': the rule does not hold"})
    EXPECT_THAT(faults, HasSubstr(message));
}

TEST_F(Manifests, AUsersStaysValidWhenABuiltInOperatorGrows) {
  scratch.write("m.yaml", "project: mine\n" + changed(kForeign, "elsewhere/norm.py", "m.yaml"));
  EXPECT_THAT(succeed("\"$halyard\" check m.yaml"), Not(HasSubstr("error:")));
}

TEST_F(Manifests, TheNewerSchemaOfTileOpsGetsOneMessage) {
  const std::string entry =
      "NormOp:\n  ref_api: none\n  status: implemented\n  signature:\n    inputs: {x: {dtype: "
      "float32}}\n";
  scratch.write("m.yaml", entry + "Other" + entry);
  const std::string said = refuse("\"$halyard\" check m.yaml");
  EXPECT_THAT(said, HasSubstr("m.yaml:1: error: this is TileOPs' newer schema"));
  EXPECT_EQ(said.find("error:"), said.rfind("error:"));
}

TEST_F(Manifests, AreReadAsPeopleSaveThem) {
  const auto rows = [&](const std::string& text) {
    scratch.write("m.yaml", text);
    return succeed("\"$halyard\" bench --list --json - --manifest m.yaml");
  };
  const auto with = [](const std::string& from, const std::string& to) {
    std::string text = kForeign;
    replace_all(text, from, to);
    return text;
  };
  std::string wide = "\xff\xfe";
  for (const char c : with("\n", "\r\n")) wide += {c, '\0'};
  const std::string clean = rows(kForeign);
  for (const std::string& text :
       {"\xef\xbb\xbf" + kForeign, with("\n", "\r\n"), with("\n", "\r"), wide,
        "---\n" + kForeign + "...\n", with("bfloat16", "BF16"), with("family", "Family"),
        with("\"[M, N]\"", "[M, N]"), with("1.0e-6", "0.000001"),
        with("\"{float16, bfloat16}\"", "[fp16, torch.bfloat16]"),
        with("\"{float16, bfloat16}\"", "{float16, bfloat16}"),
        with("label: small", "<<: {label: small, x_shape: [1, 1]}")})
    EXPECT_EQ(rows(text), clean) << text;
}

TEST_F(Manifests, HaveLimits) {
  EXPECT_THAT(refuse("\"$halyard\" check /dev/zero"), HasSubstr("larger than 1048576 bytes"));
  EXPECT_THAT(faults_of("ops: " + std::string(100000, '[')), HasSubstr("nested too deep"));
  EXPECT_THAT(faults_of("ops: &a {<<: *a}"), HasSubstr("<< is nested more than 8 deep"));
  EXPECT_THAT(faults_of("ops: &a {<<: [*a, *a, *a, *a]}"),
              HasSubstr("<< is nested more than 8 deep"));
  std::string many = "ops:\n  a: &e\n    workloads: [&w {dtypes: [f32]}";
  for (int i = 0; i < 1000; ++i) many += ", *w";
  many += "]\n";
  for (int i = 0; i < 1000; ++i) many += fmt::format("  a{}: *e\n", i);
  EXPECT_THAT(faults_of(many), HasSubstr("more than 200000 values"));
  EXPECT_THAT(faults_of(""), HasSubstr("m.yaml:1: error: expected a mapping"));
}

TEST_F(Manifests, InferShapesAndTypes) {
  const internal::Row rope =
      row("rope",
          "{x_shape: [3, 2, 8], cos_shape: [9, 4], cos_dtype: f32, dtypes: [bf16], inverse: yes}");
  const auto& tensors = rope.problem.tensors;  // x, cos, sin, positions, y
  EXPECT_THAT(tensors.at(2)->shape, ElementsAre(9, 4));
  EXPECT_EQ(tensors.at(2)->dtype, f32);
  EXPECT_FALSE(tensors.at(3));
  EXPECT_THAT(tensors.at(4)->shape, ElementsAre(3, 2, 8));
  EXPECT_EQ(rope.params.at("inverse").text(), "True");
  EXPECT_THAT(
      row("rmsnorm", "{x_shape: [3, 8], dim: 0, dtypes: [f32]}").problem.tensors.at(1)->shape,
      ElementsAre(3));
}

TEST_F(Manifests, CountOnlyWhatAttentionSees) {
  const auto cost = [](const std::string& more) {
    return row("attention",
               "{q_shape: [1, 3, 2, 8], k_shape: [1, 10, 1, 8], v_shape: [1, 10, 1, 4], dtypes: "
               "[f32], " +
                   more + "}")
        .cost;
  };
  // A pair takes 2 heads * 2 * (8 + 4) flops. A key takes 48 bytes, and q and y 288.
  for (const auto& [more, pairs, keys] :
       std::vector<std::tuple<std::string, int, int>>{{"", 30, 10},
                                                      {"causal: top_left", 6, 3},
                                                      {"causal: bottom_right", 27, 10},
                                                      {"causal: bottom_right, window: 2", 6, 4}}) {
    EXPECT_EQ(cost(more).flops, 48 * pairs) << more;
    EXPECT_EQ(cost(more).bytes, 288 + (48 * keys)) << more;
  }
}

}  // namespace
}  // namespace halyard::test::manifest_test
