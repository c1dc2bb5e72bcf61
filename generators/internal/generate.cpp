// `halyard generate`.
#include "dsl/internal/text.h"
#include "generators/internal/commands.h"
#include "generators/internal/library.h"

namespace halyard::internal {

void execute(const GenerateCommand& command) {
  LibraryRequest request{command.name, find_recipes(command.ops, command.schedule),
                         {},           find_backends(command.schedule),
                         {},           command.shared,
                         command.jobs, Winners(command.records, command.devices)};
  for (const std::string& dtype : command.dtypes)
    request.variants.push_back(parse_variant(dtype, command.variant));
  const Arch arch = command.arch.empty() ? host_arch() : parse_arch(command.arch);
  for (const std::string& isa : command.isas) request.cpus.push_back({arch, parse_isa(isa, arch)});
  for (const Isa isa : command.isas.empty() ? isas_of(arch) : std::vector<Isa>{})
    request.cpus.push_back({arch, isa});
  for (Target& target : request.cpus) {
    if (!command.scheduled_as.empty()) target.scheduled_as = parse_isa(command.scheduled_as, arch);
  }
  if (request.ops.empty() || request.variants.empty()) fail("there is nothing to generate");
  const auto on_cpu = [&](const Recipe& op) {
    return op.backend_for(request.backends[0]) == Backend::cpu;
  };
  if (!command.isas.empty() && std::ranges::none_of(request.ops, on_cpu))
    fail("--isa is for the CPU, which --target leaves out");
  if (!command.quiet) {
    for (const Recipe& op : request.ops) {
      if (op.host_only && request.backends.back() != Backend::cpu)
        fmt::print(stderr, "{} runs only on the host\n", op.name);
    }
    request.progress = [](size_t done, size_t total, const std::string& kernel) {
      fmt::print(stderr, "[{}/{}] {}\n", done, total, kernel);
    };
  }

  const LibraryReport report = generate_library(request, command.directory);
  if (command.quiet) return;
  fmt::print(stderr, "{} kernels, {} of them from the cache\n", report.kernels,
             report.kernels - report.compiled);
  if (!command.records.empty()) fmt::print(stderr, "{}\n", report.records);
  for (const Path& file : report.files)
    fmt::print(stderr, "{} ({} KB)\n", file.string(), (file_size(file) + 999) / 1000);
}

}  // namespace halyard::internal
