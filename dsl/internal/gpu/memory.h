// Loads and stores of the tensors and of the workspace. Neighbouring elements go in one instruction
// of up to 16 bytes, on the condition that sizes, strides and addresses allow it. The host tests
// that condition at each launch.
#pragma once

#include "dsl/internal/codegen/buffers.h"
#include "dsl/internal/gpu/code.h"
#include "dsl/internal/gpu/entry.h"
#include "dsl/internal/gpu/layout.h"

namespace halyard::internal::gpu {

struct Access {
  std::string buffer;
  Halide::Type type;
  Expr outer, inner;  // in elements: an int64, and an int32 for the axis whose stride is 1
  Expr predicate;
  Expr value;  // to store; or what a load gives when its predicate is false
};

class GlobalMemory {
 public:
  // Adds the buffers and the condition to the entry. Without `wide`, there is no condition.
  GlobalMemory(const Layout& layout, const Buffers& buffers, Code& code, Entry& entry, bool wide);

  Access element(int tensor, const Index& index, const Expr& predicate);
  // It is `finished` if an earlier launch has computed it.
  Access element(const Stage& scratch, const Index& index, int component, const Expr& predicate,
                 bool finished = false);
  // Whether the packed memory was made for this call. The host cannot tell without a wait.
  Expr has_packed_tag();

  // With `changing`, the launch stores to these too, so they are loaded here and now.
  Index load(const std::vector<Access>& accesses, bool changing = false);
  void store(const std::vector<Access>& accesses);
  // One load of the words of all of them, without its predicate; or nothing if that cannot be.
  Expr load_as_one(const std::vector<Access>& accesses);

  // Whether to ask for wide accesses from now on.
  void set_wide(bool wide) { wide_ = wide; }

  // Whether conditions on the launch can make each a multiple of n. If so, they are added.
  bool require_multiples(const Index& values, int n);
  void require(const Expr& condition);

  // How many values have been asked for; and the registers that the later ones take, even if they
  // were loaded before.
  size_t loads() const { return loaded_.size(); }
  int64_t bytes_loaded_since(size_t loads) const;

 private:
  // Adjacent elements, as positions in a list of accesses.
  using Run = std::vector<size_t>;
  std::vector<Run> find_runs(const std::vector<Access>& accesses);
  Access start_of(const std::string& buffer, Halide::Type type);
  Expr index_of_run(const Access& first, int elements);

  const Layout& layout_;
  const Definition& definition_;
  const Buffers& buffers_;
  Code& code_;
  Entry& entry_;
  bool wide_;
  Index loaded_;
  std::set<Expr, ir::IRGraphDeepCompare> required_;
};

}  // namespace halyard::internal::gpu
