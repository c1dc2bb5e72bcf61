// Nothing of the user's is lost, and nothing that is damaged is trusted.
#include <gmock/gmock.h>

#include "base/cache.h"
#include "tests/support/commands.h"

namespace halyard::test::files_test {
namespace {

using testing::HasSubstr;

class Files : public Commands {
 protected:
  const std::string generate = "\"$halyard\" generate relu --dtype f32 --isa baseline --name t ";
};

TEST_F(Files, ALibraryReplacesOnlyItsOwn) {
  for (const char* name : {"t.h", "libt.a", "libt.so"}) {
    scratch.write(name, "mine");
    EXPECT_THAT(refuse(generate + "--shared -o ."), HasSubstr("was not written by Halyard"));
    EXPECT_EQ(succeed(std::string("ls -A; cat ") + name + "; rm " + name),
              name + std::string("\nmine"));
  }
  succeed(generate + "--shared -o .");
  succeed(generate + "silu --shared -o .");
  EXPECT_THAT(scratch.read("t.h"), HasSubstr("t_silu"));
}

TEST_F(Files, NoOutputReplacesAnInputUnderAnyName) {
  succeed("cp \"$source\"/ops/ops_manifest.yaml m.yaml; ln -s m.yaml soft");
  for (const std::string name : {"m.yaml", "./m.yaml", "soft"}) {
    EXPECT_THAT(refuse("\"$halyard\" bench --list --manifest m.yaml --json " + name),
                HasSubstr("it is one of the inputs"));
  }
  succeed("cmp \"$source\"/ops/ops_manifest.yaml m.yaml");
}

TEST_F(Files, AWriteThatIsCutShortLeavesTheOldFile) {
  scratch.write("rows.json", "old");
  for (const char* signal : {"trap '' XFSZ; ", ""}) {
    EXPECT_NE(
        scratch
            .run(signal +
                 std::string("ulimit -f 8; \"$halyard\" bench --list --json rows.json > /dev/null"))
            .status,
        0);
    EXPECT_EQ(succeed("ls -A; cat rows.json"), "rows.json\nold");
  }
}

class Cache : public testing::Test {
 protected:
  Cache() { setenv("HALYARD_CACHE", scratch.path.c_str(), 1); }
  ~Cache() override {
    usual != nullptr ? setenv("HALYARD_CACHE", usual, 1) : unsetenv("HALYARD_CACHE");
    unsetenv("HALYARD_CACHE_MB");
  }

  static std::string name_of(char letter) { return std::string(32, letter) + ".o"; }

  std::string get(char letter, const std::string& content) {
    return internal::read_cached(internal::cached(name_of(letter), [&](const internal::Path& in) {
      internal::write_file(in / name_of(letter), {content});
      ++made;
    }));
  }

  const char* usual = getenv("HALYARD_CACHE");
  Scratch scratch;
  int made = 0;
};

TEST_F(Cache, AnEntryThatIsDamagedIsMadeAgain) {
  get('b', "other");
  get('a', "content");
  const std::string whole = scratch.read(name_of('a'));
  for (const std::string& damaged : {std::string(), whole.substr(0, 20), "C" + whole.substr(1),
                                     whole + "\n", scratch.read(name_of('b'))}) {
    scratch.write(name_of('a'), damaged);
    made = 0;
    EXPECT_EQ(get('a', "content"), "content");
    EXPECT_EQ(get('a', "content"), "content");
    EXPECT_EQ(made, 1);
  }
}

TEST_F(Cache, ThoseThatWereUsedLongestAgoGoFirst) {
  setenv("HALYARD_CACHE_MB", "1", 1);
  for (const char letter : {'a', 'b', 'c'}) get(letter, std::string(400'000, letter));
  scratch.run("touch -d '3 days ago' a*.o b*.o; touch -d '2 days ago' c*.o");
  get('a', "");
  get('d', "");
  EXPECT_EQ(scratch.run("ls *.o | cut -c1 | xargs").output, "a c d\n");
}

TEST_F(Cache, TheCommandShowsItAndClearsNothingElse) {
  get('a', std::string(300'000, 'a'));
  scratch.write("mine.o", "mine");
  EXPECT_THAT(scratch.run("\"$halyard\" cache").output, HasSubstr("1 entries, 0.3 MB of 1000 MB"));
  EXPECT_THAT(scratch.run("\"$halyard\" cache --clear").output, HasSubstr("0 entries"));
  EXPECT_EQ(scratch.run("ls *.o").output, "mine.o\n");
}

}  // namespace
}  // namespace halyard::test::files_test
