#include "dsl/op.h"
#include "dsl/registry.h"

namespace halyard {
namespace {

// A KV cache addressed by slot: Kwon et al., arXiv:2309.06180.
// https://pytorch.org/docs/stable/generated/torch.Tensor.index_copy_.html
void cache_write(Op& op) {
  op.describe(
      "Stores token s in row slots[s] of the cache. A negative slot skips its token; the others "
      "must be distinct.");
  auto cache = op.inout("cache", "[C, H, D]"), x = op.input("x", "[S, H, D]");
  auto slots = op.indices("slots", "[S]", {.below = "C", .negative = true});
  auto [token, head, col] = op.loops("token", "head", "col");

  cache(max(slots(token), 0), head, col).where(slots(token) >= 0) = x(token, head, col);
}

HALYARD_OPERATOR(cache_write);

}  // namespace
}  // namespace halyard
