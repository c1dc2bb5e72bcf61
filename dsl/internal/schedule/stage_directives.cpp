#include <cstring>
#include <span>
#include <utility>

#include "base/text.h"
#include "dsl/internal/frontend/define.h"
#include "dsl/internal/schedule/directives.h"

namespace halyard::internal {
namespace {

constexpr size_t kMaxStages = 64;
constexpr size_t kMaxSpecializations = 4;

void redefine(Nest& nest, const Variant& variant) {
  const Interface& op = nest.definition->interface;
  auto changed =
      std::make_shared<const Definition>(define(op.name, nest.definition->algorithm, variant));
  if (std::memcmp(&changed->interface.signature, &op.signature, sizeof op.signature) != 0)
    fail("that would change the signature");
  nest = Nest(changed, nest.target);
}

// The stage computes into a buffer inside one of its own loops, and then copies from there.
std::string buffer_result(Nest& nest, const Place& loop) {
  Stage& stage = nest.stage(loop.stage);
  if (stage.kind == Stage::Kind::fold) fail("{} is a fold, so it cannot be buffered", stage.name);

  if (stage.writes.size() > 1)
    fail("{} stores several elements at once, so it cannot be buffered", stage.name);
  for (int d = 0; d <= nest.depth(loop); ++d) {
    if (stage.levels[d].reduces)
      fail("the reduction {} must be inside {}", stage.levels[d].name, loop.text());
  }
  Stage buffer;
  buffer.name = stage.name + "_buffer";
  buffer.kind = stage.reduces() ? stage.kind : Stage::Kind::pure;
  buffer.type = stage.type;
  buffer.axes = stage.axes;
  buffer.writes = {{stage.axis_variables(), stage.value()}};
  buffer.at = loop;
  buffer.reset_levels();
  buffer.prefetches = std::exchange(stage.prefetches, {});
  if (stage.reduces()) {
    // The reduction goes with it, as it is scheduled.
    const auto reduces = [](const auto& item) { return item.reduces; };
    buffer.reductions = std::exchange(stage.reductions, {});
    buffer.condition = std::exchange(stage.condition, {});
    std::ranges::copy_if(stage.levels, std::back_inserter(buffer.levels), reduces);
    std::ranges::copy_if(stage.transforms, std::back_inserter(buffer.transforms), reduces);
    std::erase_if(stage.levels, reduces);
    std::erase_if(stage.transforms, reduces);
    stage.kind = Stage::Kind::pure;
  }
  const Stage& added = insert_stage(nest, buffer, loop.stage);
  for (const Level& level : added.levels) {
    if (level.reduces) move_attachments(nest, {loop.stage, level.name}, {added.name, level.name});
  }
  nest.stage(loop.stage).writes[0].value =
      make_read(added.type, {added.name, added.axis_variables()});
  return added.name;
}

// The stages inside a loop read a copy of a tensor, which is made in that loop. Without one, all
// do.
std::string buffer_reads(Nest& nest, const std::string& name, const std::optional<Place>& loop) {
  const Definition& definition = *nest.definition;
  const int t = definition.readable(name);
  if (t < 0 && index_of(nest.stages, name) < 0) {
    std::vector<std::string> known = names_of(nest.stages);
    std::ranges::copy_if(
        names_of(definition.operands), std::back_inserter(known),
        [&](const std::string& operand) { return definition.readable(operand) >= 0; });
    throw Error(unknown("input or stage", name, known));
  }
  if (t >= 0 && nest.target.is_gpu() && definition.operands[t].high.defined())
    fail("a GPU checks the range of {} where it is used as an index, so it cannot be buffered",
         name);
  if (t < 0 && nest.stage(name).components() > 1)
    fail("{} has several values, so it cannot be buffered", name);
  std::vector<std::string> readers;
  Read sample;
  for (const Stage& stage : nest.stages) {
    for (const Read& read : stage.reads()) {
      if (read.name != name || (loop && !nest.is_inside(stage, *loop))) continue;
      if (readers.empty() || readers.back() != stage.name) readers.push_back(stage.name);
      sample = read;
    }
  }
  if (readers.empty()) fail("nothing {}reads {}", loop ? "inside " + loop->text() + " " : "", name);

  Stage buffer;
  buffer.name = name + "_buffer";
  buffer.type = t < 0 ? nest.stage(name).type : definition.value_type(t);
  for (size_t i = 0; i < sample.index.size(); ++i) {
    Axis axis = t >= 0 ? Axis{as_loop(sample.index[i]), definition.operands[t].extents[i]}
                       : nest.stage(name).axes[i];
    if (axis.name.empty() || index_of(buffer.axes, axis.name) >= 0)
      axis.name = fmt::format("i{}", i);
    buffer.axes.push_back(axis);
  }
  buffer.writes = {
      {buffer.axis_variables(), make_read(buffer.type, {name, buffer.axis_variables()})}};
  buffer.at = loop;
  buffer.reset_levels();
  const std::string added = insert_stage(nest, buffer, readers[0]).name;
  for (const std::string& reader : readers) {
    nest.stage(reader).replace_reads(name, [&](Halide::Type type, const Read& read) {
      return make_read(type, {added, read.index});
    });
  }
  return added;
}

// The reads of an input that a stage makes at its own loops, itself or through pointwise stages.
void find_reads(const Nest& nest, const Expr& e, const std::string& input,
                std::vector<Read>& found) {
  for (const Read& read : reads_in(e)) {
    if (read.name == input) {
      const auto same = [&](const Read& other) {
        return std::ranges::equal(other.index, read.index, same_value);
      };
      if (std::ranges::none_of(found, same)) found.push_back(read);
    } else if (nest.definition->readable(read.name) < 0 &&
               nest.stage(read.name).kind == Stage::Kind::pure) {
      const Stage& producer = nest.stage(read.name);
      find_reads(nest, substitute_loops(producer.axes_at(read.index), producer.value()), input,
                 found);
    }
  }
}

// A prefetch may go anywhere, but the reads that give its index must stay inside what they read.
Expr within_bounds(const Nest& nest, const Expr& index, const std::string& loop) {
  return rewrite(index, [&](const Expr& node) {
    auto read = as_read(node);
    if (!read) return node;
    const int t = nest.definition->readable(read->name);
    for (size_t i = 0; i < read->index.size(); ++i) {
      const Axis axis = t >= 0 ? Axis{"", nest.definition->operands[t].extents[i]}
                               : nest.stage(read->name).axes[i];
      if (ir::expr_uses_var(read->index[i], loop) && !axis.clamped)
        read->index[i] = clamp(without_hints(read->index[i]), axis.min, axis.min + axis.extent - 1);
    }
    return make_read(node.type(), *read);
  });
}

}  // namespace

Stage& intermediate(Nest& nest, const std::string& name) {
  Stage& stage = nest.stage(name);
  if (stage.kind == Stage::Kind::store)
    fail("{} stores an output: it can only share loops, by compute_with", name);
  if (stage.kind == Stage::Kind::halide) fail("{} is plain Halide, and has its own schedule", name);
  if (nest.group(stage).size() > 1) fail("{} shares its loops, by compute_with", name);
  return stage;
}

bool is_unscheduled(const Nest& nest, const Stage& stage) {
  const auto is_plain = [&](const Level& level) {
    return level.kind == Level::Kind::serial && nest.producers_at({stage.name, level.name}).empty();
  };
  return stage.kind != Stage::Kind::halide && !stage.at && nest.group(stage).size() == 1 &&
         stage.transforms.empty() && stage.prefetches.empty() && !stage.storage.packed &&
         std::ranges::all_of(stage.levels, is_plain) &&
         std::ranges::none_of(stage.axes, &Axis::whole);
}

void require_unscheduled(const Nest& nest, const Stage& stage) {
  if (!is_unscheduled(nest, stage))
    fail("{} has a schedule already: this directive must come before that", stage.name);
}

std::string sibling_name(const Stage& stage, const std::string& name) {
  return stage.name.substr(0, stage.name.rfind('.') + 1) + name;
}

Stage& insert_stage(Nest& nest, Stage stage, const std::string& before) {
  if (nest.stages.size() >= kMaxStages) fail("there are {} stages, which is the limit", kMaxStages);
  const std::string wanted = stage.name;
  for (int n = 2; index_of(nest.stages, stage.name) >= 0 ||
                  index_of(nest.definition->operands, stage.name) >= 0;
       ++n) {
    stage.name = fmt::format("{}{}", wanted, n);
  }
  return *nest.stages.insert(nest.stages.begin() + index_of(nest.stages, before), std::move(stage));
}

void move_attachments(Nest& nest, const Place& from, const Place& to) {
  for (Stage& stage : nest.stages) {
    if (stage.at == from && stage.name != to.stage) stage.at = to;
  }
}

void compute_at(Nest& nest, const std::string& name, const Place& loop) {
  Stage& stage = intermediate(nest, name);
  const auto group = nest.group(nest.stage(loop.stage));
  if (std::ranges::none_of(group,
                           [&](const Stage* host) { return nest.depends_on(*host, stage); })) {
    fail("{} does not use {}", loop.stage, name);
  }
  for (const Stage* host = group[0]; host->at; host = &nest.stage(host->at->stage)) {
    if (host->at->stage == name) fail("{} is inside {}", loop.text(), name);
  }
  stage.at = loop;
  stage.storage.slides = false;
}

void compute_with(Nest& nest, const std::string& name, const Place& loop) {
  Stage& stage = nest.stage(name);
  const Stage& leader = nest.stage(loop.stage);
  if (&stage == &leader) fail("{} cannot share loops with itself", name);
  if (nest.group(stage).size() > 1) fail("{} shares its loops already", name);
  if (leader.with)
    fail("{} follows {}: name a loop of that stage", leader.name, leader.with->stage);
  for (const Stage* member : {&std::as_const(stage), &leader}) {
    if (member->at)
      fail("{} is computed at {}; only outermost stages can share loops", member->name,
           member->at->text());
    if (std::ranges::any_of(member->axes,
                            [](const Axis& axis) { return !ir::is_const_zero(axis.min); })) {
      fail("{} is read at an offset, so its loops line up with no others", member->name);
    }
  }
  // Halide matches loops by name. We lay out a GPU's ourselves, and match them by position.
  const bool gpu = nest.target.is_gpu();
  for (int d = 0; d <= nest.depth(loop); ++d) {
    Level& theirs = nest.stage(loop.stage).levels[d];
    if (d >= std::ssize(stage.levels) || (!gpu && stage.levels[d].name != theirs.name)) {
      fail("down to {}, {} must have the same loops as {}, and lacks {}\n{}", loop.loop, name,
           leader.name, theirs.name, print_tree(nest));
    }
    Level& own = stage.levels[d];
    for (const Level::Kind kind : {theirs.kind, own.kind}) {
      if (kind == Level::Kind::vectorized || (kind == Level::Kind::unrolled && !gpu))
        fail("{} is vectorized or unrolled: share the loop around it", theirs.name);
    }
    if (gpu && own.kind != theirs.kind && own.kind != Level::Kind::serial) {
      fail("{}.{} is {}, and {}.{} is {}", name, own.name, name_of(own.kind), leader.name,
           theirs.name, name_of(theirs.kind));
    }
    if (own.kind == Level::Kind::parallel) theirs.kind = Level::Kind::parallel;
    own.kind = Level::Kind::serial;
  }
  stage.with = loop;
}

void compute_inline(Nest& nest, const std::string& name) {
  const Stage stage = intermediate(nest, name);
  if (stage.reduces()) fail("{} is a reduction, which needs loops: use compute_at", name);
  if (stage.storage.packed) fail("{} is packed ahead of time, so it must be stored", name);
  for (const Stage& other : nest.stages) {
    if (other.at && other.at->stage == name)
      fail("{} is computed at {}", other.name, other.at->text());
    if (std::ranges::count(other.inputs, name) > 0) fail("{} is read by plain Halide", name);
  }
  nest.stages.erase(nest.stages.begin() + index_of(nest.stages, name));
  for (Stage& other : nest.stages) {
    other.replace_reads(name, [&](Halide::Type, const Read& read) {
      return substitute_loops(stage.axes_at(read.index), stage.value());
    });
  }
}

void fall_back(Nest& nest) {
  Variant variant = nest.definition->variant;
  if (!variant.settings.contains(kPathName)) fail("the operator has no paths");
  variant.falls_back = true;
  variant.sizes.clear();
  redefine(nest, variant);
}

void resize(Nest& nest, const std::string& name, int size) {
  Variant variant = nest.definition->variant;
  if (!variant.sizes.contains(name)) {
    std::vector<std::string> known;
    for (const auto& entry : variant.sizes) known.push_back(entry.first);
    throw Error(unknown("size", name, known));
  }
  variant.sizes[name] = size;
  redefine(nest, variant);
}

std::string buffer(Nest& nest, const std::string& name) { return buffer_reads(nest, name, {}); }

std::string buffer_for(Nest& nest, const std::string& name, const std::string& reader) {
  const Stage& stage = nest.stage(reader);
  if (stage.levels.empty()) fail("{} has no loops", reader);
  std::string made = buffer_reads(nest, name, Place{reader, stage.levels[0].name});
  nest.stage(made).at.reset();
  return made;
}

std::string buffer_at(Nest& nest, const std::string& name, const Place& loop) {
  return name == loop.stage ? buffer_result(nest, loop) : buffer_reads(nest, name, loop);
}

std::string reuse_at(Nest& nest, const std::string& name, const Place& loop) {
  std::string window = nest.definition->readable(name) >= 0 ? buffer_reads(nest, name, loop) : name;
  compute_at(nest, window, loop);
  if (nest.stage(window).reduces())
    fail("{} is a reduction; only a pointwise stage can slide", window);
  nest.stage(window).storage.slides = true;
  return window;
}

void prefetch(Nest& nest, const std::string& name, const Place& loop, std::optional<int> given) {
  const int distance = given.value_or(1);
  Stage& stage = nest.stage(loop.stage);
  const int t = nest.definition->readable(name);
  if (t >= 0 ? nest.definition->spec(t).type == runtime::kNone : index_of(nest.stages, name) < 0)
    fail("{} is not an input of real numbers, nor a stage", quote(name));
  if (distance < 1 || distance > 1 << 16) fail("the distance is {}, expected 1 to 65536", distance);
  if (t >= 0 && !nest.level(loop).origins.contains(loop.loop))
    fail("prefetch along a loop before it is split or fused");
  std::vector<Read> reads;
  for (const Write& write : stage.writes) find_reads(nest, write.value, name, reads);
  if (reads.empty() || (t < 0 && !stage.consumes(name)))
    fail("{} does not read {}", stage.name, name);
  // Beside a read that runs along a row, one of a single element of it would only repeat itself.
  const auto loops = [](const Read& read) {
    std::set<std::string> all;
    for (const Expr& e : read.index) std::ranges::copy(loops_in(e), std::inserter(all, all.end()));
    return all.size();
  };
  const size_t most = loops(std::ranges::max(reads, {}, loops));
  std::erase_if(reads, [&](const Read& read) { return loops(read) < most; });
  for (Read& read : reads) {
    for (Expr& e : t >= 0 ? std::span(read.index) : std::span<Expr>()) {
      e = within_bounds(
          nest, substitute_loops({{loop.loop, loop_variable(loop.loop) + distance}}, e), loop.loop);
    }
    stage.prefetches.push_back({read, t >= 0 ? 0 : distance});
  }
}

void stream(Nest& nest, const std::string& name) {
  Stage& stage = nest.stage(name);
  if (stage.kind != Stage::Kind::store) fail("{} does not store an output", name);
  stage.storage.streams = true;
}

void check_size(const Nest& nest, const std::string& symbol, int value) {
  const runtime::Signature& signature = nest.definition->interface.signature;
  std::vector<std::string> known;
  for (const runtime::Symbol& s : signature.symbols) {
    const std::string name = signature.text(s.name);
    if (s.is_real == 0 && name.find('.') == std::string::npos) known.push_back(name);
  }
  if (std::ranges::count(known, symbol) == 0) throw Error(unknown("dimension", symbol, known));
  if (value < 1 && index_of(nest.definition->interface.params, symbol) < 0)
    fail("the size is {}, expected at least 1", value);
}

template <bool kUpTo>
void specialize(Nest& nest, const std::string& symbol, int value) {
  check_size(nest, symbol, value);
  if (std::ranges::count(nest.specializations, Specialization{symbol, value, kUpTo}) > 0)
    fail("there is a specialization for {} = {} already", symbol, value);
  if (std::cmp_greater_equal(
          std::ranges::count(nest.specializations, false, &Specialization::is_further),
          kMaxSpecializations)) {
    fail("there are {} specializations, which is the limit", kMaxSpecializations);
  }
  nest.specializations.push_back({symbol, value, kUpTo});
}

void specialize_also(Nest& nest, const std::string& symbol, int value) {
  check_size(nest, symbol, value);
  if (nest.specializations.empty() || nest.specializations.back().up_to)
    fail("it adds a size to the copy that specialize has just made, and there is none");
  nest.specializations.push_back({.symbol = symbol, .value = value, .is_further = true});
}

const Declare kComputeAtDirective("compute_at", "stage, loop", compute_at);
const Declare kComputeWithDirective("compute_with", "stage, loop", compute_with);
const Declare kComputeInlineDirective("compute_inline", "stage", compute_inline);
const Declare kFallBackDirective("fall_back", "", fall_back);
const Declare kResizeDirective("resize", "name, size", resize);
const Declare kBufferDirective("buffer", "tensor", buffer);
const Declare kBufferForDirective("buffer", "tensor, reader", buffer_for);
const Declare kBufferAtDirective("buffer_at", "tensor, loop", buffer_at);
const Declare kReuseAtDirective("reuse_at", "tensor, loop", reuse_at, For::cpu);
const Declare kPrefetchDirective("prefetch", "tensor, loop, distance", prefetch, For::cpu);
const Declare kStreamDirective("stream", "stage", stream, For::cpu);
const Declare kSpecializeDirective("specialize", "dimension, value", specialize<false>, For::cpu);
const Declare kSpecializeAlsoDirective("specialize_also", "dimension, value", specialize_also,
                                       For::cpu);
const Declare kSpecializeUpToDirective("specialize_up_to", "dimension, most", specialize<true>,
                                       For::cpu);

}  // namespace halyard::internal
