#include "generators/internal/archive.h"

#include <fstream>
#include <mutex>
#include <ranges>

#include "dsl/internal/log.h"
#include "dsl/internal/process.h"
#include "dsl/internal/text.h"
#include "dsl/internal/toolchain.h"

namespace halyard::internal {
namespace {

bool is_up_to_date(const OutputFile& file) {
  std::error_code error;
  if (!is_regular_file(file.path, error)) return false;
  std::ifstream old(file.path, std::ios::binary);
  for (const std::string_view piece : file.pieces) {
    std::string found(piece.size(), '\0');
    if (!old.read(found.data(), std::ssize(found)) || found != piece) return false;
  }
  return old.peek() == EOF;
}

}  // namespace

Archive::Archive(const ArchiveOptions& options)
    : options_(options), winners_(options.records, options.devices) {
  check_name("library", options.name);
  for (const char* taken : {"c", "m", "dl", "pthread", "gcc"}) {
    if (options.name == taken) fail("lib{}.a would hide the system's library of that name", taken);
  }
  std::error_code error;
  const Path directory = options.directory;
  if (directory.empty() || (exists(directory, error) && !is_directory(directory, error)))
    fail("{} is not a directory", quote(options.directory));
  const Arch arch = options.arch.empty() ? host_arch() : parse_arch(options.arch);
  for (const std::string& isa : options.isas) cpus.push_back({arch, parse_isa(isa, arch)});
  for (const Isa isa : options.isas.empty() ? isas_of(arch) : std::vector<Isa>{})
    cpus.push_back({arch, isa});
}

void Archive::expect_place_for(const Path& file) const {
  std::error_code ignored;
  const auto resolved = [&](const Path& path) {
    return weakly_canonical(absolute(path, ignored), ignored) / "";
  };
  // The library's own directory, and those above it, may be yet to come.
  const Path parent = resolved(absolute(file, ignored).parent_path());
  if (exists(parent, ignored) ||
      !resolved(options_.directory).string().starts_with(parent.string()))
    check_writable(file);
}

std::shared_ptr<Log> Archive::add(LibraryOperator& op, const Recipe& recipe, const Variant& variant,
                                  Backend backend) {
  add_driver(backend);
  std::shared_ptr<Log> log;
  if (backend != Backend::cpu) {
    add(op, recipe, log = recipe.scheduled(variant, gpu_target(cpus[0].arch, backend)));
  } else {
    for (const Target& cpu : cpus) add(op, recipe, log = recipe.scheduled_in_library(variant, cpu));
  }
  return log;
}

void Archive::add(LibraryOperator& op, const Recipe& recipe, const std::shared_ptr<Log>& log) {
  const Definition& definition = log->definition();
  const Target& target = log->target();
  LibraryOperator::Kernels& slots = op.kernels[definition.key];
  std::string& function = target.is_gpu() ? slots.gpus[static_cast<int>(target.backend) - 1]
                                          : slots.cpus[static_cast<int>(target.isa)];
  if (!function.empty()) return;
  function = function_of(log);
  op.backends.insert(target.backend);
  for (const Winners::Choice& choice : winners_.replacing(recipe, *log)) {
    op.tuned.push_back({function, function_of(choice.log), target.backend, choice.shape,
                        fmt::format("{} ({}, {})", choice.label, name_of(definition.variant.dtype),
                                    target.name())});
  }
}

// Variants with the same loops and schedule share a kernel.
std::string Archive::function_of(const std::shared_ptr<Log>& log) {
  const KernelObject object(*log);
  return kernels_.try_emplace(object.function(), Kernel{log, object}).first->first;
}

void Archive::compile(const LibraryText& text, const Extras& extras) {
  const Toolchain toolchain(cpus[0].arch);
  std::vector<std::function<Path()>> makers = {[&] { return toolchain.compile_runtime(backends_); },
                                               [&] { return toolchain.compile(text.source); }};
  if (extras.runs_models) makers.emplace_back([&] { return toolchain.compile_model_runtime(); });
  if (!extras.object.empty()) makers.emplace_back([&] { return toolchain.adopt(extras.object); });

  std::mutex mutex;
  size_t done = 0, fresh = 0;
  for (const Kernel& kernel : kernels_ | std::views::values) {
    const bool is_fresh = !kernel.object.is_cached();
    fresh += is_fresh ? 1 : 0;
    makers.emplace_back([&, is_fresh] {
      Path object = kernel.object.compile();
      const Definition& d = kernel.log->definition();
      const std::scoped_lock lock(mutex);
      if (is_fresh && !options_.quiet) {
        fmt::print(stderr, "[{}/{}] {} {} ({})\n", ++done, fresh, d.interface.name,
                   kernel.log->target().name(), to_text(d.interface, d.variant));
      }
      return object;
    });
  }
  objects_.resize(makers.size());
  std::vector<std::function<void()>> jobs;
  for (size_t i = 0; i < makers.size(); ++i)
    jobs.emplace_back([&, i] { objects_[i] = makers[i](); });
  run_jobs(jobs, options_.jobs);
  if (options_.quiet) return;
  fmt::print(stderr, "{} kernels, {} of them from the cache\n", kernels_.size(),
             kernels_.size() - fresh);
  if (!options_.records.empty()) fmt::print(stderr, "{}\n", winners_.summary());
}

void Archive::write(const LibraryText& text, const Extras& extras) const {
  const Toolchain toolchain(cpus[0].arch);
  const std::string& name = options_.name;
  const Path directory = options_.directory;
  const std::string archive = read_file(toolchain.link_static(objects_, text.exports, name));
  const std::string shared =
      options_.shared
          ? read_file(toolchain.link_shared(objects_, text.exports, name, extras.libraries))
          : "";
  std::vector<OutputFile> files = {{directory / (name + ".h"), {text.header}},
                                   {directory / ("lib" + name + ".a"), {archive}}};
  const Path shared_path = directory / ("lib" + name + ".so");
  if (options_.shared) files.push_back({shared_path, {shared}});
  files.insert(files.end(), extras.files.begin(), extras.files.end());

  std::error_code error;
  create_directories(directory, error);
  if (error) fail("cannot create {}: {}", quote(options_.directory), error.message());
  std::vector<OutputFile> changed;
  std::ranges::remove_copy_if(files, std::back_inserter(changed), is_up_to_date);
  replace_files(changed);
  if (!options_.shared && !changed.empty() && exists(shared_path, error)) {
    fmt::print(
        stderr,
        "warning: {} is now out of date, and a linker prefers it: remove it, or add --shared\n",
        shared_path.string());
  }
  for (const OutputFile& file : options_.quiet ? std::vector<OutputFile>() : files) {
    size_t bytes = 0;
    for (const std::string_view piece : file.pieces) bytes += piece.size();
    fmt::print(stderr, "{} ({} KB)\n", file.path.string(), (bytes + 999) / 1000);
  }
}

}  // namespace halyard::internal
