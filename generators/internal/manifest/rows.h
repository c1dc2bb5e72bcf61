// A manifest's entries, held against the operators and made into calls of them.
#pragma once

#include "dsl/internal/ir/interface.h"
#include "dsl/roofline.h"
#include "generators/internal/manifest/manifest.h"
#include "generators/internal/measure/problem.h"

namespace halyard::internal {

// A workload in one of its types.
struct Row {
  std::string op, family, label;
  DType dtype;
  Problem problem;
  Scope params;  // all that the operator has
  Cost cost;

  // "rmsnorm llama-3.1-8b-prefill bf16"
  std::string title() const;
};

// Of a tensor, under any T.
std::vector<DType> possible_types(const Interface& op, int tensor);
// Every parameter, given these and the defaults. One that is unset is None.
Scope param_values(const Interface& op, const std::map<std::string, Setting>& given);

// With `whole`, the entry may leave out nothing. Says whether its tensors are the operator's,
// so that its workloads can be tried.
bool check_signature(const Entry& entry, const Interface& op, bool whole, Faults& faults);

// The workload's own faults go to `of_workload`, and those of the entry's formulas to `of_entry`.
// An entry with no signature infers no shape.
std::vector<Row> rows_of(const Workload& workload, const Entry& entry, const Interface& op,
                         Faults& of_workload, Faults& of_entry);

// A call with these inputs, and the outputs that they give. Throws if the runtime refuses it.
Problem make_problem(const Interface& op, const std::map<std::string, Problem::Tensor>& inputs,
                     const std::map<std::string, Setting>& params);

}  // namespace halyard::internal
