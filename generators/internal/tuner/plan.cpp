// A directory of compiled candidates, with plan.json to say what they are. It holds code and the
// runtime's tables, so it serves only the build of Halyard that wrote it.
#include "base/cache.h"
#include "base/embedded.h"
#include "base/outputs.h"
#include "base/text.h"
#include "generators/internal/measure/child.h"
#include "generators/internal/tuner/subject.h"

namespace halyard::internal {
namespace {

constexpr int kPlanVersion = 1;
constexpr const char* kPlanName = "plan.json";

using Candidates = std::map<Space::Point, Candidate>;
using SignatureWords = std::array<int16_t, sizeof(runtime::Signature) / 2>;

// With no results to go by, the model spreads its points over the space.
std::vector<Space::Point> points_to_export(const Space& space, size_t count) {
  std::mt19937 random(0);
  const bool takes_all = space.size() <= static_cast<double>(count + 1);
  std::vector<Space::Point> points = propose(
      takes_all || count > 64 ? Strategy::random : Strategy::model, space, {},
      [](const Space::Point&) { return true; }, count, random);
  points.insert(points.begin(), space.origin());
  return points;
}

OutputFile plan_file(const Path& directory, std::string_view text) {
  return {directory / kPlanName, {text}, [](std::string_view old) {
            return old.starts_with(R"({"version":)") && old.find(R"(,"build":")") != old.npos &&
                   old.find(R"(,"subjects":[)") != old.npos;
          }};
}

std::string digest_of(const Candidate& c) {
  return c.status == Record::Status::ok ? digest(read_cached(c.kernel.library)) : "";
}

Json json_of(const Subject& s, const Candidates& candidates) {
  Json tensors = Json::array(), built = Json::array();
  for (const auto& t : s.problem.tensors) tensors.push_back(t ? Json{t->dtype, t->shape} : Json());
  for (const auto& [point, c] : candidates)
    built.push_back({point, c.status, c.message, c.kernel.function, c.schedule, digest_of(c)});
  return {{"title", s.title},
          {"label", s.label},
          {"key", s.key},
          {"backend", s.machine.backend},
          {"isa", s.machine.isa},
          {"signature", std::bit_cast<SignatureWords>(s.problem.signature)},
          {"tensors", tensors},
          {"params", s.problem.params},
          {"packed", s.problem.packed},
          {"knobs", s.space.knobs},
          {"exact", s.exact},
          {"candidates", built}};
}

Subject subject_of(const Json& json, const Path& directory) {
  Problem problem{std::bit_cast<runtime::Signature>(json.at("signature").get<SignatureWords>()),
                  {},
                  json.at("params"),
                  json.at("packed")};
  for (const Json& t : json.at("tensors")) {
    problem.tensors.emplace_back();
    if (!t.is_null()) problem.tensors.back() = {t.at(0), t.at(1)};
  }
  Space space{json.at("knobs")};
  const auto candidates = std::make_shared<Candidates>();
  for (const Json& c : json.at("candidates")) {
    space.only.insert(c.at(0).get<Space::Point>());
    const std::string function = c.at(3);
    const Candidate& added = (*candidates)[c.at(0)] = {
        c.at(1), c.at(2), {directory / (function + ".so"), function}, c.at(4)};
    if (!function.empty() && !exists(added.kernel.library))
      fail("{} is missing", quote(added.kernel.library.string()));
    if (!function.empty() && c.at(5) != digest(read_file(added.kernel.library)))
      fail("{} is damaged: export it again", quote(added.kernel.library.string()));
  }
  return {json.at("title"),
          json.at("label"),
          json.at("key"),
          {json.at("backend"), json.at("isa")},
          problem,
          space,
          json.at("exact"),
          [=](const Space::Point& point) { return candidates->at(point); },
          [=](const Space::Point& point) { return candidates->at(point).schedule; }};
}

}  // namespace

void export_plan(const std::vector<Subject>& subjects, size_t count, int jobs, bool quiet,
                 const Path& directory) {
  std::error_code error;
  create_directories(directory, error);
  if (error) fail("cannot create {}: {}", quote(directory.string()), error.message());
  check_writable({plan_file(directory, {})});
  Json all = Json::array();
  for (const Subject& subject : subjects) {
    Candidates candidates;
    std::vector<std::function<void()>> work;
    for (const Space::Point& point : points_to_export(subject.space, count)) {
      work.emplace_back([&, point, built = &candidates[point]] {
        *built = subject.build(point);
        if (built->status != Record::Status::ok) return;
        replace_files(
            {{directory / (built->kernel.function + ".so"), {read_cached(built->kernel.library)}}});
      });
    }
    run_jobs(work, jobs);
    all.push_back(json_of(subject, candidates));
    if (!quiet) {
      fmt::print(stderr, "[{}/{}] {}: {} candidates\n", all.size(), subjects.size(), subject.title,
                 candidates.size());
    }
  }
  const Json plan = {{"version", kPlanVersion},
                     {"build", build_fingerprint()},
                     {"digest", digest(to_text(all))},
                     {"subjects", all}};
  replace_files({plan_file(directory, to_text(plan))});
}

std::vector<Subject> import_plan(const Path& directory) {
  const std::string text = read_file(directory / kPlanName);
  return within((directory / kPlanName).string(), [&] {
    try {
      const Json plan = Json::parse(text);
      if (plan.at("version") != kPlanVersion || plan.at("build") != build_fingerprint())
        fail("another build of Halyard wrote it: export it again");
      if (plan.at("digest") != digest(to_text(plan.at("subjects"))))
        fail("it has been changed: export it again");
      std::vector<Subject> subjects;
      for (const Json& json : plan["subjects"]) subjects.push_back(subject_of(json, directory));
      return subjects;
    } catch (const Json::exception&) {
      fail("it is damaged: export it again");
    }
  });
}

}  // namespace halyard::internal
