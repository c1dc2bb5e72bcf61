// Two variants of attention. Neither has a schedule, so each gets attention's, on every target.
#include "dsl/halyard.h"
#include "ops/attention.h"

using namespace halyard;

namespace {

// Press, Smith and Lewis, arXiv:2108.12409.
void alibi_attention(Op& op) {
  op.describe("Causal attention whose scores fall with distance, by a slope for each head.");
  Attention a(op);
  auto slopes = op.input("slopes", "[H]", {.type = f32});
  a.visible = Attention::causal;
  a.score = [&](const Expr& score, const Attention::At& at) {
    return score + slopes(at.head) * (at.key - at.query - (a.keys - a.queries));
  };
  attend(op, a);
}

void document_attention(Op& op) {
  op.describe("Causal attention within each of the documents that share a sequence.");
  Attention a(op);
  // For each query, the first key of its document. The blocks of keys before that are skipped.
  auto starts = op.indices("starts", "[B, Sq]", {.below = "Sk"});
  a.visible = [&](const Attention&, const Attention::At& at) {
    return std::array<Expr, 2>{starts(at.batch, at.query), Attention::causal(a, at)[1]};
  };
  attend(op, a);
}

HALYARD_OPERATOR(alibi_attention);
HALYARD_OPERATOR(document_attention);

}  // namespace
