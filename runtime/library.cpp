#include "runtime/library.h"

#include <algorithm>
#include <cstring>

#include "runtime/packed.h"
#include "runtime/recent.h"
#include "runtime/resources.h"

namespace halyard::runtime {
namespace {

const GpuKernel& kernel_on(const Variant& variant, Backend gpu) {
  return variant.gpus[static_cast<int>(gpu) - 1];
}

bool has(const Variant& variant, Backend backend) {
  return backend != Backend::cpu
             ? kernel_on(variant, backend).kernel != nullptr
             : std::ranges::any_of(variant.kernels, [](Kernel k) { return k != nullptr; });
}

halyard_status find_variant(const Operator& op, const Call& call, Backend backend, Key key,
                            const Variant*& found) {
  for (const Variant& variant : op.variants) {
    found = &variant;
    if (variant.key == key && has(variant, backend)) return HALYARD_OK;
  }
  const Signature& signature = call.signature;
  Message message = call.error();
  message.add("this library was not generated for");
  if (std::ranges::none_of(op.variants, [&](const Variant& v) { return has(v, backend); }))
    return message.add(" %s, where the tensors are", info(backend).title).unsupported();
  for (const ParamSpec& param : signature.params) {
    const Key packed = param.kind == ParamKind::packed ? key & selector_key(param.selector, 1) : 0;
    const auto is_plain = [&](const Variant& v) {
      return v.key == key - packed && has(v, backend);
    };
    if (backend != Backend::cpu && std::ranges::any_of(op.variants, is_plain))
      return refuse_packing(call);
  }
  int seen = 0;
  for (int t = 0; t < signature.tensors.count; ++t) {
    const Id type = signature.tensors[t].type;
    if (type == kNone || (seen >> type & 1) != 0) continue;
    message.add("%s %s of type %s", seen != 0 ? "," : "", call.name(t),
                info(call.types[type]).name);
    seen |= 1 << type;
  }
  const auto add_setting = [&](Id symbol, Id words) {
    message.add(", %s=", signature.text(signature.symbols[symbol].name));
    if (words == kNone) return message.add("%s", call.symbols[symbol] != 0 ? "true" : "false");
    const char* word = signature.text(words);
    for (int i = 0; i < call.symbols[symbol]; ++i) word += std::strlen(word) + 1;
    return message.add("%s", word);
  };
  for (const ParamSpec& param : signature.params) {
    if (param.selector != kNone) add_setting(param.symbol, param.words);
  }
  for (const Derived& path : signature.derived) {
    if (path.selector != kNone) add_setting(path.symbol, path.words);
  }
  return message.unsupported();
}

halyard_status pick_isa(const Call& call, const Variant& variant, Kernel& kernel) {
  const Isa best = this_cpu().isa;
  for (Isa isa = best;; isa = below(isa)) {
    kernel = variant.kernels[static_cast<int>(isa)];
    if (kernel != nullptr && (isa != Isa::amx || may_use_amx())) return HALYARD_OK;
    if (isa == Isa::baseline) break;
  }
  return call.error()
      .add("this library has no kernel for this CPU, whose best instruction set is %s",
           kIsaNames[static_cast<int>(best)])
      .unsupported();
}

GpuKernel best_for(const Operator& op, const Call& call, const GpuKernel& fallback) {
  const auto holds = [&](const Tuned::Size& s) { return call.symbols[s.symbol] == s.value; };
  for (const Tuned& tuned : op.tuned) {
    if (tuned.replaces == fallback.kernel && std::ranges::all_of(tuned.shape, holds))
      return tuned.kernel;
  }
  return fallback;
}

// For the CPU, it has no driver or program.
halyard_status find_kernel(const Operator& op, const Call& call, Backend backend,
                           GpuKernel& kernel) {
  const Variant* variant = nullptr;
  if (backend == Backend::cpu) {
    HALYARD_TRY(find_variant(op, call, backend, call.key, variant));
    HALYARD_TRY(pick_isa(call, *variant, kernel.kernel));
  } else {
    HALYARD_TRY(find_variant(op, call, backend, call.key & ~kStridedKey, variant));
    kernel = kernel_on(*variant, backend);
  }
  kernel = best_for(op, call, kernel);
  return HALYARD_OK;
}

halyard_status scratch_of(const Call& call, Kernel kernel, Backend backend,
                          const halyard_context& context, size_t& bytes,
                          Strides strides = Strides::any) {
  return backend == Backend::cpu ? cpu_workspace(call, kernel, context, bytes, strides)
                                 : gpu_workspace(call, kernel, bytes);
}

halyard_status workspace_of(const Operator& op, const Call& call, const Variant& variant,
                            Backend backend, const halyard_context& context, size_t& bytes) {
  Kernel kernel = backend != Backend::cpu ? kernel_on(variant, backend).kernel : nullptr;
  if (backend == Backend::cpu) HALYARD_TRY(pick_isa(call, variant, kernel));
  HALYARD_TRY(scratch_of(call, kernel, backend, context, bytes));
  // This shape, or a smaller one, may have been tuned.
  for (const Tuned& tuned : op.tuned) {
    size_t need = 0;
    if (tuned.replaces == kernel &&
        scratch_of(call, tuned.kernel.kernel, backend, context, need) == HALYARD_OK)
      bytes = std::max(bytes, need);
  }
  return HALYARD_OK;
}

// Any kernel that is tuned reads the same layout as this one.
halyard_status find_packer(const Operator& op, Call& call, const DLTensor* const* tensors,
                           const void* params, GpuKernel& kernel) {
  Backend backend{};
  HALYARD_TRY(describe_packed(call, tensors, params, backend));
  const Variant* variant = nullptr;
  HALYARD_TRY(find_variant(op, call, backend, call.key, variant));
  if (backend == Backend::cpu) return pick_isa(call, *variant, kernel.kernel);
  kernel = kernel_on(*variant, backend);
  return HALYARD_OK;
}

// Calls f(Gpu&, Backend), unless the device is the CPU.
template <class F>
halyard_status with_device(const char* library, std::span<const Operator> ops,
                           const halyard_context* given, int32_t device_type, const F& f) {
  halyard_context context;
  HALYARD_TRY(read_context(library, given, context));
  Backend backend{};
  if (find_backend(device_type, backend)) {
    if (backend == Backend::cpu) return HALYARD_OK;
    for (const Operator& op : ops) {
      for (const Variant& variant : op.variants) {
        const Driver driver = kernel_on(variant, backend).driver;
        if (driver != nullptr)
          return with_gpu(driver, library, context, [&](Gpu& gpu) { return f(gpu, backend); });
      }
    }
  }
  return Message(library)
      .add("this library was not generated for DLPack device type %d", device_type)
      .unsupported();
}

}  // namespace

halyard_status read_context(const char* subject, const halyard_context* given,
                            halyard_context& context) {
  // The smallest that was ever released.
  constexpr size_t kFirstSize = offsetof(halyard_context, opencl_queue) + sizeof(void*);
  context = HALYARD_CONTEXT_INIT;
  if (given == nullptr) return HALYARD_OK;
  if (given->size < kFirstSize) {
    return Message(subject)
        .add("context.size is %zu: start from HALYARD_CONTEXT_INIT", given->size)
        .invalid();
  }
  if (given->threads < 0)
    return Message(subject).add("context.threads is %d", given->threads).invalid();
  std::memcpy(&context, given, std::min(given->size, sizeof context));
  return HALYARD_OK;
}

halyard_status invoke(const Operator& op, const halyard_context* given,
                      const DLTensor* const* tensors, const void* params) {
  RecentCall recent(form_of(op.forms, params), tensors, params);
  HALYARD_TRY(recent.status());
  Call& call = recent.call();
  halyard_context context;
  HALYARD_TRY(read_context(call.subject(), given, context));
  Backend backend{};
  HALYARD_TRY(find_backend(call, backend));
  if (backend == Backend::cpu) HALYARD_TRY(check_memory(call));
  if (is_empty(call)) return HALYARD_OK;

  GpuKernel kernel{};
  HALYARD_TRY(find_kernel(op, call, backend, kernel));
  return backend == Backend::cpu ? run_on_cpu(call, kernel.kernel, context)
                                 : run_on_gpu(call, kernel, context);
}

halyard_status query_scratch(const Operator& op, const halyard_context& context,
                             const DLTensor* const* tensors, size_t& bytes, const void* params) {
  Call call(form_of(op.forms, params));
  HALYARD_TRY(describe(call, tensors, params, Outputs::given));
  Backend backend{};
  GpuKernel kernel{};
  HALYARD_TRY(find_backend(call, backend));
  HALYARD_TRY(find_kernel(op, call, backend, kernel));
  return scratch_of(call, kernel.kernel, backend, context, bytes, Strides::given);
}

halyard_status query_shapes(const Operator& op, const DLTensor* const* tensors,
                            halyard_shape* const* shapes, const void* params) {
  Call call(form_of(op.forms, params));
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  for (int t = 0; t < call.signature.tensors.count; ++t) {
    if (call.signature.tensors[t].role != Role::output) continue;
    if (halyard_shape* shape = shapes != nullptr ? *shapes++ : nullptr)
      *shape = output_shape(call, t);
  }
  return HALYARD_OK;
}

halyard_status query_workspace(const Operator& op, const halyard_context* given,
                               const DLTensor* const* tensors, size_t* bytes, const void* params) {
  Call call(form_of(op.forms, params));
  if (bytes == nullptr) return call.error().add("bytes is null").invalid();
  HALYARD_TRY(describe(call, tensors, params, Outputs::inferred));
  halyard_context context;
  HALYARD_TRY(read_context(call.subject(), given, context));
  Backend backend{};
  HALYARD_TRY(find_backend(call, backend));
  *bytes = 0;
  if (is_empty(call)) return HALYARD_OK;

  const Variant* variant = nullptr;
  HALYARD_TRY(find_variant(op, call, backend, call.key & ~kStridedKey, variant));
  HALYARD_TRY(workspace_of(op, call, *variant, backend, context, *bytes));

  // A smaller shape may take another path, or have other strides.
  Key paths = kStridedKey;
  for (const Derived& derived : call.signature.derived)
    paths |= derived.selector != kNone ? selector_key(derived.selector, kMaxChoices - 1) : 0;
  for (const Variant& other : op.variants) {
    size_t need = 0;
    if ((other.key | paths) == (variant->key | paths) && &other != variant && has(other, backend) &&
        workspace_of(op, call, other, backend, context, need) == HALYARD_OK)
      *bytes = std::max(*bytes, need);
  }
  return HALYARD_OK;
}

halyard_status query_packed_size(const Operator& op, const DLTensor* const* tensors, size_t* bytes,
                                 const void* params) {
  Call call(form_of(op.forms, params));
  if (bytes == nullptr) return call.error().add("bytes is null").invalid();
  GpuKernel kernel{};
  HALYARD_TRY(find_packer(op, call, tensors, params, kernel));
  return packed_size(call, kernel, *bytes);
}

halyard_status pack(const Operator& op, const halyard_context* given,
                    const DLTensor* const* tensors, void* memory, size_t bytes,
                    const void* params) {
  Call call(form_of(op.forms, params));
  halyard_context context;
  HALYARD_TRY(read_context(call.subject(), given, context));
  GpuKernel kernel{};
  HALYARD_TRY(find_packer(op, call, tensors, params, kernel));
  return pack(call, kernel, context, memory, bytes);
}

halyard_status load_programs(std::span<const Operator> ops, Gpu& gpu, Backend backend) {
  const auto load = [&](Program program) -> halyard_status {
    return program != nullptr && gpu.can_run(program) ? gpu.load(program) : HALYARD_OK;
  };
  for (const Operator& op : ops) {
    for (const Variant& variant : op.variants) {
      const GpuKernel& kernel = kernel_on(variant, backend);
      HALYARD_TRY(load(kernel.program));
      for (const Tuned& tuned : op.tuned) {
        if (tuned.replaces == kernel.kernel) HALYARD_TRY(load(tuned.kernel.program));
      }
    }
  }
  return HALYARD_OK;
}

halyard_status warm_up(const char* library, std::span<const Operator> ops,
                       const halyard_context* context, int32_t device_type) {
  return with_device(library, ops, context, device_type,
                     [&](Gpu& gpu, Backend backend) { return load_programs(ops, gpu, backend); });
}

halyard_status release(const char* library, std::span<const Operator> ops,
                       const halyard_context* context, int32_t device_type) {
  return with_device(library, ops, context, device_type, [](Gpu& gpu, Backend) -> halyard_status {
    gpu.release();
    return HALYARD_OK;
  });
}

const Operator* find_operator(const char* library, std::span<const Operator> ops, int32_t index,
                              const DLTensor* const* tensors) {
  if (index < 0 || static_cast<size_t>(index) >= ops.size()) {
    Message(library).add("there is no operator %d: this library has %zu", index, ops.size());
    return nullptr;
  }
  if (tensors == nullptr) {
    Message(library).add("tensors is null");
    return nullptr;
  }
  return &ops[index];
}

}  // namespace halyard::runtime
