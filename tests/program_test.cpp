// `halyard list`, `show` and `run`, and the files that they read.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>

#include "generators/internal/safetensors.h"
#include "tests/support/problems.h"
#include "tests/support/shell.h"

namespace halyard::test::program_test {
namespace {

using testing::HasSubstr;

std::string safetensors(const std::string& header, const std::vector<float>& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header +
         std::string(reinterpret_cast<const char*>(data.data()), 4 * data.size());
}

// x is [[3, 4]] and weight is [1, 2]. The header's length leaves the data unaligned.
const std::string kX = R"("x":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]})";
const std::string kWeight = R"("weight":{"dtype":"F32","shape":[2],"data_offsets":[8,16]})";
const std::string kGood = safetensors("{" + kX + "," + kWeight + "}", {3, 4, 1, 2});

class Program : public testing::Test {
 protected:
  Program() { scratch.write("in", kGood); }

  std::vector<float> output(const std::string& name) const {
    const auto arrays = internal::parse_safetensors(scratch.read("out"), {name});
    std::vector<float> values(arrays.at(name).bytes() / 4);
    std::memcpy(values.data(), arrays.at(name).data(), arrays.at(name).bytes());
    return values;
  }

  void expect_refusal(const std::string& arguments, const std::string& message,
                      int status = 1) const {
    scratch.write("out", "before");
    const std::string files = scratch.run("ls -A").output;
    const Outcome outcome = scratch.run("\"$halyard\" " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.output, HasSubstr(message));
    EXPECT_EQ(scratch.read("out"), "before");
    EXPECT_EQ(scratch.run("ls -A").output, files);
  }

  void expect_bad_file(const std::string& content, const std::string& message) const {
    scratch.write("in", content);
    expect_refusal("run rmsnorm in -o out", message);
  }

  Scratch scratch;
};

TEST_F(Program, ListsEveryOperator) {
  const Outcome outcome = scratch.run("\"$halyard\" list");
  EXPECT_EQ(outcome.status, 0);
  for (const std::string& op : kOperators)
    EXPECT_THAT("\n" + outcome.output, HasSubstr("\n" + op + "("));
  EXPECT_THAT(outcome.output,
              HasSubstr("layernorm(x[..., N], weight?[N], bias?[N]; eps=1e-05) -> y[..., N]"));
}

TEST_F(Program, ShowsLoopsBeforeAndAfterAndLoweredCode) {
  const auto show = [&](const std::string& flags) {
    return scratch.run("\"$halyard\" show rmsnorm " + flags).output;
  };
  EXPECT_THAT(show("--unscheduled"),
              HasSubstr("for y.row in range(rows):\n  for y.col in range(N):"));
  EXPECT_THAT(show("--dtype BFloat16 --target CPU"), HasSubstr("for y.row in parallel(rows):"));
  EXPECT_THAT(show("--print lowered"), HasSubstr("produce out_y"));
  EXPECT_THAT(show("--arch aarch64 --print assembly"), HasSubstr("pldl1keep"));
}

TEST_F(Program, GeneratesFromAScheduleFileThatNeedsAMatrixUnit) {
  const std::string kernel =
      " matmul --dtype bf16 --arch x86_64 --isa amx --variant path=many_rows";
  const Outcome outcome = scratch.run("\"$halyard\" show" + kernel +
                                      " --print schedule >unit.py && "
                                      "grep tensorize unit.py && \"$halyard\" generate" +
                                      kernel + " --schedule unit.py -o out");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
}

TEST_F(Program, RunsInPlaceOrNotAndWithAScheduleFile) {
  scratch.write("mine.py", "schedule('rmsnorm', version=1)\r\nunroll('y.col', 2)\r\n");
  for (const std::string flags :
       {"", "--in-place", "--schedule mine.py", "--knob vectors=1 --threads 1"}) {
    const Outcome outcome = scratch.run(
        "rm -f out; \"$halyard\" run rmsnorm --set eps=3.5 in -o out --set weight_offset=+1 " +
        flags);
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(output("y"), testing::ElementsAre(1.5, 3));
  }
}

TEST_F(Program, RunsWithoutAnInputFileAndIgnoresOtherTensors) {
  ASSERT_EQ(scratch
                .run("\"$halyard\" run rope_table -o out --set rotary_dim=2 --set max_position=2.0 "
                     "--set rope_type=Linear --set factor=2")
                .status,
            0);
  EXPECT_THAT(output("sin"), testing::ElementsAre(0, testing::FloatEq(std::sin(0.5f))));
  const std::string other =
      R"("z":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[16,20]},"__metadata__":{"a":"b"})";
  scratch.write("in", safetensors("{" + kX + "," + kWeight + "," + other + "}  ", {3, 4, 1, 2, 0}));
  EXPECT_EQ(scratch.run("\"$halyard\" run rmsnorm in -o out").status, 0);
}

TEST_F(Program, RefusesWrongJobsAndWritesNothing) {
  expect_refusal("run rmsnrm in -o out", "did you mean 'rmsnorm'?");
  expect_refusal("run rmsnorm missing -o out", "cannot read 'missing': No such file");
  expect_refusal("run rmsnorm . -o out", "Is a directory");
  expect_refusal("run rmsnorm -o out", "needs an input file");
  expect_refusal("run rmsnorm in -o nowhere/out", "No such file or directory");
  expect_refusal("run rmsnorm in -o .", "not a regular file");
  expect_refusal("run add_rmsnorm in -o out", "residual is missing");
  expect_refusal("run rmsnorm in -o out --set epsilon=1", "did you mean 'eps'?");
  expect_refusal("run rmsnorm in -o out --set eps=1,5", "eps is '1,5', expected a finite number");
  expect_refusal("run rmsnorm in -o out --set dim=0.5", "expected a whole number");
  expect_refusal("run rmsnorm in -o out --set eps", "not NAME=VALUE");
  expect_refusal("run rmsnorm in -o out --set eps=1 --set eps=2", "eps is given twice");
  expect_refusal("run rmsnorm in -o out --target metal", "no target 'metal'");
  expect_refusal("run rmsnorm in -o out --schedule in", "in:1: a schedule starts with");
  expect_refusal("run rmsnorm in -o out --schedule /dev/zero", "larger than 1048576 bytes");
  expect_refusal("run rmsnorm_bwd in -o out --in-place", "cannot run in place");
  expect_refusal("run rope_table -o out --set rotary_dim=2e9 --set max_position=2e9", "halyard: ");
  expect_refusal("run rope_table -o out --set rope_type=lama3", "did you mean 'llama3'?");
}

TEST_F(Program, WrongUsageHasItsOwnStatus) {
  expect_refusal("", "generate", 2);
  expect_refusal("frobnicate", "frobnicate", 2);
  expect_refusal("run rmsnorm in", "--output", 2);
  expect_refusal("show rope --print everything", "lowered", 2);
}

TEST_F(Program, RefusesAFileThatIsCutShortAnywhere) {
  for (size_t length = 0; length < kGood.size(); length += 5)
    expect_bad_file(kGood.substr(0, length), "truncated");
}

TEST_F(Program, RefusesInconsistentFiles) {
  const auto with_x = [](const std::string& entry) {
    return safetensors("{\"x\":" + entry + "," + kWeight + "}", {3, 4, 1, 2});
  };
  expect_bad_file("This is some text, and no more.", "not a safetensors file");
  expect_bad_file(kGood + "more", "4 bytes at the end belong to no tensor");
  expect_bad_file(safetensors("{\"x\":", {}), "not valid JSON");
  expect_bad_file(safetensors("{\"x\":1e999}", {}), "out of range");
  expect_bad_file(safetensors("[]", {}), "not a JSON object");
  expect_bad_file(safetensors(std::string(1000000, '['), {}), "nested more than 8 deep");
  expect_bad_file(safetensors("{" + kX + "," + kX + "}", {3, 4}), "'x' twice");
  expect_bad_file(with_x("7"), "tensor 'x': it has no \"dtype\"");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[1,3],"data_offsets":[0,8]})"),
                  "F32[1, 3] takes 12 bytes");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]})"),
                  "none negative");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[4611686018427387905,2],"data_offsets":[0,8]})"),
                  "too large");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[1,2],"data_offsets":[8,0]})"),
                  "a beginning and an end");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[1,2],"data_offsets":[4,12]})"), "a gap before");
  expect_bad_file(with_x(R"({"dtype":"F32","shape":[1,3],"data_offsets":[0,12]})"), "overlaps");
  expect_bad_file(with_x(R"({"dtype":"Q4","shape":[1,2],"data_offsets":[0,8]})"),
                  "has the type 'Q4'");
  expect_bad_file(with_x(R"({"dtype":"I32","shape":[1,2],"data_offsets":[0,8]})"),
                  "x has type i32");
}

}  // namespace
}  // namespace halyard::test::program_test
