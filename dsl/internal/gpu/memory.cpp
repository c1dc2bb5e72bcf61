#include "dsl/internal/gpu/memory.h"

#include <numeric>

#include "base/text.h"
#include "dsl/internal/codegen/packing.h"
#include "dsl/internal/gpu/primitives.h"
#include "runtime/kernel.h"

namespace halyard::internal::gpu {
namespace {

using Halide::cast;
using Halide::reinterpret;
using runtime::kGpuAlignment;

// The second is the first again, for what earlier launches have written. So it is read-only.
const std::string kWorkspace = "workspace", kFinished = "finished", kPacked = "packed";

Expr field(const Halide::Parameter& buffer, Halide::Type type, const char* suffix) {
  return reinterpret<int64_t>(ir::Variable::make(type, buffer.name() + suffix, buffer));
}

// Uniform conditions under which e is a multiple of n.
bool find_conditions(const Expr& e, int n, Index& conditions) {
  const auto both = [&](const auto* op) {
    return find_conditions(op->a, n, conditions) && find_conditions(op->b, n, conditions);
  };
  if (const auto constant = ir::as_const_int(e); constant || n == 1)
    return constant.value_or(0) % n == 0;
  if (is_uniform(e)) {
    conditions.push_back(e % n == 0);
    return true;
  }
  if (const auto* op = e.as<ir::Cast>())
    return op->value.type().is_int() && find_conditions(op->value, n, conditions);
  if (const auto* op = e.as<ir::Add>()) return both(op);
  if (const auto* op = e.as<ir::Sub>()) return both(op);
  if (const auto* op = e.as<ir::Min>()) return both(op);
  if (const auto* op = e.as<ir::Max>()) return both(op);
  const auto* op = e.as<ir::Mul>();
  if (op == nullptr) return false;
  if (const auto factor = ir::as_const_int(op->b))
    return find_conditions(op->a, n / static_cast<int>(std::gcd(*factor, n)), conditions);
  // Better a factor that needs no condition.
  std::optional<Index> best;
  for (const Expr& factor : {op->b, op->a}) {
    Index own;
    if (find_conditions(factor, n, own) && (!best || own.size() < best->size())) best = own;
  }
  if (best) conditions.insert(conditions.end(), best->begin(), best->end());
  return best.has_value();
}

std::pair<Expr, int> split_constant(const Expr& e) {
  if (const auto constant = as_constant(e)) return {0, *constant};
  const auto* sum = e.as<ir::Add>();
  const auto constant = sum != nullptr ? as_constant(sum->b) : std::nullopt;
  return constant ? std::pair(sum->a, *constant) : std::pair(e, 0);
}

}  // namespace

GlobalMemory::GlobalMemory(const Layout& layout, const Buffers& buffers, Code& code, Entry& entry,
                           bool wide)
    : layout_(layout),
      definition_(*layout.nest.definition),
      buffers_(buffers),
      code_(code),
      entry_(entry),
      wide_(wide) {
  entry.condition = ir::const_true();
}

Access GlobalMemory::element(int t, const Index& index, const Expr& predicate) {
  const runtime::TensorSpec& spec = definition_.spec(t);
  const Halide::Parameter& own = buffers_.input(t);
  Access access{own.name(), own.type(), field(own, Halide::Handle(), "") / own.type().bytes(),
                0,          predicate,  {}};
  Expr handle = field(own, Halide::UInt(64), ".device");

  int stored = spec.role != runtime::Role::input ? t : -1;
  for (const runtime::Id output : definition_.interface.signature.stores) {
    if (definition_.aliased_input(output) == t) stored = output;
  }
  if (layout_.nest.target.backend == Backend::cuda) {
    // A buffer that an entry never stores to is read through the read-only cache. So an input that
    // may be an output is reached through that output's pointer.
    const Halide::Parameter& base = buffers_.input(stored >= 0 ? stored : t);
    handle = field(base, Halide::Handle(), "");
    access.buffer = base.name();
    access.outer =
        base.same_as(own) ? cast<int64_t>(0) : access.outer - (handle / own.type().bytes());
  }
  entry_.buffers[access.buffer] = handle;
  code_.loaded_in_place |= stored >= 0 && spec.role != runtime::Role::output;

  const Index at = buffers_.coordinates(t, index);
  const bool dense = is_dense(spec, !wide_);
  for (int axis = dense ? 1 : 0; axis < std::ssize(at); ++axis)
    access.outer += cast<int64_t>(code_.name(without_hints(at[axis]))) *
                    cast<int64_t>(buffers_.stride(t, axis));
  if (dense) access.inner = simplified(at[0]);
  if (dense && may_be_strided(spec)) {
    const bool optional = spec.present != runtime::kNone;
    require(buffers_.stride(t, 0) == 1 ||
            (optional ? definition_.symbol(spec.present) == 0 : ir::const_false()));
  }
  return access;
}

Access GlobalMemory::start_of(const std::string& buffer, Halide::Type type) {
  const Expr start = cast<int64_t>(0);
  entry_.buffers[buffer] = reinterpret<int64_t>(
      buffer == kPacked ? call_runtime(Halide::Handle(), "halyard_packed", {start, start})
                        : call_runtime(Halide::Handle(), "halyard_scratch", {start}));
  return {buffer, type, start, 0, ir::const_true(), ir::make_zero(type)};
}

Expr GlobalMemory::has_packed_tag() {
  const Access tag = start_of(kPacked, Halide::UInt(64));
  return load({tag})[0] == packed_tag(layout_.nest);
}

Access GlobalMemory::element(const Stage& scratch, const Index& index, int component,
                             const Expr& predicate, bool finished) {
  const StageLayout& own = layout_.of(scratch);
  const Halide::Type type = Layout::storage_type(scratch);
  const bool is_cuda = layout_.nest.target.backend == Backend::cuda;
  Access access = start_of(own.is_packed         ? kPacked
                           : finished && is_cuda ? kFinished
                                                 : kWorkspace,
                           type);
  access.outer = own.offset / type.bytes();
  access.predicate = predicate;
  Expr stride = cast<int64_t>(1);
  for (size_t axis = index.size(); axis-- > 0; stride *= cast<int64_t>(own.extent[axis])) {
    const Expr position = simplified(index[axis] - own.min[axis]);
    if (axis + 1 == index.size()) {
      access.inner = position;
    } else {
      access.outer += cast<int64_t>(code_.name(position)) * stride;
    }
  }
  if (component > 0) access.outer += stride * component;
  return access;
}

void GlobalMemory::require(const Expr& condition) {
  if (required_.insert(condition).second) entry_.condition = entry_.condition && condition;
}

bool GlobalMemory::require_multiples(const Index& values, int n) {
  Index conditions;
  if (!wide_ || !std::ranges::all_of(
                    values, [&](const Expr& e) { return find_conditions(e, n, conditions); }))
    return false;
  for (const Expr& condition : conditions) require(condition);
  return true;
}

std::vector<GlobalMemory::Run> GlobalMemory::find_runs(const std::vector<Access>& accesses) {
  // Those that differ only by a constant, by that constant.
  std::vector<std::map<int, size_t>> groups;
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Access& a = accesses[i];
    const auto group = std::ranges::find_if(groups, [&](const auto& members) {
      const Access& b = accesses[members.begin()->second];
      return a.buffer == b.buffer && a.type == b.type && ir::graph_equal(a.outer, b.outer) &&
             ir::equal(a.predicate, b.predicate) &&
             ir::graph_equal(split_constant(a.inner).first, split_constant(b.inner).first) &&
             !members.contains(split_constant(a.inner).second);
    });
    (group != groups.end() ? *group : groups.emplace_back())[split_constant(a.inner).second] = i;
  }

  std::vector<Run> runs;
  for (const std::map<int, size_t>& group : groups) {
    for (auto it = group.begin(); it != group.end();) {
      const Access& first = accesses[it->second];
      const auto can_take = [&](int n) {
        for (int i = 1; i < n; ++i) {
          if (!group.contains(it->first + i)) return false;
        }
        // The bytes of an encoded input are seldom aligned.
        return first.type != Halide::UInt(8) && require_multiples({first.inner, first.outer}, n);
      };
      int count = 1;
      for (const int bytes : {kGpuAlignment, kGpuAlignment / 2}) {
        if (count > 1 || bytes == first.type.bytes() || !can_take(bytes / first.type.bytes()))
          continue;
        count = bytes / first.type.bytes();
        // The runtime has seen to the workspace, and OpenCL to its buffers.
        if (first.buffer != kWorkspace && first.buffer != kFinished && first.buffer != kPacked &&
            layout_.nest.target.backend == Backend::cuda)
          require(entry_.buffers[first.buffer] % bytes == 0);
      }
      Run& run = runs.emplace_back();
      for (; count > 0; --count, ++it) run.push_back(it->second);
    }
  }
  return runs;
}

// Of an element, or of the words of several.
Expr GlobalMemory::index_of_run(const Access& first, int elements) {
  // The constant goes last, where it can become part of the instruction.
  const auto [variable, constant] = split_constant(first.inner);
  const Expr index = code_.name(code_.name(first.outer) + cast<int64_t>(variable)) + constant;
  return elements == 1 ? index : words_from(first.type, index, elements);
}

Index GlobalMemory::load(const std::vector<Access>& accesses, bool changing) {
  Index values(accesses.size());
  for (const Run& run : find_runs(accesses)) {
    const Access& first = accesses[run[0]];
    const int count = static_cast<int>(run.size());
    const Expr index = index_of_run(first, count);

    const Expr otherwise = count == 1 ? first.value : to_words(Index(count, first.value));
    const Expr loaded =
        either(first.predicate, gpu::load(otherwise.type(), first.buffer, index), otherwise);
    const Expr named = changing ? code_.bind(loaded) : code_.name(loaded);
    loaded_.push_back(named);
    for (int i = 0; i < count; ++i)
      values[run[i]] = count == 1 ? named : from_words(first.type, named, i);
  }
  return values;
}

Expr GlobalMemory::load_as_one(const std::vector<Access>& accesses) {
  const std::vector<Run> runs = find_runs(accesses);
  if (runs.size() > 1 || accesses.size() == 1 || !std::ranges::is_sorted(runs[0])) return {};
  const Expr index = index_of_run(accesses[0], static_cast<int>(accesses.size()));
  return gpu::load(Halide::UInt(32, index.type().lanes()), accesses[0].buffer, index);
}

int64_t GlobalMemory::bytes_loaded_since(size_t loads) const {
  const std::set<Expr, ir::IRDeepCompare> distinct(loaded_.begin() + static_cast<ptrdiff_t>(loads),
                                                   loaded_.end());
  int64_t bytes = 0;
  for (const Expr& value : distinct)
    bytes += std::max(value.type().bytes() * value.type().lanes(), 4);
  return bytes;
}

void GlobalMemory::store(const std::vector<Access>& accesses) {
  std::vector<Guarded> stores;
  for (const Run& run : find_runs(accesses)) {
    const Access& first = accesses[run[0]];
    Index values;
    for (const size_t i : run) values.push_back(accesses[i].value);
    const Expr index = index_of_run(first, static_cast<int>(run.size()));
    stores.push_back({first.predicate, gpu::store(first.buffer, index,
                                                  run.size() == 1 ? values[0] : to_words(values))});
  }
  code_.add(stores);
}

}  // namespace halyard::internal::gpu
