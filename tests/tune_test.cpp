// `halyard tune`, and libraries that are built from its records.
#include <gmock/gmock.h>
#include <unistd.h>

#include <ranges>

#include "base/process.h"
#include "dsl/halyard.h"
#include "generators/internal/commands.h"
#include "generators/internal/measure/race.h"
#include "generators/internal/tuned.h"
#include "tests/support/commands.h"
#include "tests/support/library.h"

namespace halyard::test::tune_test {
namespace {

using internal::Candidate;
using internal::Record;
using internal::Space;
using internal::Subject;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using Status = Record::Status;

// Its default is several times slower than any setting with a wider vector.
const std::string kPoor = R"(schedule("silu", version=1)
width = knob("width", [2, 8, 16])
rows = knob("rows", [1, 2, 3, 4])
split("y.row", rows)
vectorize("y.col", width)
)";
const std::string kTunePoor =
    "\"$halyard\" tune silu --schedule poor.py --threads 1 --workload '{x_shape: [12, 512], "
    "dtypes: [f32]}' ";

class Tune : public Commands {
 protected:
  Tune() {
    internal::own_process();
    scratch.write("poor.py", kPoor);
  }

  std::vector<Record> records(const std::string& name = "tuned.jsonl") const {
    return internal::read_records(scratch.path / name);
  }

  std::multiset<internal::Knobs> tried(const std::string& name = "tuned.jsonl") const {
    std::multiset<internal::Knobs> all;
    for (const Record& r : records(name)) {
      if (!r.is_verdict()) all.insert(r.knobs);
    }
    return all;
  }

  static Subject subject(const std::string& op, const std::string& workload,
                         const internal::ScheduleFlags& flags = {}) {
    return find_subjects(internal::find_rows({"", {workload}, {op}, {}, {}}), flags, 60).at(0);
  }

  // As if these knobs had won.
  void declare_winner(const Subject& s, const internal::Knobs& knobs,
                      const std::string& device = "A") const {
    Record r{s.key, s.label, Status::winner, knobs, 1, 2};
    r.key.device = device;
    r.schedule = s.build(s.space.find(knobs).value()).schedule;
    r.time = 1;
    internal::RecordFile(scratch.path / "tuned.jsonl").append(r);
  }

  std::string generate_poor(const std::string& more = "", int status = 0) const {
    return refuse(
        "\"$halyard\" generate silu --schedule poor.py --name t -o out --records tuned.jsonl " +
            more,
        status);
  }
};

TEST_F(Tune, AKilledRunResumesAndEndsInALibrary) {
  std::string before;
  for (const auto& [signal, lines] : {std::pair("KILL", 2), {"TERM", 5}}) {
    succeed(
        fmt::format("touch tuned.jsonl; {}-q -j 1 & until [ $(wc -l < tuned.jsonl) -ge {} ]; do "
                    "kill -0 $! || exit 1; sleep 0.01; done; kill -{} $!; ! wait $!",
                    kTunePoor, lines, signal));
    EXPECT_THAT(scratch.read("tuned.jsonl"), testing::StartsWith(before));
    before = scratch.read("tuned.jsonl");
  }
  EXPECT_THAT(before, Not(HasSubstr("winner")));
  EXPECT_THAT(succeed(kTunePoor), HasSubstr("1 of 1 workloads have a winner"));
  EXPECT_THAT(scratch.read("tuned.jsonl"), testing::StartsWith(before));
  const auto all = tried();
  EXPECT_THAT(all, SizeIs(11));
  EXPECT_THAT(std::set(all.begin(), all.end()), SizeIs(11));
  ASSERT_THAT(records(), SizeIs(12));
  EXPECT_GT(records().back().knobs.at("width"), 2);

  EXPECT_THAT(generate_poor(), HasSubstr("1 winners applied, 0 stale"));
  EXPECT_THAT(scratch.read("out/t.h"), HasSubstr("Tuned for: 12x512 (f32, "));
  EXPECT_THAT(succeed("\"$halyard\" bench --ceilings 1,1,1 --records tuned.jsonl --json - " +
                      kTunePoor.substr(kTunePoor.find("silu"))),
              HasSubstr("\"gain\""));
}

TEST_F(Tune, AModelsCallsAreTunedAndItsLibraryHasTheWinners) {
  succeed("cp \"$source/tests/fuzz/seeds/onnx/conv\" net.onnx");
  EXPECT_THAT(succeed("\"$halyard\" tune --model net.onnx --trials 1"),
              HasSubstr("conv2d net-0 f32"));
  const internal::ModelFlags flags{.file = scratch.path / "net.onnx", .dims = {}, .shapes = {}};
  const Subject subject = find_subjects(find_rows(flags, Backend::cpu), {}, 0).at(0);
  // That one trial may have won.
  succeed("rm tuned.jsonl");
  declare_winner(subject, {{"tile_rows", 2}});
  const std::string compile = "\"$halyard\" compile net.onnx -o . --isa " + subject.key.target;
  EXPECT_THAT(succeed(compile), HasSubstr("1 kernels"));
  EXPECT_THAT(succeed(compile + " --records tuned.jsonl --explain"),
              testing::AllOf(HasSubstr("2 kernels"), HasSubstr("1 winners applied, 0 stale")));
}

TEST_F(Tune, SlurmSpreadsARunAndItsRecordsConcatenate) {
  if (getenv("HALYARD_TEST_ALL") == nullptr) GTEST_SKIP() << "is left to --all";
  if (!has_program("sbatch")) GTEST_SKIP() << "Slurm is not installed";
  scratch.write("shard.sh",
                "#!/bin/sh\n" + kTunePoor +
                    "--shard $SLURM_ARRAY_TASK_ID/2 --records part$SLURM_ARRAY_TASK_ID.jsonl\n");
  succeed(
      "export halyard; \"$source/tests/support/under_slurm.sh\" sbatch --wait --array 0-1 "
      "--exclusive shard.sh && cat part*.jsonl > tuned.jsonl");
  const auto all = tried();
  EXPECT_THAT(tried("part1.jsonl"), SizeIs(6));
  EXPECT_THAT(std::set(all.begin(), all.end()), SizeIs(11));
  EXPECT_THAT(generate_poor(), HasSubstr("1 winners applied"));
}

TEST_F(Tune, TheCostModelRanksSettingsAndKnowsThoseThatGiveOneKernel) {
  scratch.write("s.py", R"(schedule("silu", version=2)
    width = knob("width", [2, 4]); times = knob("times", [1, 2]); rows = knob("rows", [1, 999])
    parallel("y.row"); vectorize("y.col", width * times); unroll("y.col_outer", rows))");
  const Subject s = subject("silu", "{x_shape: [64, 512], dtypes: [f32]}",
                            {{"cpu"}, {scratch.path / "s.py"}, {}});
  const auto point = [&](const internal::Knobs& knobs) { return s.space.find(knobs).value(); };
  const auto found = s.estimate(
      {point({}), point({{"width", 4}}), point({{"times", 2}}), point({{"rows", 999}})}, 2);
  EXPECT_GT(found[0].cost, found[1].cost);
  EXPECT_NE(found[0].loops, found[1].loops);
  EXPECT_EQ(found[1].loops, found[2].loops);
  EXPECT_EQ(found[3].loops, "");
}

TEST_F(Tune, AKernelForStaticShapesServesItsShapeAndLeavesTheOthers) {
  const Subject s = subject("rmsnorm", "{x_shape: [5, 77], dtypes: [f32]}");
  EXPECT_NE(s.schedule_of(s.space.find({{"static_shapes", 1}}).value()),
            s.schedule_of(s.space.origin()));
  declare_winner(s, {{"static_shapes", 1}});
  const Library& tuned = Library::of("rmsnorm", {f32, "static",
                                                 "--isa " + s.key.target + " --records " +
                                                     shell_word(scratch.path / "tuned.jsonl")});
  for (const int64_t width : {77, 78}) {
    const Problem problem = problem_of_size("rmsnorm", f32, 5, width);
    const Arguments arguments = tuned.prepare(problem);
    ASSERT_EQ(tuned.run(arguments), HALYARD_OK) << tuned.last_error();
    EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), reference(problem).at("y")), "");
  }
}

TEST_F(Tune, GnuParallelSpreadsARunAndItsRecordsConcatenate) {
  if (!has_program("parallel")) GTEST_SKIP() << "GNU parallel is not installed";
  // Three shards for two workloads, so that two share a space.
  const std::string tune = kTunePoor + "--workload '{x_shape: [5, 64], dtypes: [f32]}' -q -j 1 ";
  succeed("HOME=$PWD parallel -q " + tune +
          "--shard {}/3 --records part{}.jsonl ::: 1 2 3; cat part?.jsonl > tuned.jsonl");
  EXPECT_THAT(tried("part1.jsonl"), SizeIs(11));
  auto halves = tried("part2.jsonl");
  EXPECT_THAT(halves, SizeIs(6));
  halves.merge(tried("part3.jsonl"));
  EXPECT_EQ(halves, tried("part1.jsonl"));
  EXPECT_THAT(generate_poor(), HasSubstr("2 winners applied"));
}

TEST_F(Tune, ACandidateThatCrashesHangsOrIsWrongCannotWin) {
  // Each is far quicker than the default. The buffers of x and y follow the symbols.
  scratch.write("bad.c", R"(
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static float* data(void** a, int i) { return ((float**)a[FIRST + i])[2]; }
int crashes_argv(void** a) { abort(); }
int hangs_argv(void** a) { for (;;) pause(); }
int idles_argv(void** a) { return 0; }
int zeroes_argv(void** a) { if (data(a, 1)) memset(data(a, 1), 0, 4 * 64); return 0; }
int scribbles_argv(void** a) { if (data(a, 0)) data(a, 0)[3] = 7; return 0; }
)");
  Subject s = subject("silu", "{x_shape: [1, 64], dtypes: [f32]}");
  succeed(fmt::format("cc -shared -fPIC -DFIRST={} bad.c -o bad.so",
                      1 + s.problem.signature.symbols.count));
  const Candidate fallback = s.build(s.space.origin());
  const std::vector<std::tuple<std::string, Status, std::string>> cases = {
      {"crashes", Status::crashed, "Aborted"},
      {"hangs", Status::timed_out, "more than 3 s"},
      {"idles", Status::wrong, "y: element 0 was not written"},
      {"zeroes", Status::wrong, "y: element 0 is 0, expected"},
      {"scribbles", Status::wrong, "it wrote to x"}};
  s.estimate = {};
  s.space = {{{"which", {-1, 0, 1, 2, 3, 4}}}};
  s.build = [&](const Space::Point& point) {
    return point[0] == 0
               ? fallback
               : Candidate{
                     Status::ok, "", {scratch.path / "bad.so", std::get<0>(cases[point[0] - 1])}};
  };
  internal::tune({s}, {.records = scratch.path / "tuned.jsonl", .time_limit = 3},
                 internal::seconds_now());
  const std::vector<Record> all = records();
  ASSERT_THAT(all, SizeIs(6));
  for (const Record& r : all | std::views::take(5)) {
    EXPECT_EQ(r.status, std::get<1>(cases[r.knobs.at("which")]));
    EXPECT_THAT(r.message, HasSubstr(std::get<2>(cases[r.knobs.at("which")])));
  }
  EXPECT_EQ(all.back().status, Status::no_winner);
}

TEST_F(Tune, AScheduleThatFailsCrashesHangsOrReordersGivesNoCandidate) {
  internal::CatalogEntry entry = internal::find_operator("rmsnorm");
  entry.cpu_schedule = [](Schedule& s) {
    const int which = s.knob("which", {0, 1, 2, 3, 4, 5, 6}).value();
    if (which == 1) s.split("y.nothing", 2);
    if (which == 2) std::abort();
    if (which == 3) pause();
    s.vectorize("squares.k", which == 4 ? 4 : 8);
    if (which == 5) s.rfactor(s.split("squares_lanes.k_outer", 4)[0]);
    if (which == 6) s.unroll("squares_lanes.k_outer", 4);
  };
  // In bf16, one row would hardly ever show that its sum was in another order.
  const internal::Row row =
      internal::find_rows({"", {"{x_shape: [1, 64], dtypes: [bf16]}"}, {"rmsnorm"}, {}, {}}).at(0);
  for (int which = 0;
       const Status status : {Status::ok, Status::failed, Status::crashed, Status::timed_out,
                              Status::reorders, Status::reorders, Status::ok}) {
    const Candidate built =
        subject_of(entry, row, Backend::cpu, status == Status::timed_out ? 0.2 : 0)
            .build({which++});
    EXPECT_EQ(built.status, status) << which - 1 << ": " << built.message;
  }
}

TEST_F(Tune, StaleRecordsAreReportedAndNotApplied) {
  const Subject s = subject("silu", "{x_shape: [12, 512], dtypes: [f32]}",
                            {{"cpu"}, {scratch.path / "poor.py"}, {}});
  declare_winner(s, {{"width", 16}}, internal::identify({.threads = 1}).name);
  succeed("cp tuned.jsonl copy.jsonl");
  const auto with = [&](const std::string& from, const std::string& to) {
    std::string text = kPoor;
    internal::replace_all(text, from, to);
    scratch.write("poor.py", text);
    return generate_poor("--isa " + s.key.target);
  };
  EXPECT_THAT(with("[2, 8, 16]", "[2, 4, 16, 32]"), HasSubstr("1 winners applied, 0 stale"));
  EXPECT_THAT(with("[2, 8, 16]", "[2, 8]"), HasSubstr("0 winners applied, 1 stale"));
  EXPECT_THAT(with("width)", "width * (width // 2))"),
              HasSubstr("its knobs give another schedule now"));
  EXPECT_THAT(succeed(kTunePoor + "--trials 1 --records copy.jsonl"),
              HasSubstr("the winner at copy.jsonl:1 is stale"));
  EXPECT_THAT(records("copy.jsonl").back().overrules, testing::ElementsAre(1));
  EXPECT_THAT(
      with("[2, 8, 16]", "[8, 4]"),
      HasSubstr(
          "tuned.jsonl:1: warning: the record for silu '12x512' is stale, and is not applied"));
  EXPECT_THAT(scratch.read("out/t.h"), Not(HasSubstr("Tuned")));
  // With another default it is another definition, to which the knobs still apply.
  EXPECT_THAT(with("[2, 8, 16]", "[8, 16]"), HasSubstr("1 winners applied, 0 stale"));
  EXPECT_THAT(succeed(kTunePoor + "--trials 1"), HasSubstr("only their winner counts"));
}

TEST_F(Tune, AWinnerFollowsItsShapeToAPathThatHasBeenAddedSince) {
  Subject s = subject("softmax", "{x_shape: [2, 50257], dtypes: [f32]}");
  ASSERT_EQ(s.key.type, "f32, path=few_long_rows");
  s.key.type = "f32, path=general", s.key.definition = "0123456789abcdef";
  declare_winner(s, {{"vectors", 4}});
  succeed("\"$halyard\" generate softmax --records tuned.jsonl --name t -o out --isa " +
          s.key.target);
  EXPECT_THAT(scratch.read("out/t.h"), HasSubstr("Tuned for: 2x50257 (f32"));
}

TEST_F(Tune, AWinnerStandsUntilItIsRacedAndFailuresCanBeRetried) {
  const std::string device = internal::identify({}).name, file = scratch.path / "tuned.jsonl";
  Subject s = subject("silu", "{x_shape: [12, 512], dtypes: [f32]}",
                      {{"cpu"}, {scratch.path / "poor.py"}, {}});
  s.space.only = {{0, 0}, {1, 0}};
  declare_winner(s, {{"width", 8}}, device);
  const auto after = [&](const Subject& tuned, bool retry) {
    internal::tune({tuned}, {.records = file, .retry = retry}, internal::seconds_now());
    return standing_winners(records());
  };
  Subject starved = s;
  starved.build = [&](const Space::Point& p) {
    return p[0] == 0 ? s.build(p) : Candidate{Status::timed_out};
  };
  EXPECT_THAT(after(starved, false), testing::ElementsAre(testing::Field(&Record::time, 1)));
  EXPECT_THAT(after(s, false), testing::Each(testing::Field(&Record::time, testing::Gt(1))));
  EXPECT_THAT(tried(), SizeIs(1));
  after(s, true);
  EXPECT_THAT(tried(), SizeIs(2));
}

TEST_F(Tune, ShardsThatShareAFileCountTheirOwnTrials) {
  succeed("for i in 0 1; do " + kTunePoor + "--trials 2 --shard $i/2; done");
  EXPECT_THAT(tried(), SizeIs(4));
}

TEST_F(Tune, WinnersOfTwoDevicesNeedAChoice) {
  const Subject s = subject("silu", "{x_shape: [1, 8], dtypes: [f32]}",
                            {{"cpu"}, {scratch.path / "poor.py"}, {}});
  declare_winner(s, {{"width", 8}}, "Laptop");
  declare_winner(s, {{"width", 16}}, "Server");
  EXPECT_THAT(generate_poor("", 1),
              HasSubstr("both 'Laptop' and 'Server': pick one with --device"));
  EXPECT_THAT(generate_poor("--device phone", 1), HasSubstr("they are of: 'Laptop', 'Server'"));
  EXPECT_THAT(generate_poor("--device server"), HasSubstr("1 winners applied"));
}

TEST_F(Tune, RefusesWrongFlagsAndLeavesOtherFilesAlone) {
  EXPECT_THAT(refuse(kTunePoor + "--records poor.py"),
              HasSubstr("poor.py:1: this is not a tuning record"));
  EXPECT_EQ(scratch.read("poor.py"), kPoor);
  EXPECT_THAT(refuse(kTunePoor + "--records nowhere/r"), HasSubstr("cannot write 'nowhere/r'"));
  for (const char* shard : {"3/2", "1/0", "1", "a/b"})
    EXPECT_THAT(refuse(kTunePoor + "--shard " + shard), HasSubstr("--shard"));
  for (const char* budget : {"0", "-1", "nan", "soon"}) refuse(kTunePoor + "--budget " + budget, 2);
  EXPECT_FALSE(scratch.has("tuned.jsonl"));
}

Problem product_of(int64_t rows) {
  std::mt19937 rng(0);
  return {
      "matmul",
      {{"a", random_values({rows, 600}, f32, rng)}, {"b", random_values({600, 400}, f32, rng)}}};
}

const std::string kProduct = "{a_shape: [5, 600], b_shape: [600, 400], dtypes: [f32]}";

TEST_F(Tune, AWorkspaceServesASmallerShapeThatIsTuned) {
  declare_winner(subject("matmul", kProduct),
                 {{"slice", 512}, {"task_panels", 8}, {"task_rows", 512}});
  const std::string isa = "--isa " + subject("matmul", kProduct).key.target;
  const Library& tuned = Library::of(
      "matmul", {f32, "tuned", isa + " --records " + shell_word(scratch.path / "tuned.jsonl")});
  const Library& plain = Library::of("matmul", {f32, "plain", isa});
  std::vector<char> workspace(tuned.workspace(tuned.prepare(product_of(6))));
  Arguments arguments = tuned.prepare(product_of(5));
  arguments.context.workspace = workspace.data();
  arguments.context.workspace_size = plain.workspace(plain.prepare(product_of(6)));
  EXPECT_EQ(tuned.call(arguments), HALYARD_INVALID);
  arguments.context.workspace_size = workspace.size();
  EXPECT_EQ(tuned.call(arguments), HALYARD_OK) << tuned.last_error();
}

// The knob decides the order of the sum, so the bits say which kernel ran.
class TuneOn : public Tune, public testing::WithParamInterface<Backend> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(GetParam());
    scratch.write("s.py", GetParam() == Backend::cpu
                              ? R"(schedule("matmul", version=1)
        width = knob("width", [4, 8]); vectorize("sum.k", width))"
                              : R"(schedule("matmul", version=1, target="gpu")
        width = knob("width", [4, 8]); gpu_blocks("y.batch"); gpu_blocks("y.row"); gpu_blocks("y.col")
        compute_at("sum", "y.col"); gpu_lanes("sum.k", width))");
  }

  const std::string target = info(GetParam()).name, schedule = scratch.path / "s.py";
  const std::string flags = " --target " + target + " --schedule " + shell_word(schedule) + " ";
};

TEST_P(TuneOn, ALibraryPicksByShapeAndFallsBack) {
  declare_winner(subject("matmul", kProduct, {{target}, {schedule}, {}}), {{"width", 8}});
  const auto bits = [&](const std::string& more, int64_t rows) {
    const Library& library = Library::of("matmul", {f32, target + more, flags + more, GetParam()});
    const Arguments arguments = library.prepare(product_of(rows));
    EXPECT_EQ(library.run(arguments), HALYARD_OK) << library.last_error();
    EXPECT_EQ(mismatch(arguments.tensors.at("y")->values(), reference(product_of(rows)).at("y")),
              "");
    return arguments.tensors.at("y")->bits();
  };
  const std::string tuned = "--records " + shell_word(scratch.path / "tuned.jsonl");
  EXPECT_NE(bits("", 5), bits("--knob width=8", 5));
  EXPECT_EQ(bits(tuned, 5), bits("--knob width=8", 5));
  EXPECT_EQ(bits(tuned, 6), bits("", 6));
}

TEST_P(TuneOn, AnotherMachineMeasuresWithoutHalideOrACompiler) {
  succeed("\"$halyard\" tune matmul --export plan --workload '" + kProduct + "'" + flags);
  succeed(
      "mv plan there && cp \"${halyard}_tune\" there && ! readelf -d there/halyard_tune there/*.so "
      "| grep -iE 'halide|fmt|yaml'");
  succeed("HALYARD_CACHE=/nowhere HALYARD_CXX=false there/halyard_tune there");
  const std::vector<Record> all = records();
  ASSERT_THAT(all, SizeIs(2));
  EXPECT_EQ(all[0].status, Status::ok) << all[0].message;
  EXPECT_THAT(succeed("\"$halyard\" generate matmul -o out --records tuned.jsonl" + flags),
              HasSubstr("0 stale, 0 for other"));
  EXPECT_THAT(refuse("sed -i s/600/601/ there/plan.json; there/halyard_tune there"),
              HasSubstr("export it again"));
}

INSTANTIATE_TEST_SUITE_P(All, TuneOn, testing::Values(Backend::cpu, Backend::cuda, Backend::opencl),
                         [](const auto& test) { return runtime::info(test.param).name; });

}  // namespace
}  // namespace halyard::test::tune_test
