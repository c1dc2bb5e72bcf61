// What users have stored with a release still opens whole. No file in tests/released may change.
#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "base/text.h"
#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/schedule/log.h"
#include "generators/internal/tuned.h"
#include "tests/support/callable.h"
#include "tests/support/commands.h"

namespace halyard::test::released_test {
namespace {

using testing::HasSubstr;

class Released : public Commands {
 protected:
  struct Stored {
    CustomizeOptions options;
    std::string text;
  };

  // In a file, each text follows a comment for each of its kernels: "# avx2,amx f32 path=last".
  std::vector<Stored> schedules_of(const std::string& op) const {
    std::istringstream lines(succeed("cat \"$source\"/tests/released/schedules/" + op + ".txt"));
    std::vector<Stored> all;
    size_t first = 0;
    for (std::string line; std::getline(lines, line);) {
      if (line.empty()) first = all.size();
      if (line.starts_with("# ")) add_kernels(line.substr(2), all);
      for (size_t i = first; i < all.size() && !line.starts_with("# "); ++i)
        all[i].text += line + "\n";
    }
    return all;
  }

  static void add_kernels(const std::string& comment, std::vector<Stored>& all) {
    std::istringstream words(comment);
    std::string machines, dtype;
    words >> machines >> dtype;
    CustomizeOptions options{.dtype = dtype == "f16"    ? f16
                                      : dtype == "bf16" ? bf16
                                      : dtype == "f64"  ? f64
                                                        : f32};
    for (std::string setting; words >> setting;)
      options.variant[setting.substr(0, setting.find('='))] = setting.substr(setting.find('=') + 1);
    std::istringstream list(machines);
    for (std::string machine; std::getline(list, machine, ',');) {
      // The first and the last stand for those between.
      if (list.tellg() > std::ssize(machine) + 1 && getenv("HALYARD_TEST_ALL") == nullptr) continue;
      (machine == "cuda" || machine == "opencl" ? options.target : options.isa) = machine;
      all.push_back({options, ""});
    }
  }

  Names operators() const {
    std::istringstream names(
        succeed("cd \"$source\"/tests/released/schedules && basename -s .txt *"));
    return {std::istream_iterator<std::string>(names), {}};
  }
};

// A migration adds directives, and turns resize() into their sizes. The rest load as they are.
TEST_F(Released, EveryScheduleKeepsItsKnobsAndDirectives) {
  size_t count = 0;
  for (const std::string& op : operators()) {
    for (const auto& [options, text] : schedules_of(op)) {
      Schedule s = customize(op, options);
      s.load(text);
      const std::string body = text.substr(text.find('\n')), loaded = s.text();
      if (op.starts_with("attention") || (op == "conv2d" && s.variant("path", "few_channels"))) {
        std::istringstream lines(body.substr(1));
        for (std::string line; std::getline(lines, line);) {
          if (line.starts_with("resize(")) continue;
          EXPECT_THAT(loaded, HasSubstr("\n" + line + "\n")) << op;
        }
      } else {
        EXPECT_EQ(loaded.substr(loaded.find('\n')), body) << op;
      }
      ++count;
    }
  }
  EXPECT_GT(count, 900);
}

TEST_F(Released, TheirKernelsAreRight) {
  const auto check = [&](const std::string& op, const std::string& path, const Problem& problem) {
    const std::vector<Stored> all = schedules_of(op);
    const auto stored = std::ranges::find_if(all, [&](const Stored& s) {
      return s.options.dtype == f32 && s.options.isa == "baseline" &&
             (path.empty() || s.options.variant.at("path") == path);
    });
    ASSERT_NE(stored, all.end()) << op;
    Schedule s = customize(op, stored->options);
    s.load(stored->text);
    EXPECT_EQ(fault_in(s.build(), problem), "");
  };
  check("attention", "many_rows", problems_for("attention", f32)[0]);
  check("attention", "few_rows", problem_of_size("attention", f32, 1, 64));
  check("conv2d", "winograd_2", problems_for("conv2d", f32)[12]);
  check("conv2d", "few_channels", problems_for("conv2d", f32)[2]);
  check("mean", "last", problems_for("mean", f32)[0]);
  check("rmsnorm_bwd", "", problems_for("rmsnorm_bwd", f32)[0]);
}

TEST_F(Released, AMigrationNamesALineThatHasNothingLeftToActOn) {
  const std::string shown = succeed(
      "printf 'schedule(\"attention\", version=1)\\nresize(\"keys\", 48)\\n"
      "resize(\"weight_bits\", 32)' > old && "
      "\"$halyard\" show attention --schedule old --print schedule");
  EXPECT_THAT(shown, HasSubstr("old:3: warning: resize(\"weight_bits\", 32) has nothing left"));
  EXPECT_THAT(shown, HasSubstr("block_reduction(\"state.key\", 48, 1, 1024)"));
  EXPECT_THAT(shown, testing::Not(HasSubstr("old:2")));
}

TEST_F(Released, TheManifestChecksAndGivesItsRows) {
  const std::string manifest = "\"$source\"/tests/released/manifest.yaml";
  EXPECT_THAT(succeed("\"$halyard\" check " + manifest), testing::Not(HasSubstr("error:")));
  EXPECT_EQ(succeed("\"$halyard\" bench --list --manifest " + manifest + " | wc -l"), "263\n");
}

// attention has gained inputs and parameters since, and so has another definition.
TEST_F(Released, EveryWinnerInTheRecordsIsApplied) {
  const std::string files = " \"$source\"/tests/released/*.jsonl";
  succeed("cat" + files + " > all.jsonl");
  const std::vector<internal::Record> records = internal::read_records(scratch.path / "all.jsonl");
  EXPECT_EQ(std::to_string(records.size()) + "\n", succeed("wc -l < all.jsonl"));
  internal::Winners winners({scratch.path / "all.jsonl"}, {});
  std::map<std::string, size_t> applied, expected;
  for (const internal::Record& r : internal::winners_of(records)) ++expected[r.key.op];
  for (const auto& [op, count] : expected) {
    const internal::CatalogEntry entry = internal::find_operator(op);
    for (const DType dtype : {f32, f16, bf16}) {
      for (const auto& variant : internal::variants_of(entry.interface(), {dtype, {}})) {
        const auto usual = entry.scheduled(variant, {internal::Arch::x86_64, runtime::Isa::avx2});
        applied[op] += winners.replacing(entry, *usual).size();
      }
    }
  }
  EXPECT_EQ(applied, expected);
  EXPECT_GT(expected["attention"], 0);
}

}  // namespace
}  // namespace halyard::test::released_test
