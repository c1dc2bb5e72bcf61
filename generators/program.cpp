#include "generators/program.h"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "generators/internal/commands.h"

namespace halyard {
namespace {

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
}

void add_show(CLI::App& app, internal::ShowCommand& c) {
  CLI::App& show = *app.add_subcommand("show", "Print an operator's signature, loops and schedule");
  show.add_option("operator", c.op)->required();
  show.add_option("--dtype", c.dtype,
                  "f32 (default), f16, bf16 or f64; or a mixture: bf16:Table=f32");
  add_list(show, "--variant", c.variant, "NAME=VALUE", "Which loop structure: interleaved=true");
  show.add_option("--arch", c.arch, "x86_64 or aarch64 (default: this machine's)");
  show.add_option("--isa", c.isa,
                  "baseline, avx2, avx512, avx512_bf16 or amx (default: this machine's best)");
  add_schedule_flags(show, c.schedule);
  show.add_flag("--unscheduled", c.unscheduled, "As it is before any schedule")
      ->excludes("--schedule");
  show.add_option("--print", c.print, "Print just this")
      ->transform(CLI::IsMember({"loops", "schedule", "lowered", "assembly"}, CLI::ignore_case));
  show.callback([&] { execute(c); });
}

void add_generate(CLI::App& app, internal::GenerateCommand& c) {
  CLI::App& generate = *app.add_subcommand("generate", "Write DIR/NAME.h and DIR/libNAME.a");
  generate.add_option("operators", c.ops)->required()->delimiter(',');
  generate.add_option("-o,--output", c.directory, "The directory")->type_name("DIR")->required();
  generate.add_option("--name", c.name,
                      "The library's name, and its functions' prefix (default: ops)");
  add_list(generate, "--dtype", c.dtypes, "LIST",
           "Of f32 (default), f16, bf16, f64, or mixtures: bf16:Table=f32")
      ->delimiter(',');
  add_list(generate, "--variant", c.variant, "NAME=VALUE",
           "Only this loop structure: interleaved=false");
  generate.add_option("--arch", c.arch, "x86_64 or aarch64 (default: this machine's)");
  add_list(generate, "--isa", c.isas, "LIST",
           "Of baseline, avx2, avx512, avx512_bf16, amx (default: all)")
      ->delimiter(',');
  add_schedule_flags(generate, c.schedule);
  generate.add_flag("--shared", c.shared, "Write DIR/libNAME.so as well");
  generate
      .add_option("-j,--jobs", c.jobs, "Kernels to compile at once (default: one for each CPU)")
      ->check(CLI::Range(1, 256));
  generate.add_flag("-q,--quiet", c.quiet, "Show no progress");
  // For the tests of an instruction set that the machine lacks. Not listed, and not to be relied
  // on.
  generate.add_option("--internal-schedule-as", c.scheduled_as)->group("");
  generate.callback([&] { execute(c); });
}

void add_run(CLI::App& app, internal::RunCommand& c) {
  CLI::App& run =
      *app.add_subcommand("run", "Apply an operator to the tensors of a safetensors file");
  run.add_option("operator", c.op)->required();
  run.add_option("input", c.input, "Its tensors, by name");
  run.add_option("-o,--output", c.output, "Where the outputs go")->type_name("FILE")->required();
  add_list(run, "--set", c.settings, "NAME=VALUE", "Set a parameter");
  run.add_flag("--in-place", c.in_place, "Let each output that can be its input");
  run.add_option("--threads", c.threads, "At most this many (default: one for each CPU)")
      ->check(CLI::Range(1, 256));
  add_schedule_flags(run, c.schedule);
  run.callback([&] { execute(c); });
}

int parse_and_execute(int argc, char** argv) {
  CLI::App app("Halyard: transformer and diffusion operators as small C libraries", "halyard");
  app.set_version_flag("--version", HALYARD_VERSION);
  app.require_subcommand(0, 1);
  internal::ShowCommand show;
  internal::GenerateCommand generate;
  internal::RunCommand run;
  app.add_subcommand("list", "Print the operators and their signatures")
      ->callback(internal::list_operators);
  add_show(app, show);
  add_generate(app, generate);
  add_run(app, run);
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
  try {
    const int status = parse_and_execute(argc, argv);
    if (std::fflush(stdout) == 0) return status;
    std::perror("halyard: cannot print");
  } catch (const std::bad_alloc&) {
    std::fputs("halyard: not enough memory\n", stderr);
  } catch (const std::exception& e) {
    std::fprintf(stderr, "halyard: %s\n", e.what());
  }
  return 1;
}

}  // namespace halyard
