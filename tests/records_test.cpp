// Tuning records, the search, and the test that a winner must pass. Nothing here is compiled or
// timed.
#include "generators/internal/tuner/records.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/text.h"
#include "generators/internal/measure/race.h"
#include "tests/support/commands.h"

namespace halyard::test::records_test {
namespace {

using namespace internal;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::ThrowsMessage;

// As the first version of the format has it.
const std::string kWinner =
    R"({"version":1,"status":"winner","label":"a","knobs":{"vectors":4},"gain":1.25,"seconds":0.001,)"
    R"("op":"relu","definition":"d","type":"f32","shape":{"N":8,"rows":2},"target":"avx2",)"
    R"("device":"A CPU, 2 threads","schedule":"s","time":1000})";

class Records : public Commands {
 protected:
  std::vector<Record> parse(const std::string& text) { return parse_records(text, "r", warnings); }

  std::vector<std::string> warnings;
};

TEST_F(Records, AreWrittenAsTheyAreRead) {
  const Record r = parse(kWinner).at(0);
  EXPECT_EQ(r.key,
            (RecordKey{"relu", "d", "f32", {{"N", 8}, {"rows", 2}}, "avx2", "A CPU, 2 threads"}));
  EXPECT_EQ(r.knobs, (Knobs{{"vectors", 4}}));
  RecordFile(scratch.path / "r").append(r);
  EXPECT_EQ(scratch.read("r"), kWinner + "\n");
}

TEST_F(Records, ThoseOfTheBuiltInOperatorsOpenWhole) {
  const std::string text = succeed("cat \"$source\"/schedules/tuned/*.jsonl");
  EXPECT_THAT(winners_of(parse(text)), SizeIs(std::ranges::count(text, '\n')));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Records, JoinAsTheyAreSaved) {
  EXPECT_THAT(parse("\xef\xbb\xbf" + kWinner + "\r\n\r\n\xef\xbb\xbf" + kWinner + kWinner + " \n"),
              SizeIs(3));
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Records, LoseOnlyALineThatWasCutShort) {
  for (size_t length = 1; length < kWinner.size(); ++length) {
    const std::string cut = kWinner + "\n" + kWinner.substr(0, length);
    warnings.clear();
    ASSERT_THAT(parse(cut + kWinner), SizeIs(2)) << length;
    EXPECT_THAT(warnings, ElementsAre("r:2: warning: a record was cut short, and is passed over"));
  }
  const std::string cut = kWinner + "\n" + kWinner.substr(0, 50) + std::string(9, '\0');
  scratch.write("r", cut);
  RecordFile(scratch.path / "r").append(parse(kWinner).at(0));
  EXPECT_EQ(scratch.read("r"), cut + "\n" + kWinner + "\n");
}

TEST_F(Records, RefuseWhatIsNotOne) {
  const auto with = [](const std::string& from, const std::string& to) {
    std::string text = kWinner;
    replace_all(text, from, to);
    return text;
  };
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"ops:", "r:2: this is not a tuning record"},
           {"[1]", "r:2: this is not a tuning record"},
           {with("\"version\":1", "\"version\":2"),
            "has version '2', and this release reads version 1"},
           {with("\"op\"", "\"po\""), "\"op\" must be a string"},
           {with(":4}", ":4.5}"), "'vectors' must be a whole number"},
           {with("1.25", "0"), "\"gain\" must be between"},
           {with("winner", "champion"), "no status 'champion'"},
           {std::string(1000, '['), "nested more than 8 deep"},
           {"{" + std::string(100000, ' ') + "}", "longer than 65536 bytes"}}) {
    EXPECT_THAT([&] { parse(kWinner + "\n" + line); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
}

TEST_F(Records, GiveTheSameWinnersInAnyOrder) {
  const auto verdict = [&](int time, double gain, std::vector<int64_t> overrules = {}) {
    Record r = parse(kWinner).at(0);
    r.time = time, r.gain = gain, r.overrules = std::move(overrules);
    if (gain == 0) r.status = Record::Status::no_winner;
    return r;
  };
  const auto best = [](std::vector<Record> records) {
    std::set<double> gains;
    for (size_t i = 0; i < records.size(); ++i) {
      std::ranges::rotate(records, records.begin() + 1);
      const std::vector<Record> winners = winners_of(records);
      gains.insert(winners.empty() ? 0 : winners.at(0).gain);
    }
    return gains;
  };
  EXPECT_THAT(best({verdict(1, 1.5), verdict(2, 1.2), verdict(3, 0)}), ElementsAre(1.5));
  EXPECT_THAT(best({verdict(1, 1.5), verdict(2, 1.2), verdict(3, 1.1, {1})}), ElementsAre(1.2));
  EXPECT_THAT(best({verdict(1, 1.5), verdict(2, 0, {1})}), ElementsAre(0));
}

TEST(Verdict, NeedsAMarginAndNearlyEveryRound) {
  const Samples fallback(9, 1.0);
  EXPECT_TRUE(is_faster({.9, .9, .9, .9, .9, .9, .9, .9, 2}, fallback));
  EXPECT_FALSE(is_faster({.5, .5, .5, .5, .5, .5, .5, 1.1, 1.1}, fallback));
  EXPECT_FALSE(is_faster(Samples(9, 0.99), fallback));
  EXPECT_FALSE(is_faster({.5, .5, .5}, {1, 1, 1}));
}

const Space kSpace{{{"a", {1, 2, 4, 8, 16}},
                    {"b", {8, 1, 2, 4}},
                    {"c", {3, 1, 2, 4, 5, 6}},
                    {"d", {0, 1}},
                    {"e", {1, 2, 4}}}};

TEST(Search, TriesEachAllowedPointOnce) {
  const Space space{{kSpace.knobs[0], kSpace.knobs[1]}};
  for (const Strategy strategy : {Strategy::model, Strategy::random}) {
    std::mt19937 rng(0);
    Results results;
    const auto allowed = [](const Space::Point& point) { return point[0] != 1; };
    for (int round = 0; round < 10; ++round) {
      for (const Space::Point& point : propose(strategy, space, results, allowed, 2, rng))
        EXPECT_TRUE(allowed(point) &&
                    results.emplace(point, point[1] == 2 ? INFINITY : 1.0).second);
    }
    EXPECT_THAT(results, SizeIs(15));
  }
}

TEST(Search, FindsTheFewPointsThatAHugeSpaceHas) {
  const Space space{{20, kSpace.knobs[0]}, {Space::Point(20, 1), Space::Point(20, 3)}};
  std::mt19937 rng(0);
  EXPECT_THAT(propose(
                  Strategy::model, space, {}, [](const auto&) { return true; }, 9, rng),
              testing::UnorderedElementsAreArray(space.only));
}

TEST(Search, BeatsRandomOnMadeUpLandscapes) {
  std::map<Strategy, double> regret;
  for (unsigned seed = 0; seed < 20; ++seed) {
    for (const Strategy strategy : {Strategy::model, Strategy::random}) {
      std::mt19937 rng(seed);
      Knobs ideal;
      for (const auto& [name, values] : kSpace.knobs) ideal[name] = values[rng() % values.size()];
      // A bowl, in which two of the knobs interact.
      const auto cost = [&](const Space::Point& point) {
        const Knobs knobs = kSpace.settings(point);
        const auto off = [&](const std::string& k) {
          return std::log((knobs.at(k) + 1.0) / (ideal[k] + 1));
        };
        double sum = 0.2 * std::abs(off("a") + off("b"));
        for (const auto& knob : knobs) sum += 0.15 * std::abs(off(knob.first));
        return sum;
      };
      Results results;
      double least = cost(kSpace.origin());
      while (results.size() < 24) {
        for (const auto& point :
             propose(strategy, kSpace, results, [](const auto&) { return true; }, 2, rng)) {
          results[point] = std::exp(cost(point) - cost(kSpace.origin()) +
                                    std::normal_distribution(0.0, 0.02)(rng));
          least = std::min(least, cost(point));
        }
      }
      regret[strategy] += least;
    }
  }
  EXPECT_LT(regret[Strategy::model], regret[Strategy::random] / 3);
}

}  // namespace
}  // namespace halyard::test::records_test
