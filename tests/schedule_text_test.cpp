// Schedules as text.
#include <gtest/gtest.h>

#include <regex>

#include "dsl/halyard.h"
#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/schedule/log.h"
#include "tests/support/callable.h"

namespace halyard::test::schedule_text_test {
namespace {

const std::string kClean = R"(schedule("rmsnorm", version=2)
rows = knob("rows", [4, 1, 2])
split("y.row", rows)
split("y.col", (rows + 4) * lanes // 4)
)";

std::string reprinted(const std::string& text) {
  Schedule s = customize("rmsnorm");
  s.load(text, "mine.py");
  return s.text();
}

TEST(ScheduleText, EveryBuiltInScheduleLoadsAsItselfOnAnotherInstructionSet) {
  using namespace internal;
  for (const std::string& op : kOperators) {
    const CatalogEntry entry = find_operator(op);
    const Target wide{Arch::x86_64, Isa::avx512}, narrow{Arch::aarch64, Isa::baseline};
    const Variant variant{f32, settings_for(op)};
    const auto loaded = entry.unscheduled(variant, narrow),
               direct = entry.scheduled(variant, narrow);
    Schedule(loaded).load(entry.scheduled(variant, wide)->text());
    EXPECT_EQ(loaded->text(), direct->text());
    EXPECT_EQ(print_tree(loaded->nest()), print_tree(direct->nest()));
  }
}

// --knob sets a name in all of an operator's kernels.
TEST(ScheduleText, ABuiltInKnobHasTheSameValuesInEveryKernel) {
  using namespace internal;
  for (const std::string& op : kOperators) {
    const CatalogEntry entry = find_operator(op);
    std::map<std::string, std::set<int>> seen;
    for (const Variant& variant : variants_of(entry.interface(), {bf16, settings_for(op)})) {
      const auto log = entry.scheduled(variant, host_target());
      for (const Knob& knob : log->knobs()) {
        const std::set<int> values(knob.values.begin(), knob.values.end());
        EXPECT_EQ(seen.emplace(knob.name, values).first->second, values) << op << " " << knob.name;
      }
    }
  }
}

TEST(ScheduleText, AChosenKnobIsKept) {
  Schedule s = customize("rmsnorm", {.knobs = {{"rows", 2}}});
  s.load(kClean);
  EXPECT_THAT(s.text(), testing::HasSubstr("rows = knob(\"rows\", [2, 4, 1])"));
}

// Printing a schedule keeps only the branch that its C++ took.
TEST(ScheduleText, AKnobThatNoDirectiveUsesCannotBeSet) {
  const std::string text = kClean + "stream = knob(\"stream\", [1, 0])\n";
  EXPECT_NO_THROW(customize("rmsnorm", {.knobs = {{"stream", 1}}}).load(text));
  EXPECT_THAT(
      [&] {
        Schedule s = customize("rmsnorm", {.knobs = {{"stream", 0}}});
        s.load(text);
        s.lowered();
      },
      refuses("the knob stream is set to 0, but no directive"));
}

TEST(ScheduleText, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const auto with = [](const char* pattern, const char* replacement) {
    return std::regex_replace(kClean, std::regex(pattern), replacement);
  };
  std::string utf16 = "\xff\xfe";
  for (const char c : with("\n", "\r\n")) utf16 += {c, '\0'};
  for (const std::string& text :
       {kClean, "\xef\xbb\xbf" + kClean, utf16, with("\n", "\r\n"), with("\n", "\r"),
        with("\n$", ""), with("\"", "'"), with(", ", ",\n\t"), with("\n", "  # caf\xc3\xa9 (\n\n"),
        with("\n", ";"), with("split", "SPLIT"), with("split", "s.split"), with(" ", "\xc2\xa0"),
        with("2\\]", "2,]"), with("//", "/")}) {
    EXPECT_EQ(reprinted(text), kClean) << text;
  }
}

TEST(ScheduleText, FaultsAreNamedWithTheirLine) {
  const std::string start = "schedule(\"rmsnorm\", version=1)\n";
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"", "mine.py:1: a schedule starts with"},
      {"schedule('rmsnorm', version=3)", "has version 3, and this release reads versions 1 to 2"},
      {"schedule('rope', version=1)", "is for 'rope', not rmsnorm"},
      {start + "\r\n\r\nspilt('y.row', 2)",
       "mine.py:4: no directive 'spilt'; did you mean 'split'?"},
      {start + "split('y.row')", "mine.py:2: expected split(loop, factor)"},
      {start + "split(y.row, 2)", "go in quotes"},
      {start + "split('y.row, 2)", "a closing quote"},
      {start + "split('y.row', 2", "found the end"},
      {start + "split('y.row', 2.5)", "found '.5)'"},
      {start + "split('y.row', 0)", "the factor is 0"},
      {start + "split('y.row', 4 // 0)", "cannot divide 4 by 0"},
      {start + "split('y.row', 99999999999)", "a number below 2^31"},
      {start + "split('y.row', 65536 * 65536)", "too large"},
      {start + "split('y.row', " + std::string(100000, '('), "nested more than 16 deep"},
      {start + "n = knob('n', [])", "has no values"},
      {start + "n = 4", "only a knob"},
      {start + "import os", "expected '('"},
      {start + std::string("parallel('y\0\x1b.row')", 19), "no stage 'y\\x00\\x1b'"},
      {start + std::string(2 << 20, ' '), "larger than 1048576 bytes"}};
  for (const auto& fault : faults)
    EXPECT_THAT([&] { reprinted(fault.first); }, refuses(fault.second));
}

TEST(ScheduleText, DamagedTextIsLoadedOrRefused) {
  std::mt19937 rng(5);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text = kClean;
    text.replace(rng() % text.size(), rng() % 3, rng() % 2,
                 rng() % 2 == 0 ? kClean[rng() % kClean.size()] : static_cast<char>(rng()));
    try {
      const std::string once = reprinted(text);
      EXPECT_EQ(reprinted(once), once);
    } catch (const Error& e) {
      EXPECT_THAT(e.what(), testing::StartsWith("mine.py:"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace halyard::test::schedule_text_test
