#include "dsl/internal/ir/independence.h"

#include "base/text.h"

namespace halyard::internal {
namespace {

// `size` is the extent of the first or the last index of the tensors that have rows.
bool is_independent(const Definition& definition, const std::string& size, bool is_last) {
  const auto is_along = [&](const Axis& axis) { return symbols_in(axis.extent).contains(size); };
  for (const Stage& stage : definition.stages) {
    if (stage.kind == Stage::Kind::halide || std::ranges::any_of(stage.reductions, is_along))
      return false;
    if (stage.tensor >= 0 && definition.spec(stage.tensor).has_rows == 0) return false;
    if (std::ranges::count_if(stage.axes, is_along) > 1) return false;
    const auto axis = std::ranges::find_if(stage.axes, is_along);
    if (axis != stage.axes.end() && !same_value(axis->extent, make_symbol(size))) return false;
    if (axis != stage.axes.end() && axis->name == stage.scanned) return false;
    const std::string name = axis != stage.axes.end() ? axis->name : "#";

    // The loop must be that index wherever there is one, and be used for nothing else.
    bool independent = true;
    const auto hide_loop = [&](const std::string& accessed, Index index) {
      const int t = index_of(definition.operands, accessed);
      for (size_t i = 0; i < index.size(); ++i) {
        const bool takes_loop =
            t >= 0 ? i == (is_last ? index.size() - 1 : 0) && definition.spec(t).has_rows != 0
                   : is_along(definition.stages[index_of(definition.stages, accessed)].axes[i]);
        independent &= !takes_loop || as_loop(index[i]) == name;
        if (takes_loop) index[i] = 0;
      }
      return index;
    };
    std::vector<Expr> rest = stage.initial;
    rest.push_back(stage.condition);
    for (const Write& write : stage.writes) {
      rest.push_back(write.value);
      if (stage.tensor >= 0)
        std::ranges::copy(hide_loop(definition.operands[stage.tensor].name, write.index),
                          std::back_inserter(rest));
    }
    for (const Expr& e : rest) {
      const Expr hidden = rewrite(e, [&](const Expr& node) {
        const auto read = as_read(node);
        return read ? make_read(node.type(),
                                {read->name, hide_loop(read->name, read->index), read->component})
                    : node;
      });
      independent &=
          std::ranges::count(loops_in(hidden), name) == 0 && !symbols_in(hidden).contains(size);
    }
    if (!independent) return false;
  }
  return true;
}

bool is_complete(const Definition& definition, const Stage& store) {
  const Index &index = store.writes[0].index, &extents = definition.operands[store.tensor].extents;
  const auto spans = [](const Expr& place, const Axis& axis) {
    return as_loop(place) == axis.name;
  };
  return !store.condition.defined() && std::ranges::equal(index, store.axes, spans) &&
         std::ranges::equal(extents, store.axes, same_value, {}, &Axis::extent);
}

}  // namespace

bool rows_are_independent(const Definition& definition) {
  return is_independent(definition, kRowsName, false);
}

bool last_axis_is_independent(const Definition& definition) {
  const runtime::Signature& signature = definition.interface.signature;
  const Index& stored = definition.operands[signature.stores[0]].extents;
  const std::string size = stored.size() > 1 ? as_symbol(stored.back()) : "";
  if (size.empty() || signature.rows_independent == 0) return false;
  for (int t = 0; t < signature.tensors.count; ++t) {
    Index others = definition.operands[t].extents;
    if (definition.spec(t).has_rows != 0) {
      if (as_symbol(others.back()) != size) return false;
      others.pop_back();
    }
    if (std::ranges::any_of(others, [&](const Expr& e) { return symbols_in(e).contains(size); }))
      return false;
  }
  return is_independent(definition, size, true);
}

bool can_be_column_major(const Definition& definition) {
  const runtime::Signature& signature = definition.interface.signature;
  return signature.rows_independent != 0 &&
         std::ranges::all_of(signature.tensors, [&](const runtime::TensorSpec& t) {
           return t.has_rows == 0 ||
                  (t.axes.count == 1 && t.type != runtime::kNone && t.present == runtime::kNone);
         });
}

bool stores_are_complete(const Definition& definition) {
  return std::ranges::all_of(definition.stages, [&](const Stage& stage) {
    return stage.tensor < 0 || is_complete(definition, stage);
  });
}

}  // namespace halyard::internal
