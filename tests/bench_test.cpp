// `halyard bench`. No test here says how fast anything is.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "generators/internal/measure/race.h"
#include "tests/support/commands.h"
#include "tests/support/gpu.h"

namespace halyard::test::bench_test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

using Bench = Commands;

TEST_F(Bench, GivesTheSameRowsInEachForm) {
  const std::string table = succeed(
      "\"$halyard\" bench rmsnorm -q --ceilings 100,10,50 --json r.json --html r.html "
      "--workload '{x_shape: [2, 64], dtypes: [bf16], label: \"<script>&\\\"\"}' "
      "--workload '{x_shape: [4096, 4096], dtypes: [bf16]}'");
  EXPECT_THAT(table, ContainsRegex("rmsnorm +<script>&\" +bf16 .*% +bytes +yes\n"));
  EXPECT_THAT(table, ContainsRegex("rmsnorm +4096x4096 +bf16 .*% +bytes +no\n"));

  const auto rows = nlohmann::json::parse(scratch.read("r.json"))["rows"];
  ASSERT_EQ(rows.size(), 2);
  for (const auto& [row, bytes, flops, bandwidth] :
       {std::tuple(rows[0], 640.0, 512.0, 50e9),
        {rows[1], 2.0 * 4096 * 8193, 4.0 * 4096 * 4096, 10e9}}) {
    const double seconds = row["seconds"];
    EXPECT_EQ(seconds, internal::median(row["samples"]));
    EXPECT_DOUBLE_EQ(row["gbps"], bytes / seconds / 1e9);
    EXPECT_DOUBLE_EQ(row["gflops"], flops / seconds / 1e9);
    EXPECT_DOUBLE_EQ(row["roofline_share"], bytes / bandwidth / seconds);
  }
  const std::string page = scratch.read("r.html");
  EXPECT_THAT(page, HasSubstr("<td>&lt;script&gt;&amp;&quot;</td>"));
  EXPECT_THAT(page, Not(ContainsRegex("<script|src=|http|nan|inf ")));
  EXPECT_EQ(succeed("grep -c '<circle' r.html"), "2\n");
}

TEST_F(Bench, MeasuresTheCeilings) {
  const auto report =
      nlohmann::json::parse(succeed("\"$halyard\" bench relu --dtype f32 -q --json -"));
  EXPECT_GT(report["peak_gflops"], 0);
  EXPECT_GT(report["memory_gbps"], 0);
  EXPECT_GE(report["cache_gbps"], report["memory_gbps"]);
}

TEST_F(Bench, RunsEveryKindOfTensorOnEachGpu) {
  for (const Backend gpu : kGpus) {
    SKIP_WITHOUT(gpu);
    const std::string bench =
        std::string("\"$halyard\" bench --ceilings 1,1,1 --target ") + info(gpu).name;
    succeed(
        bench +
        " cache_write --workload '{cache_shape: [4, 2, 8], x_shape: [3, 2, 8], dtypes: [f32]}'");
    succeed(bench +
            " linear --workload '{x_shape: [1, 8], weight_shape: [4, 8], packed: true, dtypes: "
            "[f32]}'");
  }
}

TEST_F(Bench, RefusesBeforeItMeasures) {
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"rmsnrm", "did you mean 'rmsnorm'?"},
           {"rope --label '*' --label nothing", "no workload has a label like 'nothing'"},
           {"rope --html nowhere/r.html", "No such file or directory"},
           {"rope --json r --html r", "the same file"},
           {"rope --records missing", "cannot read 'missing'"},
           {"--workload '{}'", "for one operator"},
           {"rope --workload '{x_shape: [1, 2, 8], dtypes: [f32]}'",
            "--workload:1: error: rope: workload: cos_shape is missing"},
           {"relu --ceilings 1,1,1 --workload '{x_shape: [1000000, 10000000], dtypes: [f32]}'",
            "over half of this machine's memory"}}) {
    EXPECT_THAT(refuse("\"$halyard\" bench " + flags), HasSubstr(message));
  }
  refuse("\"$halyard\" bench --ceilings 1,nan,1", 2);
}

}  // namespace
}  // namespace halyard::test::bench_test
