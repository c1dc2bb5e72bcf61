#include "dsl/internal/gpu/ptx/library.h"

#include <regex>

#include "base/text.h"

namespace halyard::internal::gpu::ptx {
namespace {

Halide::Type in_a_register(Halide::Type type) { return type.with_bits(std::max(type.bits(), 32)); }

// Halide makes only kernels. This one stores the result through its first parameter.
void add_kernel(ir::CodeGen_GPU_Dev& generator, const std::string& name, const ir::Call* op) {
  std::vector<ir::DeviceArgument> parameters = {
      {"result", true, Halide::MemoryType::Auto, Halide::UInt(8), 0}};
  Index arguments;
  for (const Expr& e : op->args) {
    const Halide::Type type = in_a_register(e.type());
    parameters.emplace_back(fmt::format("x{}", arguments.size()), false, Halide::MemoryType::Auto,
                            type, 0);
    arguments.push_back(cast(e.type(), ir::Variable::make(type, parameters.back().name)));
  }
  const Expr value =
      cast(in_a_register(op->type), ir::Call::make(op->type, op->name, arguments, op->call_type));
  generator.add_kernel(ir::Store::make("result", value, 0, {}, ir::const_true(), {}), name,
                       parameters);
}

}  // namespace

std::string Library::function_for(const ir::Call* op) {
  std::string name = "call_" + op->name;
  for (const Expr& e : op->args) name += "_" + Halide::type_to_c_type(e.type(), false);
  calls_.emplace(name, op);
  return name;
}

const std::string& Library::definitions() {
  if (calls_.empty() || !text_.empty()) return text_;
  using Halide::Target;
  const auto generator =
      ir::new_CodeGen_PTX_Dev({Target::OSUnknown,
                               Target::ArchUnknown,
                               64,
                               {Target::NoAsserts, Target::CUDA, Target::CUDACapability75}});
  generator->init_module();
  for (const auto& [name, call] : calls_) add_kernel(*generator, name, call.as<ir::Call>());
  text_ = generator->compile_to_src().data();
  text_.erase(0, text_.find('\n', text_.find(".address_size")));

  const auto change = [&](const std::string& pattern, const std::string& replacement) {
    text_ = std::regex_replace(text_, std::regex(pattern), replacement);
  };
  change(R"([ \t]*//[^\n]*)", "");
  for (const auto& [name, call] : calls_) {
    change(fmt::format(R"(\.visible \.entry {0}\([^,)]*,?)", name),
           fmt::format(".func (.param .b{} result) {}(", in_a_register(call.type()).bits(), name));
    change(fmt::format(R"(ld\.param\.\w+\s+(%\w+), \[{}_param_0\])", name), "mov.b64 $1, 0");
  }
  change(R"(st\.global(\.\w+\s+)\[%\w+\])", "st.param$1[result]");
  // Halide asks for the functions that flush subnormals.
  replace_all(text_, ".ftz.f32", ".f32");
  return text_;
}

}  // namespace halyard::internal::gpu::ptx
