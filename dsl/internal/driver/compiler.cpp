#include "dsl/internal/driver/compiler.h"

#include <cfenv>
#include <regex>
#include <sstream>

#include "base/cache.h"
#include "base/embedded.h"
#include "base/process.h"
#include "base/text.h"
#include "dsl/internal/cpu/lower.h"
#include "dsl/internal/driver/linker.h"
#include "dsl/internal/gpu/layout.h"
#include "dsl/internal/gpu/lower.h"
#include "dsl/internal/schedule/checks.h"

namespace halyard::internal {
namespace {

// Halide sorts its temporaries by name in places, and t99 comes after t100. This gives those of the
// next kernel all one length, and so one order, however many this process has made before.
void align_temporary_names() {
  constexpr int64_t kEnough = 400'000;
  for (int64_t next = 0; std::to_string(next).size() != std::to_string(next + kEnough).size();)
    next = std::stoll(ir::unique_name('t').substr(1));
}

// Constants are evaluated by the host's arithmetic, which may round otherwise or flush subnormals.
class DefaultArithmetic {
 public:
  DefaultArithmetic() { std::fegetenv(&before_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { std::fesetenv(&before_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t before_{};
};

using Output = Halide::OutputFileType;

// For a GPU, assembly comes with a file kernel.program beside it.
void write_kernel(const Log& log, const std::string& function, Output type, const Path& path) {
  if (!log.target().is_gpu()) return lower(log, function).compile({{type, path}});

  const gpu::Lowered lowered = gpu::lower(log.alternatives(), function);
  if (type == Output::conceptual_stmt) return write_file(path, {statements_of(lowered)});
  lowered.module.compile({{type, path}});
  write_file(path.parent_path() / "kernel.program", {program_of(lowered, log.target().backend)});
}

// Our own programs give each kernel a process, so that it meets Halide's global counters in one
// state, and a crash fails only that kernel. A host compiles on the calling thread.
void emit(const Log& log, const std::string& function, Output type, const Path& path) {
  const auto compile = [&] {
    const ForkGuard guard;
    const DefaultArithmetic arithmetic;
    align_temporary_names();
    try {
      write_kernel(log, function, type, path);
    } catch (const Halide::Error& e) {
      fail("Halide could not lower what our checks let through: {}", e.what());
    }
  };
  const Definition& definition = log.definition();
  within(fmt::format("cannot compile {} ({})", definition.interface.name,
                     to_text(definition.interface, definition.variant)),
         [&] { owns_process() ? run_forked(compile) : compile(); });
}

// Halide's only prefetch is the kind for data that is used at once and never again, and a row
// fetched that way is gone before it is read. Nothing in its IR can ask for the other kind.
std::string assembly_of(const Log& log, const std::string& function, const Path& directory) {
  emit(log, function, Output::assembly, directory / "kernel.s");
  std::string text = read_file(directory / "kernel.s");
  using Change = std::pair<std::string_view, std::string_view>;
  const auto [from, to] = log.target().arch == Arch::x86_64
                              ? Change("\tprefetchnta\t", "\tprefetcht0\t")
                              : Change("\tpldl1strm,", "\tpldl1keep,");
  replace_all(text, from, to);
  // Each function and loop starts in the first half of a cache line. So a short loop lies in one
  // line, wherever the linker puts the kernel.
  if (log.target().arch == Arch::x86_64)
    replace_all(text, "\t.p2align\t4\n", "\t.p2align\t6,,31\n");
  const ObjectFormat format = info(log.target().platform).format;
  if (format == ObjectFormat::mach_o) replace_all(text, "\t.globl\t", "\t.private_extern\t");
  if (!log.target().is_gpu()) return text;
  return text +
         fmt::format(".section {0}\n.globl {1}_program\n{1}_program: .incbin \"kernel.program\"\n",
                     format == ObjectFormat::coff ? ".rdata, \"dr\"" : ".rodata", function);
}

// Halide numbers its temporaries through the life of the process.
std::string with_temporaries_renumbered(const std::string& text) {
  static const std::regex temporary(R"(\bt\d{6,}\b)");
  std::map<std::string, size_t> numbers;
  std::string result;
  bool is_name = false;
  for (std::sregex_token_iterator piece(text.begin(), text.end(), temporary, {-1, 0}), end;
       piece != end; ++piece, is_name = !is_name) {
    result += is_name ? fmt::format("t{}", numbers.emplace(*piece, numbers.size()).first->second)
                      : piece->str();
  }
  return result;
}

std::string algorithm_text(const Log& log) {
  const Definition& definition = log.definition();
  std::ostringstream out;
  for (const Operand& operand : definition.operands)
    out << fmt::format("{} {} ", name_of(operand.dtype), operand.absent);
  bool opaque = false;
  for (const Stage& stage : definition.stages) {
    out << '\n' << stage.name << ' ' << static_cast<int>(stage.kind) << ' ' << stage.tensor;
    for (const auto* axes : {&stage.axes, &stage.reductions}) {
      for (const Axis& axis : *axes) out << ' ' << axis.name << ' ' << axis.extent;
    }
    for (const Expr& e : stage.initial) out << ' ' << e;
    out << stage.scanned;
    Index expressions = stage.expressions();
    if (stage.reducer)
      std::ranges::copy(stage.reducer->expressions(), std::back_inserter(expressions));
    for (const Expr& e : expressions) {
      out << ' ' << e;
      for_each_node(e, [&](const Expr& node) {
        // Halide prints six digits of a constant.
        if (const auto* constant = node.as<ir::FloatImm>())
          out << fmt::format(" {}", constant->value);
        const auto* call = node.as<ir::Call>();
        if (call != nullptr &&
            (call->call_type == ir::Call::Halide || call->call_type == ir::Call::Image)) {
          fail("{}: in {}: {} is a Halide Func or Buffer; bring it in through op.halide()",
               definition.interface.name, stage.name, call->name);
        }
      });
    }
    opaque |= stage.kind == Stage::Kind::halide;
  }
  // Only compiling it shows what plain Halide does.
  if (!opaque) return out.str();
  check_schedule(log);
  out << assembly_of(log, "kernel", TemporaryDirectory(cache_work_directory()).path());
  return out.str();
}

// Everything that a kernel's code depends on.
std::string identity(const Log& log) {
  const Definition& definition = log.definition();
  const runtime::Signature& signature = definition.interface.signature;
  std::ostringstream out;
  out << build_fingerprint() << log.target().halide_target() << log.target().name()
      << name_of(log.target().scheduled_isa()) << ' ' << definition.variant.strided << log.text();
  out.write(reinterpret_cast<const char*>(&signature), sizeof signature);
  return out.str() + algorithm_text(log);
}

}  // namespace

void check_loops(const Nest& nest) {
  check_nest(nest);
  if (nest.target.is_gpu()) gpu::check_layout(nest);
  check_in_place(nest);
}

void check_schedule(const Log& log) {
  within(log.definition().interface.name, [&] {
    log.check_knobs();
    for (const Nest& nest : log.alternatives()) {
      try {
        check_loops(nest);
      } catch (const Error& e) {
        fail("{}\n{}", e.what(), print_tree(nest));
      }
    }
  });
}

std::string fingerprint(const Log& log) {
  std::string text = algorithm_text(log);
  for (Directive directive : log.directives()) {
    for (Size& size : directive.sizes) size = size.value();
    text += to_text(directive);
  }
  return digest(text).substr(0, 16);
}

KernelObject::KernelObject(const Log& log) : log_(log) {
  const std::string& name = log.definition().interface.name;
  within(name, [&] { log.check_knobs(); });
  function_ = fmt::format("{}_{}", name, digest(identity(log)));
  if (!is_cached()) check_schedule(log);
}

bool KernelObject::is_cached() const { return internal::is_cached(function_ + ".o"); }

Path KernelObject::compile() const {
  const std::string name = function_ + ".o";
  return cached(name, [&](const Path& directory) {
    // Its assembly needs no change, and LLVM does not read back all that it prints.
    if (log_.target().arch == Arch::wasm32)
      return emit(log_, function_, Output::object, directory / name);
    Toolchain(log_.target().destination())
        .assemble(assembly_of(log_, function_, directory), directory / name);
  });
}

KernelFile KernelObject::link() const {
  const Linker linker(log_.target().destination());
  std::vector<Path> objects = {compile()};
  for (const MicrokernelInstance& instance : log_.nest().microkernels())
    objects.push_back(linker.compile_microkernel(instance));
  return {linker.kernel(objects), function_};
}

std::string listing(const Log& log, Listing kind) {
  check_schedule(log);
  const std::string& name = log.definition().interface.name;
  const TemporaryDirectory directory(cache_work_directory());
  if (kind == Listing::assembly && !log.target().is_gpu())
    return assembly_of(log, name, directory.path());
  emit(log, name, kind == Listing::assembly ? Output::assembly : Output::conceptual_stmt,
       directory.path() / (kind == Listing::assembly ? "kernel.s" : "kernel.stmt"));
  const std::string text =
      read_file(directory.path() / (kind == Listing::assembly ? "kernel.program" : "kernel.stmt"));
  return kind == Listing::assembly ? text.substr(0, text.find('\0'))
                                   : with_temporaries_renumbered(text);
}

}  // namespace halyard::internal
