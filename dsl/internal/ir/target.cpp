#include "dsl/internal/ir/target.h"

#include "base/text.h"

namespace halyard::internal {

Isa vector_isa(Isa isa) { return includes(Isa::avx512, isa) ? isa : vector_isa(below(isa)); }

std::string Target::halide_target() const {
  constexpr std::array kFeatures = {"", "-sse41-avx-avx2-fma-f16c",
                                    "-sse41-avx-avx2-fma-f16c-avx512-avx512_skylake"};
  const bool is_wasm = arch == Arch::wasm32;
  // The runtime has made every check, and strict floats make the bits independent of the schedule.
  return fmt::format("{}-{}{}{}-no_runtime-no_asserts-no_bounds_query-user_context-strict_float",
                     std::array{"x86-64", "arm-64", "wasm-32"}[static_cast<int>(arch)],
                     info(platform).halide_os, kFeatures[static_cast<int>(vector_isa(isa))],
                     is_wasm ? "-wasm_simd128-wasm_bulk_memory" : "-large_buffers");
}

std::string Target::name() const { return is_gpu() ? info(backend).name : name_of(isa); }

Target target_on(const Destination& destination, Backend backend) {
  if (backend != Backend::cpu && !info(destination.platform).has_gpus)
    fail("{} is not available on {}", info(backend).title, info(destination.platform).name);
  return {destination.arch, isas_of(destination.arch)[0], {}, backend, destination.platform};
}

Target host_target(Backend backend) {
  if (backend != Backend::cpu) return target_on({}, backend);
  // A library has no way to complain of a misspelt cap, but we have.
  const char* cap = getenv("HALYARD_ISA");
  if (cap != nullptr && *cap != '\0')
    within("$HALYARD_ISA", [&] {
      return parse_choice("instruction set", cap,
                          {runtime::kIsaNames.begin(), runtime::kIsaNames.end()});
    });
  return {host_arch(), runtime::this_cpu().isa};
}

Target typical_target(const Destination& destination, Backend backend) {
  Target target = target_on(destination, backend);
  if (target.arch == host_arch()) target.isa = host_target(backend).isa;
  return target;
}

std::vector<Isa> isas_of(Arch arch) {
  if (arch == Arch::wasm32) return {Isa::simd128};
  if (arch == Arch::aarch64) return {Isa::baseline, Isa::neon_dot, Isa::neon_i8mm, Isa::neon_bf16};
  return {Isa::baseline,    Isa::avx2,        Isa::avx_vnni, Isa::avx512,
          Isa::avx512_vnni, Isa::avx512_bf16, Isa::amx};
}

std::string name_of(Isa isa) { return runtime::kIsaNames[static_cast<int>(isa)]; }

Isa parse_isa(const std::string& text, Arch arch) {
  if (lower_case(text) == "native" && arch == host_arch()) return host_target().isa;
  std::vector<std::string> names;
  for (const Isa isa : isas_of(arch)) names.push_back(name_of(isa));
  return isas_of(arch)[parse_choice(name_of(arch) + " instruction set", text, names)];
}

Backend parse_backend(const std::string& text) {
  return static_cast<Backend>(parse_choice("target", text, names_of(runtime::kBackends)));
}

}  // namespace halyard::internal
