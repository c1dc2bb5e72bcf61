// `halyard bench`.
#include "base/outputs.h"
#include "generators/internal/bench/report.h"
#include "generators/internal/commands.h"

namespace halyard::internal {
namespace {

constexpr RaceRules kRules = {7, 41, 0.4};

// The default, and then this device's winner if there is one.
std::vector<Space::Point> contenders(const Subject& subject, const std::vector<Record>& winners) {
  const auto winner = std::ranges::find(winners, subject.key, &Record::key);
  if (winner == winners.end() || subject.has_outgrown(*winner)) return {subject.space.origin()};
  return {subject.space.origin(), *subject.space.find(winner->knobs)};
}

// Each kernel once, and all at once, so that the timing has a quiet machine.
void compile_ahead(const std::vector<Subject>& subjects, const std::vector<Record>& winners) {
  std::set<std::tuple<std::string, std::string, Space::Point>> seen;
  std::vector<std::function<void()>> jobs;
  for (const Subject& s : subjects) {
    for (const Space::Point& point : contenders(s, winners)) {
      if (seen.emplace(s.key.definition, s.key.type, point).second)
        jobs.emplace_back([&s, point] { s.build(point); });
    }
  }
  run_jobs(jobs, 0);
}

void measure(const Subject& subject, const std::vector<Record>& winners, Measured& m) {
  std::vector<KernelFile> kernels;
  for (const Space::Point& point : contenders(subject, winners)) {
    const Candidate built = subject.build(point);
    if (built.status != Record::Status::ok) fail("{}", built.message);
    kernels.push_back(built.kernel);
  }
  RaceRules rules = kRules;
  rules.exact = subject.exact;
  const std::vector<Samples> samples = race(subject.problem, subject.machine, kernels, rules);
  m.samples = samples.back();
  if (samples.size() > 1) m.gain = median_ratio(samples[0], samples[1]);
}

void measure_all(const BenchCommand& command, const std::vector<Row>& rows, Report& report) {
  const auto say = [&](const std::string& text) {
    if (!command.quiet) fmt::print(stderr, "{}\n", text);
  };
  std::vector<Record> records;
  for (const std::string& file : command.records)
    std::ranges::move(read_records(file), std::back_inserter(records));
  const Target target = host_target(find_backend(command.schedule));
  const Machine machine{target.backend, target.isa, command.threads};
  report.target = target.name();
  report.device = identify(machine);

  std::vector<Subject> subjects = find_subjects(rows, command.schedule, 0);
  for (Subject& subject : subjects) {
    subject.machine.threads = command.threads;
    subject.key.device = report.device.name;
  }
  report_stale(subjects, records);
  std::vector<Record> winners;
  for (const Subject& s : subjects) {
    for (const Record& r : winners_for(records, s.key, s.defaults)) {
      if (r.key == s.key) winners.push_back(r);
    }
  }
  const auto is_of_another = [&](const Record& r) { return r.key.device != report.device.name; };
  if (const auto others = std::ranges::count_if(winners_of(records), is_of_another); others > 0)
    fmt::print(stderr, "{} winners are left out, as they are not of {}\n", others,
               quote(report.device.name));
  say("Compiling what is not in the cache");
  compile_ahead(subjects, winners);
  const std::vector<double>& given = command.ceilings;
  if (given.empty()) say("Measuring the ceilings");
  report.ceilings = given.empty() ? measure_ceilings(machine, report.device)
                                  : Ceilings{given[0] * 1e9, given[1] * 1e9, given[2] * 1e9};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (subjects[i].machine.backend != target.backend) {
      say(rows[i].title() + " runs only on the host, and is left out");
      continue;
    }
    say(fmt::format("[{}/{}] {}", i + 1, rows.size(), rows[i].title()));
    Measured& m = report.rows.emplace_back(Measured{rows[i]});
    m.row.problem = subjects[i].problem;
    try {
      measure(subjects[i], winners, m);
    } catch (const Error& e) {
      m.fault = e.what();
      fmt::print(stderr, "{}: {}\n", rows[i].title(), m.fault);
    }
  }
}

std::string text_of(const Report& report, bool list) {
  std::vector<std::vector<std::string>> lines = {
      list ? std::vector<std::string>{"operator", "workload", "type", "MB", "MFLOP"}
           : report.headings()};
  for (const Measured& m : report.rows) {
    const Row& row = m.row;
    lines.push_back(list ? std::vector{row.op, row.label, name_of(row.dtype),
                                       fmt::format("{:.2f}", row.cost.bytes / 1e6),
                                       fmt::format("{:.2f}", row.cost.flops / 1e6)}
                         : report.cells(m));
  }
  return (list ? "" : report.machine_text() + "\n\n") + table_text(lines);
}

}  // namespace

void execute(const BenchCommand& command) {
  const std::vector<Row> rows = find_rows(command.workloads);
  // Before the minutes that measuring may take.
  for (const std::string& file : command.records) note_input(file);
  for (const std::string& file : command.schedule.files) note_input(file);
  if (!command.json.empty() && command.json == command.html)
    fail("--json and --html name the same file");
  std::vector<OutputFile> files;
  for (const std::string& path : {command.json, command.html}) {
    if (!path.empty() && path != "-") files.push_back({path, {}});
  }
  check_writable(files);

  Report report{};
  if (command.list) {
    for (const Row& row : rows) report.rows.push_back({row});
  } else {
    measure_all(command, rows, report);
  }
  if (command.json != "-" && command.html != "-") fmt::print("{}", text_of(report, command.list));
  for (const auto& [path, write] :
       {std::pair(command.json, &json_text), {command.html, &html_text}}) {
    if (path == "-") fmt::print("{}", write(report));
    if (path != "-" && !path.empty()) replace_files({{path, {write(report)}}});
  }
  const auto failed =
      std::ranges::count_if(report.rows, [](const Measured& m) { return !m.fault.empty(); });
  if (failed > 0) fail("{} rows could not be timed", failed);
}

}  // namespace halyard::internal
