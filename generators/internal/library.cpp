#include "generators/internal/library.h"

#include <mutex>
#include <set>

#include "dsl/internal/compiler.h"
#include "dsl/internal/log.h"
#include "dsl/internal/process.h"
#include "dsl/internal/text.h"
#include "dsl/internal/toolchain.h"
#include "generators/internal/c_api.h"
#include "generators/internal/signatures.h"

namespace halyard::internal {
namespace {

struct Kernel {
  std::shared_ptr<Log> log;
  KernelObject object;
};

// Works out which kernels a request needs, and refuses any part of it that would have no effect.
class Contents {
 public:
  explicit Contents(const LibraryRequest& request) : winners(request.winners), request_(request) {
    for (const Recipe& recipe : request.ops) add(recipe);
    for (const Variant& variant : request.variants) {
      if (!types_.empty() && !types_.contains(variant.dtype))
        fail("none of these operators takes {}", name_of(variant.dtype));
      for (const auto& setting : variant.settings) {
        if (settings_.contains(setting.first)) continue;
        throw Error(unknown("variant or type variable", setting.first,
                            {settings_.begin(), settings_.end()}));
      }
    }
  }

  std::vector<LibraryOperator> ops;
  std::vector<Kernel> kernels;
  std::set<Backend> backends;
  Winners winners;

 private:
  void add(const Recipe& recipe) {
    LibraryOperator op{recipe.interface(), {}, {}, {}};
    const Interface& interface = op.interface;
    for (Variant wanted : request_.variants) {
      if (!interface.uses_type(0)) {
        wanted.dtype = f32;
      } else if (std::ranges::count(interface.allowed_types(0, wanted.dtype), wanted.dtype) > 0) {
        types_.insert(wanted.dtype);
      } else {
        continue;
      }
      for (const Variant& variant : variants_of(interface, wanted)) {
        for (const Backend asked : request_.backends) {
          const Backend backend = recipe.backend_for(asked);
          backends.insert(backend);
          if (backend == Backend::cpu) {
            for (const Target& cpu : request_.cpus)
              add(op, recipe, recipe.scheduled_in_library(variant, cpu));
          } else if (!variant.strided && !variant.is_packed()) {
            add(op, recipe,
                recipe.scheduled(variant, gpu_target(request_.cpus.at(0).arch, backend)));
          }
        }
      }
    }
    if (op.kernels.empty())
      fail("{} takes none of these types: {}", recipe.name, type_notes(interface));
    ops.push_back(std::move(op));
  }

  void add(LibraryOperator& op, const Recipe& recipe, const std::shared_ptr<Log>& log) {
    const Definition& definition = log->definition();
    for (const auto& setting : definition.variant.settings) settings_.insert(setting.first);
    Variant shown{definition.variant.dtype, definition.variant.settings};
    for (const std::string& automatic : {kPathName, kPackedName}) shown.settings.erase(automatic);
    if (const std::string text = to_text(op.interface, shown);
        std::ranges::count(op.contents, text) == 0)
      op.contents.push_back(text);
    const Target& target = log->target();
    LibraryOperator::Kernels& slots = op.kernels[definition.key];
    std::string& function = target.is_gpu() ? slots.gpus[static_cast<int>(target.backend) - 1]
                                            : slots.cpus[static_cast<int>(target.isa)];
    if (!function.empty()) return;
    function = function_of(log);
    op.backends.insert(target.backend);
    for (const Winners::Choice& choice : winners.replacing(recipe, *log)) {
      op.tuned.push_back({function, function_of(choice.log), target.backend, choice.shape,
                          fmt::format("{} ({}, {})", choice.label,
                                      name_of(definition.variant.dtype), target.name())});
    }
  }

  // Variants with the same loops and schedule share a kernel.
  std::string function_of(const std::shared_ptr<Log>& log) {
    const KernelObject object(*log);
    if (functions_.insert(object.function()).second) kernels.push_back({log, object});
    return object.function();
  }

  const LibraryRequest& request_;
  std::set<DType> types_;
  std::set<std::string> settings_, functions_;
};

}  // namespace

LibraryReport generate_library(const LibraryRequest& request, const Path& directory) {
  check_name("library", request.name);
  for (const char* taken : {"c", "m", "dl", "pthread", "gcc"}) {
    if (request.name == taken) fail("lib{}.a would hide the system's library of that name", taken);
  }
  std::error_code error;
  if (directory.empty() || (exists(directory, error) && !is_directory(directory, error))) {
    fail("{} is not a directory", quote(directory.string()));
  }
  const Contents contents(request);
  const LibraryText text = write_c_api(request.name, contents.ops);
  const Toolchain toolchain(request.cpus.at(0).arch);

  std::vector<Path> objects(2 + contents.kernels.size());
  std::vector<std::function<void()>> jobs = {
      [&] { objects[0] = toolchain.compile_runtime(contents.backends); },
      [&] { objects[1] = toolchain.compile(text.source); }};
  LibraryReport report{contents.kernels.size(), 0, {}, contents.winners.summary()};
  std::mutex mutex;
  size_t done = 0;
  for (size_t i = 0; i < contents.kernels.size(); ++i) {
    const Kernel& kernel = contents.kernels[i];
    const bool fresh = !kernel.object.is_cached();
    report.compiled += fresh ? 1 : 0;
    jobs.emplace_back([&, i, fresh] {
      objects[2 + i] = kernel.object.compile();
      if (!fresh || !request.progress) return;
      const Definition& d = kernel.log->definition();
      const std::string what =
          fmt::format("{} {} ({})", d.interface.name, kernel.log->target().name(),
                      to_text(d.interface, d.variant));
      const std::scoped_lock lock(mutex);
      request.progress(++done, report.compiled, what);
    });
  }
  run_jobs(jobs, request.jobs);

  std::vector<std::pair<Path, std::string>> results = {
      {directory / (request.name + ".h"), text.header},
      {directory / ("lib" + request.name + ".a"),
       read_file(toolchain.link_static(objects, text.exports, request.name))}};
  if (request.shared) {
    results.emplace_back(directory / ("lib" + request.name + ".so"),
                         read_file(toolchain.link_shared(objects, text.exports, request.name)));
  }
  create_directories(directory, error);
  if (error) fail("cannot create {}: {}", quote(directory.string()), error.message());
  std::vector<OutputFile> changed;
  for (const auto& [path, content] : results) {
    report.files.push_back(path);
    if (!is_regular_file(path, error) || read_file(path) != content)
      changed.push_back({path, {content}});
  }
  replace_files(changed);
  return report;
}

}  // namespace halyard::internal
