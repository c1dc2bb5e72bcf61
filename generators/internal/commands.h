// The program's commands, apart from their flags.
#pragma once

#include <string>
#include <vector>

#include "dsl/internal/driver/catalog.h"
#include "generators/internal/archive.h"
#include "generators/internal/tuner/tuner.h"

namespace halyard::internal {

// The flags that say how operators are scheduled.
struct ScheduleFlags {
  std::vector<std::string> targets = {"cpu"};
  std::vector<std::string> files;  // each replaces the schedule of the operator that it names
  std::vector<std::string> knobs;  // NAME=VALUE
  bool automatic = false;
};

// Each once, in order.
std::vector<Backend> find_backends(const ScheduleFlags& flags);
// For a command that takes one.
Backend find_backend(const ScheduleFlags& flags);
std::vector<CatalogEntry> find_entries(const std::vector<std::string>& ops,
                                       const ScheduleFlags& flags,
                                       const Destination& destination = {});

// "bf16" or "bf16:Table=f32", and flags like "interleaved=true".
Variant parse_variant(const std::string& dtype, const std::vector<std::string>& settings);
std::pair<std::string, std::string> split_setting(const std::string& text);

// The flags that pick workloads.
struct WorkloadFlags {
  std::string manifest;                // by default, Halyard's own
  std::vector<std::string> workloads;  // in YAML, in place of the manifest's
  std::vector<std::string> ops, labels, dtypes;
};

// The flags that say how a model is read and partitioned.
struct ModelFlags {
  std::string file;
  std::vector<std::string> backends = {"halyard"}, dims, shapes, settings = {}, bounds = {},
                           outputs = {};
};
// "batch=8". A model's name may have an = of its own.
std::pair<std::string, int64_t> split_size(const std::string& flag);

struct Row;
// One for each distinct call of an operator.
std::vector<Row> find_rows(const ModelFlags& flags, Backend backend);
// There is at least one.
std::vector<Row> find_rows(const WorkloadFlags& flags);
// One for each row.
std::vector<Subject> find_subjects(const std::vector<Row>& rows, const ScheduleFlags& flags,
                                   double time_limit);

struct ListCommand {
  bool markdown = false;
};

struct ShowCommand {
  std::string op, dtype = "f32", platform, arch, isa, print;
  std::vector<std::string> variant;
  ScheduleFlags schedule;
  bool unscheduled = false;
};

struct GenerateCommand {
  std::vector<std::string> ops, dtypes = {"f32"}, variant;
  ArchiveOptions archive = {"ops", ""};
  bool own = false;
  std::string scheduled_as, emulation;
  ScheduleFlags schedule;
};

struct CompileCommand {
  ModelFlags model;
  ArchiveOptions archive = {"model", ""};
  std::string target = "cpu", drawing;
  bool explain = false, check = false, profile = false;
  // For those last two.
  std::string inputs;
  std::vector<std::string> sizes;
};

struct RunCommand {
  std::string op, input, output;
  std::vector<std::string> settings;
  ScheduleFlags schedule;
  bool in_place = false;
  int threads = 0;
};

struct CheckCommand {
  std::string manifest;
};

struct CacheCommand {
  bool clear = false;
};

struct BenchCommand {
  WorkloadFlags workloads;
  ScheduleFlags schedule;
  std::vector<std::string> records;
  std::string json, html;
  std::vector<double> ceilings;  // in GFLOP/s and GB/s, in place of measuring them
  int threads = 0;
  bool list = false, quiet = false;
};

struct TuneCommand {
  WorkloadFlags workloads;
  ModelFlags model;
  ScheduleFlags schedule;
  TuneOptions options;
  std::string directory;  // to export to
};

void execute(const ListCommand& command);
void execute(const ShowCommand& command);
void execute(const GenerateCommand& command);
void execute(const CompileCommand& command);
void execute(const RunCommand& command);
void execute(const CheckCommand& command);
void execute(const CacheCommand& command);
void execute(const BenchCommand& command);
void execute(const TuneCommand& command);

}  // namespace halyard::internal
