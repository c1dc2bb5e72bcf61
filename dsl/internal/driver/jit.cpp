#include "dsl/internal/driver/jit.h"

#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/driver/arguments.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/schedule/log.h"
#include "runtime/packed.h"
#include "runtime/recent.h"
#include "runtime/resources.h"

namespace halyard::internal {
namespace {

// The runtime remembers calls by their signature's address, so that must never be another's.
std::span<const runtime::Signature> keep_for_good(std::vector<runtime::Signature> forms) {
  static std::mutex mutex;
  static auto& kept = *new std::map<std::string, std::vector<runtime::Signature>>;
  std::string bytes(reinterpret_cast<const char*>(forms.data()), std::span(forms).size_bytes());
  const ForkGuard guard;
  const std::scoped_lock lock(mutex);
  return kept.try_emplace(std::move(bytes), std::move(forms)).first->second;
}

}  // namespace

std::shared_ptr<void> (*Jit::observer)(const std::string&) = nullptr;

Jit::Jit(Interface op, Backend backend, Scheduler scheduler)
    : op_(std::move(op)),
      forms_(keep_for_good(op_.forms.empty() ? std::vector{op_.signature} : op_.forms)),
      backend_(backend),
      scheduler_(std::move(scheduler)) {}

std::shared_ptr<Jit> Jit::of_entry(const CatalogEntry& entry, const Target& target) {
  return std::make_shared<Jit>(entry.interface(), target.backend,
                               [=](const Variant& v) { return entry.scheduled(v, target); });
}

std::shared_ptr<Jit> Jit::of_schedule(const Log& log) {
  const Definition& definition = log.definition();
  auto jit =
      std::make_shared<Jit>(definition.interface, log.target().backend, [log](Variant wanted) {
        Definition copy = log.definition();
        copy.variant.strided = wanted.strided;
        const Interface& op = copy.interface;
        // The last path suits any call.
        if (const int s = index_of(op.selectors, kPathName);
            s >= 0 && (copy.variant.falls_back ||
                       copy.variant.settings.at(kPathName) == op.selectors[s].values.back()))
          wanted.settings[kPathName] = copy.variant.settings.at(kPathName);
        if (to_text(op, wanted) != to_text(op, copy.variant)) {
          fail("{} was built for ({}), and is called with ({})", op.name,
               to_text(op, log.definition().variant), to_text(op, wanted));
        }
        return std::make_shared<Log>(log, std::move(copy));
      });
  jit->kernel(definition.key);
  return jit;
}

const Jit::Loaded* Jit::find(runtime::Key key) const {
  const Loaded* loaded = newest_;
  while (loaded != nullptr && loaded->key != key) loaded = loaded->previous;
  return loaded;
}

runtime::GpuKernel Jit::kernel(runtime::Key key) {
  if (backend_ != Backend::cpu) key &= ~runtime::kStridedKey;
  if (const Loaded* loaded = find(key)) return loaded->kernel;
  const Variant variant = variant_of(op_, key);
  const auto observed =
      observer ? observer(fmt::format("{} ({})", op_.name, to_text(op_, variant))) : nullptr;
  const ForkGuard guard;
  // It may call the host's code, so no lock is held yet.
  const std::shared_ptr<Log> log = scheduler_(variant);
  const std::scoped_lock lock(compiling_);
  if (const Loaded* loaded = find(key)) return loaded->kernel;
  if (!is_among(log->definition().interface.signature, forms_))
    fail("{}: its function has declared another signature than at first", op_.name);
  if (!host_target().has(log->target().isa))
    fail("{}: this CPU cannot run {}", op_.name, name_of(log->target().isa));

  const auto uses_amx = [](const MicrokernelInstance& m) {
    return m.intrinsic != nullptr && m.intrinsic->isa == Isa::amx;
  };
  if (std::ranges::any_of(log->nest().microkernels(), uses_amx) && !runtime::may_use_amx())
    fail("{}: the system refuses the use of AMX: set HALYARD_ISA=avx512_bf16", op_.name);

  loaded_.push_back({key, KernelObject(*log).link().load(backend_), newest_});
  newest_ = &loaded_.back();
  return loaded_.back().kernel;
}

std::map<std::string, halyard_shape> Jit::output_shapes(
    const std::vector<Argument>& arguments) const {
  const Described described(op_, arguments, runtime::Outputs::inferred);
  std::map<std::string, halyard_shape> shapes;
  for (const runtime::Id t : described.call.signature.stores)
    shapes[op_.tensors[t].name] = output_shape(described.call, t);
  return shapes;
}

void Jit::check_on_host(const std::vector<Argument>& arguments) const {
  Described described(op_, arguments, runtime::Outputs::given);
  require_ok(check_memory(described.call));
}

size_t Jit::workspace(const std::vector<Argument>& arguments, const halyard_context* context) {
  const FlatArguments flat = flatten(op_, arguments);
  size_t bytes = 0;
  require_ok(query_workspace(context, flat.tensors.data(), bytes, flat.params.data()));
  return bytes;
}

void Jit::call(const std::vector<Argument>& arguments, const halyard_context* context) {
  const FlatArguments flat = flatten(op_, arguments);
  require_ok(invoke(context, flat.tensors.data(), flat.params.data()));
}

halyard_status Jit::query_workspace(const halyard_context* given, const DLTensor* const* tensors,
                                    size_t& bytes, const void* params) {
  runtime::Call call(form_of(forms_, params));
  HALYARD_TRY(describe(call, tensors, params, runtime::Outputs::inferred));
  halyard_context context;
  HALYARD_TRY(runtime::read_context(call.subject(), given, context));
  bytes = 0;
  if (is_empty(call)) return HALYARD_OK;
  const runtime::Kernel function = kernel(call.key & ~runtime::kStridedKey).kernel;
  return backend_ == Backend::cpu
             ? cpu_workspace(call, function, context, bytes, runtime::Strides::any)
             : gpu_workspace(call, function, bytes);
}

halyard_status Jit::with_packer(
    const DLTensor* const* tensors, const void* params,
    const std::function<halyard_status(const runtime::Operator&)>& use) {
  runtime::Call call(form_of(forms_, params));
  Backend backend{};
  HALYARD_TRY(describe_packed(call, tensors, params, backend));
  runtime::Variant variant{call.key, {}, {}};
  if (backend_ == Backend::cpu) {
    variant.kernels.fill(kernel(call.key).kernel);
  } else {
    variant.gpus[static_cast<int>(backend_) - 1] = kernel(call.key);
  }
  return use({forms_, {&variant, 1}});
}

halyard_status Jit::invoke(const halyard_context* given, const DLTensor* const* tensors,
                           const void* params) {
  runtime::RecentCall recent(form_of(forms_, params), tensors, params);
  HALYARD_TRY(recent.status());
  runtime::Call& call = recent.call();
  halyard_context context;
  Backend backend{};
  HALYARD_TRY(runtime::read_context(call.subject(), given, context));
  HALYARD_TRY(find_backend(call, backend));
  if (backend != backend_) {
    fail("{} was built for {}, and the tensors are on {}", op_.name, info(backend_).title,
         info(backend).title);
  }
  if (backend == Backend::cpu) HALYARD_TRY(check_memory(call));
  if (is_empty(call)) return HALYARD_OK;
  return backend == Backend::cpu ? run_on_cpu(call, kernel(call.key).kernel, context)
                                 : run_on_gpu(call, kernel(call.key), context);
}

}  // namespace halyard::internal
