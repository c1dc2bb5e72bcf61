#include "dsl/internal/log.h"

#include "dsl/internal/directives.h"
#include "dsl/internal/text.h"
#include "runtime/kernel.h"

namespace halyard::internal {
namespace {

constexpr size_t kMaxDirectives = 512;
constexpr size_t kMaxKnobs = 64;

// A directive's arguments, as its handler wants them.
struct Given {
  Nest& nest;
  const Directive& directive;

  const std::string& name() const { return directive.names[0]; }
  Place loop(size_t i) const { return nest.parse_place(directive.names[i]); }
  Places loops() const {
    Places all;
    for (size_t i = 0; i < directive.names.size(); ++i) all.push_back(loop(i));
    return all;
  }
  int size(size_t i, int fallback = 0) const {
    if (i >= directive.sizes.size()) return fallback;
    if (directive.sizes[i].value() == 0 && directive.name != "specialize") fail("the size is 0");
    return directive.sizes[i].value();
  }
  std::vector<int> sizes() const {
    std::vector<int> all;
    for (size_t i = 0; i < directive.sizes.size(); ++i) all.push_back(size(i));
    return all;
  }
};

using Made = std::vector<std::string>;

Made made(const Places& places) {
  Made names;
  for (const Place& place : places) names.push_back(place.text());
  return names;
}

enum class For : uint8_t { any, cpu, gpu };

struct Handler {
  std::string name;
  std::string usage;
  size_t least_names, most_names, least_sizes, most_sizes;
  void (*run)(const Given&, Made&);
  For machine = For::any;
};

const std::vector<Handler>& handlers() {
  constexpr size_t kAny = SIZE_MAX;
  using G = const Given&;
  // clang-format off
  static const std::vector<Handler> kHandlers = {
    {"split", "loop, factor", 1, 1, 1, 1, [](G g, Made& m) { m = made(split(g.nest, g.loop(0), g.size(0))); }},
    {"split_into", "loop, parts", 1, 1, 1, 1, [](G g, Made& m) { m = made(split_into(g.nest, g.loop(0), g.size(0))); }},
    {"tile", "loop, loop, size, size", 2, 2, 2, 2, [](G g, Made& m) { m = made(tile(g.nest, g.loop(0), g.loop(1), g.size(0), g.size(1))); }},
    {"fuse", "loop, ...", 1, kAny, 0, 0, [](G g, Made& m) { m = {fuse(g.nest, g.loops()).text()}; }},
    {"reorder", "loop, loop, ...", 2, kAny, 0, 0, [](G g, Made&) { reorder(g.nest, g.loops()); }},
    {"unroll", "loop[, count]", 1, 1, 0, 1, [](G g, Made& m) { m = {unroll(g.nest, g.loop(0), g.size(0)).text()}; }},
    {"pipeline", "loop[, depth]", 1, 1, 0, 1, [](G g, Made& m) { m = {unroll(g.nest, g.loop(0), g.size(0, 2)).text()}; }},
    {"vectorize", "loop[, lanes]", 1, 1, 0, 1, [](G g, Made& m) { m = {vectorize(g.nest, g.loop(0), g.size(0)).text()}; }},
    {"parallel", "loop", 1, 1, 0, 0, [](G g, Made&) { parallel(g.nest, g.loop(0)); }, For::cpu},
    {"compute_at", "stage, loop", 2, 2, 0, 0, [](G g, Made&) { compute_at(g.nest, g.name(), g.loop(1)); }},
    {"compute_with", "stage, loop", 2, 2, 0, 0, [](G g, Made&) { compute_with(g.nest, g.name(), g.loop(1)); }},
    {"compute_inline", "stage", 1, 1, 0, 0, [](G g, Made&) { compute_inline(g.nest, g.name()); }},
    {"fall_back", "", 0, 0, 0, 0, [](G g, Made&) { fall_back(g.nest); }},
    {"resize", "name, size", 1, 1, 1, 1, [](G g, Made&) { resize(g.nest, g.name(), g.size(0)); }},
    {"buffer", "tensor", 1, 1, 0, 0, [](G g, Made& m) { m = {buffer(g.nest, g.name())}; }},
    {"block", "stage", 1, 1, 0, 0, [](G g, Made&) { block(g.nest, g.name()); }},
    {"keep_narrow", "stage", 1, 1, 0, 0, [](G g, Made&) { keep_narrow(g.nest, g.name()); }, For::cpu},
    {"prepack", "stage", 1, 1, 0, 0, [](G g, Made&) { prepack(g.nest, g.name()); }, For::cpu},
    {"tensorize", "loop", 1, 1, 0, 0, [](G g, Made&) { tensorize(g.nest, g.loop(0)); }, For::cpu},
    {"buffer_at", "tensor, loop", 2, 2, 0, 0, [](G g, Made& m) { m = {buffer_at(g.nest, g.name(), g.loop(1))}; }},
    {"reuse_at", "tensor, loop", 2, 2, 0, 0, [](G g, Made& m) { m = {reuse_at(g.nest, g.name(), g.loop(1))}; }, For::cpu},
    {"rfactor", "loop", 1, 1, 0, 0, [](G g, Made& m) { m = {rfactor(g.nest, g.loop(0))}; }},
    {"prefetch", "tensor, loop[, distance]", 2, 2, 0, 1, [](G g, Made&) { prefetch(g.nest, g.name(), g.loop(1), g.size(0, 1)); }, For::cpu},
    {"stream", "stage", 1, 1, 0, 0, [](G g, Made&) { stream(g.nest, g.name()); }, For::cpu},
    {"specialize", "dimension, value", 1, 1, 1, 1, [](G g, Made&) { specialize(g.nest, g.name(), g.size(0)); }, For::cpu},
    {"gpu_blocks", "loop", 1, 1, 0, 0, [](G g, Made&) { gpu_blocks(g.nest, g.loop(0)); }, For::gpu},
    {"gpu_threads", "loop[, count]", 1, 1, 0, 1, [](G g, Made& m) { m = {gpu_threads(g.nest, g.loop(0), g.size(0), Level::Kind::threads).text()}; }, For::gpu},
    {"gpu_lanes", "loop[, count]", 1, 1, 0, 1, [](G g, Made& m) { m = {gpu_threads(g.nest, g.loop(0), g.size(0), Level::Kind::lanes).text()}; }, For::gpu},
    {"gpu_tile", "loop[, loop], size[, size]", 1, 2, 1, 2, [](G g, Made& m) { m = made(gpu_tile(g.nest, g.loops(), g.sizes())); }, For::gpu},
    {"gpu_spread", "loop, threads[, each]", 1, 1, 1, 2, [](G g, Made& m) { m = made(gpu_spread(g.nest, g.loop(0), g.size(0), g.size(1, 1))); }, For::gpu},
    {"gpu_pack", "loop, threads", 1, 1, 1, 1, [](G g, Made& m) { m = made(gpu_pack(g.nest, g.loop(0), g.size(0))); }, For::gpu},
    {"store_in", "stage, memory", 2, 2, 0, 0, [](G g, Made&) { store_in(g.nest, g.name(), g.directive.names[1]); }, For::gpu},
  };
  // clang-format on
  return kHandlers;
}

}  // namespace

Log::Log(Definition definition, const Target& target, std::map<std::string, int> knob_settings)
    : nest_(std::make_shared<const Definition>(std::move(definition)), target),
      knob_settings_(std::move(knob_settings)) {
  const Interface& op = nest_.definition->interface;
  const DType dtype = nest_.definition->variant.dtype;
  if (op.uses_type(0) && std::ranges::count(op.allowed_types(0, dtype), dtype) == 0) {
    fail("{} does not take {}", op.name, name_of(dtype));
  }
}

std::string Log::resolve(const std::string& name, const std::string& scope) const {
  const std::string scoped = scope + name;
  const std::string owner = scoped.substr(0, scoped.rfind('.'));
  const bool found = index_of(nest_.stages, scoped) >= 0 ||
                     (owner.size() >= scope.size() && index_of(nest_.stages, owner) >= 0);
  return found ? scoped : name;
}

Made Log::apply(Directive directive, const std::string& scope) {
  const int h = index_of(handlers(), directive.name);
  if (h < 0) throw Error(unknown("directive", directive.name, names_of(handlers())));
  const Handler& handler = handlers()[h];
  if (directive.names.size() < handler.least_names || directive.names.size() > handler.most_names ||
      directive.sizes.size() < handler.least_sizes || directive.sizes.size() > handler.most_sizes) {
    fail("expected {}({}), with names in quotes", handler.name, handler.usage);
  }
  if (handler.machine == (target().is_gpu() ? For::cpu : For::gpu)) {
    fail("{} is for {}, and this schedule is for {}", handler.name,
         target().is_gpu() ? "the CPU" : "GPUs", info(target().backend).title);
  }
  if (directives_.size() >= kMaxDirectives)
    fail("a schedule may have at most {} directives", kMaxDirectives);
  const auto redefines = [](const Directive& d) {
    return d.name == "resize" || d.name == "fall_back";
  };
  if (redefines(directive) && !std::ranges::all_of(directives_, redefines))
    fail("{}: it defines the stages anew, so it comes before any other directive", directive.name);
  for (std::string& name : directive.names) name = resolve(name, scope);

  Nest changed = nest_;
  Made result;
  within(directive.name, [&] { handler.run({changed, directive}, result); });
  nest_ = std::move(changed);
  directives_.push_back(std::move(directive));
  return result;
}

Size Log::lanes() const {
  if (target().is_gpu())
    return {runtime::kGpuAlignment / bytes_of(definition().variant.dtype), "lanes"};
  return {target().vector_bytes() / definition().real.bytes(), "lanes"};
}

Size Log::knob(const std::string& name, const std::vector<int>& listed, const std::string& scope,
               bool is_from_text) {
  // A default that follows the target may be among the others too.
  std::vector<int> values;
  for (const int value : listed) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  }
  std::string full = scope + name;
  std::ranges::replace(full, '.', '_');
  check_name("knob", full);
  if (full == "lanes") fail("a knob cannot be named lanes");
  if (values.empty()) fail("the knob {} has no values", full);
  if (index_of(knobs_, full) < 0) {
    if (knobs_.size() >= kMaxKnobs) fail("a schedule may have at most {} knobs", kMaxKnobs);
    const auto setting = knob_settings_.find(full);
    const int chosen = setting != knob_settings_.end() ? setting->second : values[0];
    if (std::ranges::count(values, chosen) == 0) {
      fail("the knob {} is set to {}, expected one of {}", full, chosen, fmt::join(values, ", "));
    }
    knobs_.push_back({full, values, chosen, is_from_text});
  }
  Knob& knob = knobs_[index_of(knobs_, full)];
  knob.is_from_text &= is_from_text;
  if (knob.values != values) fail("the knob {} is declared twice, with different values", full);
  return {knob.chosen, full};
}

bool Log::is_idle(const Knob& knob) const {
  const auto mentions = [&](const Size& size) {
    std::string words = " " + size.text() + " ";
    std::ranges::replace_if(words, [](char c) { return c == '(' || c == ')'; }, ' ');
    return words.find(" " + knob.name + " ") != std::string::npos;
  };
  return knob.is_from_text && std::ranges::none_of(directives_, [&](const Directive& d) {
           return std::ranges::any_of(d.sizes, mentions);
         });
}

void Log::drop_unused_knobs() {
  std::erase_if(knob_settings_,
                [&](const auto& setting) { return index_of(knobs_, setting.first) < 0; });
}

void Log::check() const {
  within(definition().interface.name, [&] {
    for (const auto& setting : knob_settings_) {
      if (index_of(knobs_, setting.first) < 0)
        throw Error(unknown("knob", setting.first, names_of(knobs_)));
    }
    for (const Knob& knob : knobs_) {
      if (knob.chosen != knob.values[0] && is_idle(knob))
        fail(
            "the knob {0} is set to {1}, but no directive of the schedule's text uses it: print "
            "the text again with {0}={1}",
            knob.name, knob.chosen);
    }
    check_nest(nest_);
  });
}

}  // namespace halyard::internal
