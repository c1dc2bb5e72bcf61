#include "generators/internal/library.h"

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "dsl/internal/compiler.h"
#include "dsl/internal/log.h"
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

// A matrix unit gets a kernel only if it gets another schedule, which it may do without
// tensorizing: to read weights that were packed for it. Otherwise the runtime falls back to
// AVX-512's.
std::shared_ptr<Log> scheduled_for(const Recipe& recipe, const Variant& variant,
                                   const Target& cpu) {
  auto own = recipe.scheduled(variant, cpu);
  if (cpu.isa <= Isa::avx512) return own;
  auto plain = recipe.scheduled(variant, {cpu.arch, Isa::avx512});
  return own->text() == plain->text() ? plain : own;
}

// Works out which kernels a request needs, and refuses any part of it that would have no effect.
class Contents {
 public:
  explicit Contents(const LibraryRequest& request) : request_(request) {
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
            for (const Target& cpu : request_.cpus) add(op, scheduled_for(recipe, variant, cpu));
          } else if (!variant.strided && !variant.is_packed()) {
            add(op, recipe.scheduled(variant, gpu_target(request_.cpus.at(0).arch, backend)));
          }
        }
      }
    }
    if (op.kernels.empty())
      fail("{} takes none of these types: {}", recipe.name, type_notes(interface));
    ops.push_back(std::move(op));
  }

  void add(LibraryOperator& op, const std::shared_ptr<Log>& log) {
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
    // Variants with the same loops and schedule share a kernel.
    const KernelObject object(*log);
    function = object.function();
    if (functions_.insert(function).second) kernels.push_back({log, object});
    op.backends.insert(target.backend);
  }

  const LibraryRequest& request_;
  std::set<DType> types_;
  std::set<std::string> settings_, functions_;
};

// Stops at the first failure, and throws it.
void run_jobs(const std::vector<std::function<void()>>& jobs, int threads) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (size_t i = next++; i < jobs.size(); i = next++) jobs[i]();
    } catch (...) {
      next = jobs.size();
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> workers;
    for (int i = 1; i < threads; ++i) workers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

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
  LibraryReport report{contents.kernels.size(), 0, {}};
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
  run_jobs(jobs, request.jobs > 0 ? request.jobs : runtime::this_cpu().threads);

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
