// `halyard_tune`: the half of `halyard tune` that measures, for a machine that has no Halide.
#include "generators/internal/measure/race.h"
#include "generators/internal/tuner/flags.h"

int main(int argc, char** argv) {
  using namespace halyard::internal;
  return status_of_program("halyard_tune", [&] {
    const double start = seconds_now();
    CLI::App app("Tunes among the candidates that `halyard tune --export DIR` compiled",
                 "halyard_tune");
    std::string directory;
    TuneOptions options;
    // With nothing to compile, each trial may as well know of the one before.
    options.jobs = 1;
    app.add_option("directory", directory)->required();
    add_tune_flags(app, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& e) {
      return app.exit(e) == 0 ? 0 : 2;
    }
    tune(import_plan(directory), options, start);
    return 0;
  });
}
