// `halyard run`.
#include "base/outputs.h"
#include "base/text.h"
#include "dsl/internal/driver/jit.h"
#include "generators/internal/commands.h"
#include "generators/internal/device.h"
#include "generators/internal/safetensors.h"

namespace halyard::internal {
namespace {

using runtime::Role;

std::map<std::string, Array> read_inputs(const Interface& op, const std::string& path) {
  std::vector<std::string> wanted;
  for (int t = 0; t < op.signature.tensors.count; ++t) {
    if (op.signature.tensors[t].role != Role::output) wanted.push_back(op.tensors[t].name);
  }
  if (path.empty() && !wanted.empty())
    fail("{} needs an input file, with {}", op.name, fmt::join(wanted, ", "));
  if (path.empty()) return {};
  const std::string file = read_input(path);
  return within(path, [&] { return parse_safetensors(file, wanted); });
}

// Copies the tensors to a GPU, and the outputs back.
void call_on_gpu(Jit& jit, Backend backend, std::vector<Argument> arguments,
                 const std::map<std::string, Array>& arrays,
                 const std::map<std::string, const Array*>& outputs) {
  jit.check_on_host(arguments);
  const std::shared_ptr<Device> device = Device::open(backend);
  std::map<const DLTensor*, std::pair<std::shared_ptr<void>, DLTensor>> copies;
  for (const auto& [name, array] : arrays) {
    auto& [memory, tensor] =
        copies[array.tensor()] = {device->allocate(array.bytes()), *array.tensor()};
    tensor.data = memory.get();
    tensor.device = {info(backend).device_type, 0};
    device->upload(tensor.data, 0, array.data(), array.bytes());
  }
  for (Argument& argument : arguments) {
    if (!argument.is_param) argument.tensor = &copies.at(argument.tensor).second;
  }
  halyard_context context = device->context;
  context.workspace_size = jit.workspace(arguments, &context);
  const std::shared_ptr<void> workspace = device->allocate(context.workspace_size);
  context.workspace = workspace.get();
  jit.call(arguments, &context);
  for (const auto& [name, array] : outputs)
    device->download(array->data(), copies.at(array->tensor()).second.data, 0, array->bytes());
}

}  // namespace

void execute(const RunCommand& command) {
  const CatalogEntry entry = find_entries({command.op}, command.schedule)[0];
  const Backend backend = entry.backend_for(find_backend(command.schedule));
  const auto jit = Jit::of_entry(entry, host_target(backend));
  const Interface& op = jit->interface();
  const auto can_be_in_place = [](const auto& t) {
    return t.role == Role::inout || t.like != runtime::kNone;
  };
  if (command.in_place && std::ranges::none_of(op.signature.tensors, can_be_in_place))
    fail("{} cannot run in place", op.name);

  std::map<std::string, Array> arrays = read_inputs(op, command.input);
  check_writable({{command.output, {}}});
  std::vector<Argument> arguments;
  for (const std::string& setting : command.settings) {
    const auto [name, value] = split_setting(setting);
    arguments.emplace_back(name, value);
  }
  for (const auto& [name, array] : arrays) arguments.emplace_back(name, array.tensor());

  std::map<std::string, const Array*> outputs;
  for (const auto& [name, shape] : jit->output_shapes(arguments)) {
    const runtime::TensorSpec& spec = op.signature.tensors[index_of(op.tensors, name)];
    const std::string& home =
        command.in_place && spec.like != runtime::kNone ? op.tensors[spec.like].name : name;
    outputs[name] =
        &arrays.try_emplace(home, shape.dtype, std::vector(shape.shape, shape.shape + shape.ndim))
             .first->second;
    if (spec.role == Role::output) arguments.emplace_back(name, outputs[name]->tensor());
  }
  if (backend == Backend::cpu) {
    halyard_context context = HALYARD_CONTEXT_INIT;
    context.threads = command.threads;
    jit->call(arguments, &context);
  } else {
    call_on_gpu(*jit, backend, arguments, arrays, outputs);
  }
  write_safetensors(command.output, outputs);
}

}  // namespace halyard::internal
