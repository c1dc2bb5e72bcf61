#include "tests/support/library.h"

#include <fmt/core.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <span>

#include "runtime/cpu.h"
#include "tests/support/system.h"

namespace halyard::test {
namespace {

using runtime::Isa;

// Under qemu-user, the tests are for another machine than the program is.
#ifdef __x86_64__
constexpr const char* kArch = "x86_64";
#else
constexpr const char* kArch = "aarch64";
#endif

Isa best_vectors() {
  Isa isa = runtime::this_cpu().isa;
  while (!includes(Isa::avx512, isa)) isa = below(isa);
  return isa;
}

Config config_of(Isa isa, DType dtype) {
  const auto name = [](Isa i) { return runtime::kIsaNames[static_cast<int>(i)]; };
  const Isa best = runtime::this_cpu().isa;
  if (includes(best, isa))
    return {dtype, fmt::format("{}_{}", name(isa), info(dtype).name),
            fmt::format("--isa {}", name(isa))};
  return {dtype, fmt::format("{}_schedule_on_{}_{}", name(isa), name(best), info(dtype).name),
          fmt::format("--isa {} --internal-schedule-as {} --internal-emulation "
                      "\"$source\"/tests/support/emulated_instructions.h",
                      name(best), name(isa))};
}

void* generate(const std::string& op, const Config& config) {
  std::string type = info(config.dtype).name;
  if (!config.variant.empty()) {
    type += ":" + config.variant;
  } else {
    for (const auto& [name, value] : settings_for(op)) type += fmt::format(":{}={}", name, value);
  }
  return open_library(fmt::format("{} --dtype {} --arch {} {}", op, type, kArch, config.flags));
}

// A library that has everything picks the instruction set itself, which $HALYARD_ISA can cap.
Config dispatched(DType dtype) {
  const Isa isa = runtime::this_cpu().isa;
  Config config = config_of(isa, dtype);
  config.matrix_unit = dtype == bf16 && (includes(isa, Isa::avx512_bf16) || isa == Isa::neon_bf16);
  return config;
}

// Every argument has the size of a pointer. WebAssembly checks how many there are.
template <class... Words>
halyard_status call_with(void* function, std::span<const void* const> rest, Words... words) {
  if constexpr (sizeof...(Words) < 10) {
    if (!rest.empty()) return call_with(function, rest.subspan(1), words..., rest[0]);
  }
  return reinterpret_cast<halyard_status (*)(Words...)>(function)(words...);
}

DType dtype_of(DLDataType type) {
  const auto found = std::ranges::find_if(runtime::kElements, [&](const auto& e) {
    return e.dtype.code == type.code && e.dtype.bits == type.bits;
  });
  return static_cast<DType>(found - runtime::kElements.begin());
}

}  // namespace

Config best_config(DType dtype) {
  return has_one_library() ? dispatched(dtype) : config_of(best_vectors(), dtype);
}

std::vector<Config> matrix_configs() {
  if (has_one_library()) return {};
#ifdef __x86_64__
  std::vector all = {config_of(Isa::avx512_bf16, bf16), config_of(Isa::amx, bf16)};
#else
  std::vector<Config> all;
  if (runtime::this_cpu().isa == Isa::neon_bf16) all.push_back(config_of(Isa::neon_bf16, bf16));
#endif
  for (Config& config : all) config.matrix_unit = true;
  return all;
}

std::vector<Config> int8_configs() {
  if (has_one_library()) return {dispatched(f32)};
  std::vector<Config> all;
#ifdef __x86_64__
  for (const Isa isa : {Isa::avx2, Isa::avx_vnni, Isa::avx512, Isa::avx512_vnni, Isa::amx})
    all.push_back(config_of(isa, f32));
#else
  for (const Isa isa : {Isa::neon_dot, Isa::neon_i8mm}) {
    if (includes(runtime::this_cpu().isa, isa)) all.push_back(config_of(isa, f32));
  }
#endif
  return all;
}

Config gpu_config(Backend gpu, DType dtype) {
  return {dtype, fmt::format("{}_{}", info(gpu).name, info(dtype).name),
          fmt::format("--target {}", info(gpu).name), gpu};
}

std::vector<Config> configs() {
  if (getenv("HALYARD_TEST_DISPATCH") != nullptr)
    return {{f16, "dispatch_f16", "--isa baseline,avx512"}};
#ifdef __x86_64__
  const std::vector isas = {Isa::baseline, Isa::avx2, Isa::avx512};
#else
  const std::vector isas = {Isa::baseline};
#endif
  std::vector<Config> all;
  for (const DType dtype : {f32, f16, bf16, f64}) {
    if (has_one_library()) all.push_back(dispatched(dtype));
  }
  for (const Isa isa : has_one_library() ? std::vector<Isa>{} : isas) {
    // The baseline converts f16 in software.
    const bool every_type = isa == best_vectors() || getenv("HALYARD_TEST_ALL") != nullptr;
    for (const DType dtype : every_type ? std::vector{f32, f16, bf16, f64}
                                        : std::vector{isa == Isa::baseline ? f16 : bf16}) {
      all.push_back(config_of(isa, dtype));
    }
  }
  for (const Backend gpu : kGpus) {
    for (const DType dtype : {f32, f16, bf16, f64}) all.push_back(gpu_config(gpu, dtype));
  }
  return all;
}

const Library& Library::of(const std::string& op, const Config& config) {
  static std::map<std::string, Library> libraries;
  const std::string key = op + " " + config.name + " " + config.variant;
  if (!libraries.contains(key)) libraries.emplace(key, Library(op, config));
  return libraries.at(key);
}

Library::Library(const std::string& op, const Config& config)
    : op_(op), backend_(config.backend), handle_(generate(op, config)) {
  const char* table = reinterpret_cast<const char* (*)()>(function("signatures"))();
  const auto parsed = nlohmann::json::parse(table);
  for (size_t i = 0; i < parsed["operators"].size(); ++i) {
    if (parsed["operators"][i]["name"] != op) continue;
    signature_ = std::make_shared<nlohmann::json>(parsed["operators"][i]);
    index = i;
  }
  if (!signature_) throw std::runtime_error("the library has no " + op);
}

std::string Library::last_error() const {
  return reinterpret_cast<const char* (*)()>(function("last_error"))();
}

void* Library::function(const std::string& name) const {
  return find_function(handle_, "t_" + name);
}

halyard_status Library::call_function(const std::string& name,
                                      const std::vector<const void*>& words) const {
  return call_with(function(name), words);
}

std::vector<int64_t> Library::pack_params(const Arguments& arguments) const {
  const int64_t size = signature_->at("params_size");
  std::vector<int64_t> words(size / 8);
  words[0] = size;
  size_t used = 0;
  for (const auto& param : signature_->at("params")) {
    const auto given = arguments.params.find(param["name"]);
    used += given != arguments.params.end() ? 1 : 0;
    if (param["kind"] == "packed") {
      words[param["offset"].get<int>() / 8] = reinterpret_cast<intptr_t>(arguments.packed);
      continue;
    }
    const double value = given != arguments.params.end() ? given->second
                         : param["default"].is_null()    ? NAN
                                                         : param["default"].get<double>();
    words[param["offset"].get<int>() / 8] = param["kind"] == "real" ? std::bit_cast<int64_t>(value)
                                            : std::isnan(value)     ? HALYARD_UNSET_INT
                                                                    : static_cast<int64_t>(value);
  }
  if (used != arguments.params.size())
    throw std::runtime_error("the test sets a parameter that " + op_ + " lacks");
  for (const auto& tensor : signature_->at("tensors")) {
    if (!tensor.contains("offset") || !arguments.tensors.contains(tensor["name"])) continue;
    words[tensor["offset"].get<int>() / 8] = reinterpret_cast<intptr_t>(&arguments[tensor["name"]]);
  }
  return words;
}

std::vector<const void*> Library::pack_tensors(const Arguments& arguments,
                                               bool with_outputs) const {
  std::vector<const void*> pointers;
  for (const auto& tensor : signature_->at("tensors")) {
    if (!tensor.contains("argument") || (!with_outputs && tensor["role"] == "output")) continue;
    const size_t position = tensor["argument"];
    pointers.resize(std::max(pointers.size(), position + 1));
    pointers[position] =
        arguments.tensors.contains(tensor["name"]) ? &arguments[tensor["name"]] : nullptr;
  }
  return pointers;
}

std::vector<std::string> Library::outputs() const {
  std::vector<std::string> names;
  for (const auto& tensor : signature_->at("tensors")) {
    if (tensor["role"] != "input") names.push_back(tensor["name"]);
  }
  return names;
}

Arguments Library::prepare(const Problem& problem, Layout layout, bool in_place) const {
  Arguments arguments;
  arguments.params = problem.params;
  for (const auto& [name, values] : problem.inputs)
    arguments.tensors[name] = std::make_shared<Stored>(values, layout);

  std::vector<nlohmann::json> outputs;
  std::ranges::copy_if(signature_->at("tensors"), std::back_inserter(outputs),
                       [](const auto& t) { return t["role"] == "output"; });
  std::vector<halyard_shape> shapes(outputs.size());
  std::vector<const void*> words = pack_tensors(arguments, false);
  for (const halyard_shape& shape : shapes) words.push_back(&shape);
  const std::vector<int64_t> params = pack_params(arguments);
  words.push_back(params.data());
  if (call_function(op_ + "_shapes", words) != HALYARD_OK) throw std::runtime_error(last_error());

  for (size_t i = 0; i < outputs.size(); ++i) {
    Values blank({shapes[i].shape, shapes[i].shape + shapes[i].ndim}, dtype_of(shapes[i].dtype));
    std::ranges::fill(blank.data, blank.dtype == i64 ? -1 : NAN);
    // An input that broadcasts may be too small for that.
    const bool fits = outputs[i].contains("in_place") &&
                      problem.inputs.at(outputs[i]["in_place"]).shape == blank.shape;
    arguments.tensors[outputs[i]["name"]] = in_place && fits
                                                ? arguments.tensors.at(outputs[i]["in_place"])
                                                : std::make_shared<Stored>(blank, layout);
  }
  return arguments;
}

halyard_status Library::call(const Arguments& arguments) const {
  const std::vector<int64_t> params = pack_params(arguments);
  std::vector<const void*> words = pack_tensors(arguments, true);
  words.insert(words.begin(), &arguments.context);
  words.push_back(params.data());
  return call_function(op_, words);
}

halyard_status Library::run(const Arguments& arguments) const {
  if (backend_ == Backend::cpu) return call(arguments);
  Resident resident(device_of(backend_), arguments.tensors);
  Arguments there = arguments;
  there.context = resident.context(workspace(there));
  const halyard_status status = call(there);
  resident.download();
  return status;
}

halyard_status Library::run_packed(const Arguments& arguments) const {
  Resident resident(device_of(backend_), arguments.tensors);
  Arguments there = arguments;
  there.context = resident.context(0);
  const size_t bytes = packed_size(there);
  const std::shared_ptr<void> memory = device_of(backend_).allocate(bytes);
  if (const halyard_status status = pack(there, memory.get(), bytes); status != HALYARD_OK)
    return status;
  there.packed = memory.get();
  there["weight"].data = nullptr;
  there.context = resident.context(workspace(there));
  const halyard_status status = call(there);
  resident.download();
  return status;
}

size_t Library::packed_size(const Arguments& arguments) const {
  const std::vector<int64_t> params = pack_params(arguments);
  size_t bytes = 0;
  std::vector<const void*> words = pack_tensors(arguments, false);
  words.insert(words.end(), {&bytes, params.data()});
  if (call_function(op_ + "_packed_size", words) != HALYARD_OK)
    throw std::runtime_error(last_error());
  return bytes;
}

halyard_status Library::pack(const Arguments& arguments, void* memory, size_t bytes) const {
  const std::vector<int64_t> params = pack_params(arguments);
  std::vector<const void*> words = pack_tensors(arguments, false);
  words.insert(words.begin(), &arguments.context);
  words.insert(words.end(), {memory, std::bit_cast<const void*>(bytes), params.data()});
  return call_function(op_ + "_pack", words);
}

size_t Library::workspace(const Arguments& arguments) const {
  const std::vector<int64_t> params = pack_params(arguments);
  size_t bytes = SIZE_MAX;
  std::vector<const void*> words = pack_tensors(arguments, false);
  words.insert(words.begin(), &arguments.context);
  words.insert(words.end(), {&bytes, params.data()});
  if (call_function(op_ + "_workspace", words) != HALYARD_OK)
    throw std::runtime_error(last_error());
  return bytes;
}

}  // namespace halyard::test
