#include "generators/program.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>

#include "generators/internal/commands.h"
#include "generators/internal/tuner/flags.h"

namespace halyard {
namespace {

using internal::add_threads_flag;
using internal::ScheduleFlags;

// A flag that may be repeated, and that does not swallow the operators after it.
CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<std::string>& values,
                      const std::string& type, const std::string& help) {
  return app.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
}

void add_schedule_flags(CLI::App& app, ScheduleFlags& flags) {
  add_list(app, "--target", flags.targets, "LIST",
           "Of cpu (default), cuda, opencl; only generate takes several")
      ->delimiter(',');
  add_list(app, "--schedule", flags.files, "FILE",
           "Use this schedule for the operator that it names");
  add_list(app, "--knob", flags.knobs, "NAME=VALUE", "Set a knob of the schedule");
  app.add_flag("--auto", flags.automatic,
               "Use the automatic schedule, even for an operator that has its own")
      ->excludes("--schedule");
}

void add_jobs_flag(CLI::App& app, int& jobs) {
  app.add_option("-j,--jobs", jobs, "Kernels to compile at once (default: one for each CPU)")
      ->check(CLI::Range(1, 256));
}

void add_workload_flags(CLI::App& app, internal::WorkloadFlags& flags) {
  app.add_option("operators", flags.ops, "By default, all of the manifest's")->delimiter(',');
  app.add_option("--manifest", flags.manifest, "By default, Halyard's own")->type_name("FILE");
  add_list(app, "--label", flags.labels, "PATTERN",
           "Only the workloads with such a label: '*-decode'");
  add_list(app, "--dtype", flags.dtypes, "LIST", "Only in these types")->delimiter(',');
  add_list(app, "--workload", flags.workloads, "YAML",
           "In place of the manifest's: '{x_shape: [8, 4096], dtypes: [bf16]}'");
}

void add_list(CLI::App& app, internal::ListCommand& list) {
  app.add_subcommand("list", "Print the operators and their signatures")
      ->callback([&] { execute(list); })
      ->add_flag("--markdown", list.markdown, "As a reference page, with the stages and loops");
}

void add_destination_flags(CLI::App& app, std::string& platform, std::string& arch) {
  app.add_option("--platform", platform,
                 "linux (default), musl, windows, wasm, macos, ios or android")
      ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
  app.add_option("--arch", arch,
                 "x86_64, aarch64 or wasm32 (default: this machine's, or the platform's only one)");
}

void add_show(CLI::App& app, internal::ShowCommand& c) {
  CLI::App& show = *app.add_subcommand("show", "Print an operator's signature, loops and schedule");
  show.add_option("operator", c.op)->required();
  show.add_option("--dtype", c.dtype,
                  "f32 (default), f16, bf16 or f64; or a mixture: bf16:Table=f32");
  add_list(show, "--variant", c.variant, "NAME=VALUE", "Which loop structure: interleaved=true");
  add_destination_flags(show, c.platform, c.arch);
  show.add_option(
      "--isa", c.isa,
      fmt::format("One of {} (default: this machine's best)", fmt::join(runtime::kIsaNames, ", ")));
  add_schedule_flags(show, c.schedule);
  show.add_flag("--unscheduled", c.unscheduled, "As it is before any schedule")
      ->excludes("--schedule");
  show.add_option("--print", c.print, "Print just this")
      ->transform(
          CLI::IsMember({"loops", "schedule", "notes", "lowered", "assembly"}, CLI::ignore_case));
  show.callback([&] { execute(c); });
}

void add_archive_flags(CLI::App& app, internal::ArchiveOptions& c) {
  app.add_option("-o,--output", c.directory, "The directory")->type_name("DIR")->required();
  app.add_option("--name", c.name,
                 "The library's name, and its functions' prefix (default: " + c.name + ")");
  add_destination_flags(app, c.platform, c.arch);
  add_list(app, "--isa", c.isas, "LIST",
           fmt::format("Of {}, native (default: all)", fmt::join(runtime::kIsaNames, ", ")))
      ->delimiter(',');
  app.add_flag("--shared", c.shared, "Write DIR/libNAME.so as well, or for Windows NAME.dll");
  CLI::Option* records =
      add_list(app, "--records", c.records, "FILE", "Build in the winners of `tune`");
  add_list(app, "--device", c.devices, "TEXT", "Only those of a device with this in its name")
      ->needs(records);
  add_jobs_flag(app, c.jobs);
  app.add_flag("-q,--quiet", c.quiet, "Show no progress");
}

void add_model_flags(CLI::App& app, internal::ModelFlags& flags, CLI::Option* file) {
  add_list(app, "--dim", flags.dims, "NAME=SIZE", "Fix a symbolic dimension: batch=1")
      ->delimiter(',')
      ->needs(file);
  add_list(app, "--bound", flags.bounds, "NAME=SIZE", "Limit a symbolic dimension: tokens=512")
      ->delimiter(',')
      ->needs(file);
  add_list(app, "--outputs", flags.outputs, "LIST", "Compute only these of the model's outputs")
      ->delimiter(',')
      ->needs(file);
  add_list(app, "--shape", flags.shapes, "INPUT=SIZES", "Fix an input's shape: x=1,3,224,224")
      ->needs(file);
  add_list(app, "--set", flags.settings, "OP.NAME=VALUE",
           "Set a parameter of each call of an operator: conv2d.winograd=0")
      ->needs(file);
  add_list(app, "--backends", flags.backends, "LIST",
           "Whose patterns to try, in order: halyard (default), cudnn,halyard, or none")
      ->delimiter(',')
      ->needs(file);
}

void add_generate(CLI::App& app, internal::GenerateCommand& c) {
  CLI::App& generate = *app.add_subcommand("generate", "Write a header and a static library");
  generate.add_option("operators", c.ops)->delimiter(',');
  generate.add_flag("--own", c.own, "Add each operator of this program that is not built in");
  add_archive_flags(generate, c.archive);
  add_list(generate, "--dtype", c.dtypes, "LIST",
           "Of f32 (default), f16, bf16, f64, or mixtures: bf16:Table=f32")
      ->delimiter(',');
  add_list(generate, "--variant", c.variant, "NAME=VALUE",
           "Only this loop structure: interleaved=false");
  add_schedule_flags(generate, c.schedule);
  // For the tests of an instruction set that the machine lacks. Not listed, and not to be relied
  // on.
  generate.add_option("--internal-emulation", c.emulation)->group("");
  generate.add_option("--internal-schedule-as", c.scheduled_as)->group("");
  generate.callback([&] {
    c.own |= c.ops.empty() && std::ranges::any_of(internal::operator_names(), internal::is_users);
    if (c.ops.empty() && !c.own) throw CLI::RequiredError("operators");
    execute(c);
  });
}

void add_compile(CLI::App& app, internal::CompileCommand& c) {
  CLI::App& compile = *app.add_subcommand(
      "compile", "Write a model as DIR/NAME.h, DIR/libNAME.a and DIR/NAME.safetensors");
  CLI::Option* file = compile.add_option("model", c.model.file, "An ONNX file")->required();
  add_archive_flags(compile, c.archive);
  compile.add_option("--target", c.target, "cpu (default), cuda or opencl");
  add_model_flags(compile, c.model, file);
  compile.add_flag("--explain", c.explain, "Print the groups, and why near matches were refused");
  compile.add_option("--draw", c.drawing, "Write the partitioned graph, for Graphviz")
      ->type_name("FILE");
  compile.add_flag("--check", c.check, "Run the library, and compare with ONNX Runtime");
  compile.add_flag("--profile", c.profile, "Run the library, and print the time of each step");
  CLI::Option* inputs =
      compile
          .add_option("--inputs", c.inputs,
                      "For those two: a safetensors file; by default, random ones")
          ->type_name("FILE");
  add_list(compile, "--at", c.sizes, "NAME=SIZE",
           "For those two: a symbolic dimension of the random inputs")
      ->delimiter(',')
      ->excludes(inputs);
  compile.callback([&] { execute(c); });
}

void add_run(CLI::App& app, internal::RunCommand& c) {
  CLI::App& run =
      *app.add_subcommand("run", "Apply an operator to the tensors of a safetensors file");
  run.add_option("operator", c.op)->required();
  run.add_option("input", c.input, "Its tensors, by name");
  run.add_option("-o,--output", c.output, "Where the outputs go")->type_name("FILE")->required();
  add_list(run, "--set", c.settings, "NAME=VALUE", "Set a parameter");
  run.add_flag("--in-place", c.in_place, "Let each output that can be its input");
  add_threads_flag(run, c.threads);
  add_schedule_flags(run, c.schedule);
  run.callback([&] { execute(c); });
}

void add_check(CLI::App& app, internal::CheckCommand& c) {
  CLI::App& check = *app.add_subcommand("check", "Hold a manifest against the code");
  check.add_option("manifest,--manifest", c.manifest, "By default, Halyard's own")
      ->type_name("FILE");
  check.callback([&] { execute(c); });
}

void add_cache(CLI::App& app, internal::CacheCommand& c) {
  app.add_subcommand("cache", "Print where compiled kernels are kept, and their size")
      ->callback([&] { execute(c); })
      ->add_flag("--clear", c.clear, "Remove them all first");
}

void add_bench(CLI::App& app, internal::BenchCommand& c) {
  CLI::App& bench = *app.add_subcommand("bench", "Time workloads against this machine's roofline");
  add_workload_flags(bench, c.workloads);
  add_schedule_flags(bench, c.schedule);
  add_list(bench, "--records", c.records, "FILE", "Use this device's winners, and show their gain");
  bench.add_option("--json", c.json, "Write the results here too; - is for standard output")
      ->type_name("FILE");
  CLI::Option* html =
      bench.add_option("--html", c.html, "And here, as a page with a plot")->type_name("FILE");
  bench
      .add_option("--ceilings", c.ceilings,
                  "GFLOP/s, and GB/s of memory and of cache, in place of measuring them")
      ->type_name("F,M,C")
      ->delimiter(',')
      ->expected(3)
      ->allow_extra_args(false)
      ->check(internal::positive_number());
  bench.add_flag("--list", c.list, "Give the rows and their costs, and time nothing")
      ->excludes(html);
  add_threads_flag(bench, c.threads);
  bench.add_flag("-q,--quiet", c.quiet, "Show no progress");
  bench.callback([&] { execute(c); });
}

void add_tune(CLI::App& app, internal::TuneCommand& c) {
  CLI::App& tune =
      *app.add_subcommand("tune", "Search the schedules' knobs, and record the winners");
  add_workload_flags(tune, c.workloads);
  add_model_flags(tune, c.model,
                  tune.add_option("--model", c.model.file,
                                  "In place of workloads, the calls that this ONNX model makes")
                      ->type_name("FILE")
                      ->excludes("operators", "--manifest", "--label", "--dtype", "--workload"));
  add_schedule_flags(tune, c.schedule);
  add_tune_flags(tune, c.options);
  add_jobs_flag(tune, c.options.jobs);
  tune.add_option(
          "--export", c.directory,
          "Only compile candidates (--trials, or 32, for each workload), for halyard_tune to time")
      ->type_name("DIR")
      ->excludes("--records", "--budget", "--shard", "--strategy", "--seed", "--retry",
                 "--threads");
  tune.callback([&] { execute(c); });
}

// Only Python can run such files. Its package loads them, and then runs this program without the
// flag.
void add_ops_flag(CLI::App& command, std::span<char*> arguments) {
  const auto hand_over = [arguments](const std::string&) {
    const char* python = getenv("HALYARD_PYTHON");
    constexpr const char* kStart = R"(import importlib.util, runpy, sys
if not importlib.util.find_spec("halyard"):
    sys.exit(f"halyard: --ops needs Halyard's wheel, and {sys.executable} lacks it. Install it, or set HALYARD_PYTHON")
runpy.run_module("halyard", run_name="__main__", alter_sys=True))";
    std::vector<const char*> words = {python != nullptr ? python : "python3", "-c", kStart};
    words.insert(words.end(), arguments.begin(), arguments.end());
    words.push_back(nullptr);
    execvp(words[0], const_cast<char**>(words.data()));
    internal::fail("--ops needs Python, and cannot run {}: {}", words[0], std::strerror(errno));
  };
  command
      .add_option_function<std::string>("--ops", hand_over, "Add the operators of this Python file")
      ->type_name("FILE")
      ->trigger_on_parse();
}

int parse_and_execute(int argc, char** argv) {
  CLI::App app("Halyard: transformer and diffusion operators as small C libraries", "halyard");
  app.set_version_flag("--version", HALYARD_VERSION);
  app.require_subcommand(0, 1);
  internal::ListCommand list;
  internal::ShowCommand show;
  internal::GenerateCommand generate;
  internal::CompileCommand compile;
  internal::RunCommand run;
  internal::CheckCommand check;
  internal::BenchCommand bench;
  internal::TuneCommand tune;
  internal::CacheCommand cache;
  add_list(app, list);
  add_show(app, show);
  add_generate(app, generate);
  add_compile(app, compile);
  add_run(app, run);
  add_check(app, check);
  add_bench(app, bench);
  add_tune(app, tune);
  for (CLI::App* command : app.get_subcommands({})) add_ops_flag(*command, {argv + 1, argv + argc});
  add_cache(app, cache);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& e) {
    if (app.exit(e) == 0) return 0;
    if (app.get_subcommands().empty()) std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return 2;
}

}  // namespace

int main(int argc, char** argv) noexcept {
  return internal::status_of_program("halyard", [&] { return parse_and_execute(argc, argv); });
}

}  // namespace halyard
