// A model's calls as the runtime takes them, in this process's memory.
#pragma once

#include <list>

#include "dsl/graph/internal/lowering.h"
#include "generators/internal/c_writer.h"
#include "generators/internal/measure/problem.h"
#include "generators/internal/model/size_table.h"
#include "generators/internal/model/weights.h"

namespace halyard::graph::internal {

struct ModelTables {
  struct Operator {
    CatalogEntry entry;
    LibraryOperator library;
    std::set<runtime::Key> keys = {};  // of the kernels that it needs
  };
  // A runtime::Step, with what that points to.
  struct Step {
    std::string title;
    runtime::Step::Kind kind;
    int op = -1;
    std::vector<runtime::Operand> operands = {};
    std::vector<int64_t> params = {};
    std::vector<runtime::SizedParam> sized = {};
    int pack = -1, first = 0;
    runtime::SizeId counter = 0, count = 0;

    size_t group = 0;
    // The same call, on compact tensors of typical sizes, and the key of its kernel.
    std::shared_ptr<Problem> problem = {};
    runtime::Key key = 0;

    runtime::Step view(const runtime::Operator* table) const {
      return {title.c_str(), kind, table, operands, params, sized, pack, first, counter, count};
    }
  };
  struct Program {
    const Cut* cut = nullptr;
    SizeTable table = SizeTable();
    std::list<std::string> texts = {};
    std::vector<runtime::SizeRule> rules = {};
    std::vector<runtime::Port> ports = {};
    std::vector<runtime::Buffer> buffers = {};
    std::vector<Step> steps = {};
    std::vector<runtime::InputReading> input_readings = {};
    std::vector<runtime::Reading> readings = {};
    runtime::SizeId run_count = -1;

    bool is_static() const {
      return std::ranges::count(table.sizes, SizeOp::symbol, &runtime::Size::op) == 0;
    }
  };

  // The groups of the back end `vendor` are offloaded.
  ModelTables(const Cut& cut, Backend backend, const std::string& vendor);

  const Cut& cut;
  Backend backend;
  std::vector<Cache> caches;
  std::vector<Operator> ops;
  std::list<Program> programs;
  Program packing;
  Weights weights;
};

}  // namespace halyard::graph::internal
