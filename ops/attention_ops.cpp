// The built-in attention operators: their signatures, masks and biases.
// https://pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html
#include <cfloat>
#include <numbers>

#include "dsl/math.h"
#include "dsl/registry.h"
#include "ops/attention.h"

namespace halyard {
namespace {

// A bias or a mask is read across its rows, so its last axis may as well have any stride.
TensorOptions by_score(double absent, bool after_params = false) {
  return {.absent = absent,
          .broadcast = true,
          .innermost = Innermost::any,
          .after_params = after_params};
}

// With nan_to_zero, a logit that would make NaN of its row's weights becomes this. The weights stay
// finite, and the row is known by the top in its state.
constexpr float kSpoilt = FLT_MAX;

Expr without_nan(const Expr& logit) { return select(logit < kSpoilt, logit, kSpoilt); }

// Declares the parameters and the optional inputs that follow them.
class AttentionOptions {
 public:
  AttentionOptions(Op& op, const Expr& depth, const std::string& scores, Tensor bias,
                   std::optional<Tensor> kv_len)
      : bias_(std::move(bias)),
        kv_len_(std::move(kv_len)),
        scale_(op.param("scale", rsqrt(Halide::cast<double>(max(depth, 1))),
                        "of the scores; by default 1/sqrt(head size)")),
        causal_(op.choice("causal", {"none", "top_left", "bottom_right"},
                          "the corner that the mask's diagonal starts at")),
        window_(op.param("window", 0, "if not 0, how many keys a query sees, its own included")),
        softcap_(
            op.param("softcap", 0.0, "if not 0, scores become softcap * tanh(score / softcap)")),
        mask_(op.input("mask", scores, by_score(1, true))),
        read_hidden_(
            op.indices("read_hidden", "[B]", {.below = 2, .optional = true, .after_params = true})),
        mask_value_(op.param("mask_value", Expr(-INFINITY), "for a masked score; by default -inf")),
        mask_mode_(
            op.choice("mask_mode", {"replace", "add"}, "what mask_value does to such a score")),
        softmax_(op.choice("softmax", {"safe", "plain", "nan_to_zero"},
                           "the weights of a query that sees no key, or that has a score of NaN")) {
    op.require(window_ >= 0, "window must not be negative");
    op.require(window_ == 0 || !causal_.is("none"), "window needs causal");
    op.require(softcap_ >= 0 && softcap_ <= 1e30f, "softcap must be from 0 to 1e30");
  }

  void attend(Op& op, Attention a) const {
    a.visible = [&](const Attention&, const At& at) {
      const auto [first, end] = unmasked(a, at);
      return std::array{select(reads_all(at), 0, first), select(reads_all(at), length(a, at), end)};
    };
    a.logit = [&](const Expr& dot, const At& at) { return logit(a, dot, at); };
    a.finish = [&](const Element& state, const At& at) { return finish(state, at); };
    halyard::attend(op, a);
  }

 private:
  using At = Attention::At;

  Expr reads_all(const At& at) const { return read_hidden_(at.batch) != 0; }
  Expr length(const Attention& a, const At& at) const {
    return kv_len_ ? select(kv_len_->present(), (*kv_len_)(at.batch), a.keys) : a.keys;
  }

  // The first key that causal and window leave to a query, and the one after the last.
  std::array<Expr, 2> unmasked(const Attention& a, const At& at) const {
    const Expr keys = length(a, at),
               after = at.query + 1 + select(causal_.is("bottom_right"), keys - a.queries, 0);
    return {select(window_ > 0, max(after, window_) - window_, 0),
            select(causal_.is("none"), keys, clamp(after, 0, keys))};
  }

  Expr logit(const Attention& a, const Expr& dot, const At& at) const {
    constexpr float kLog2e = std::numbers::log2e_v<float>;
    const Expr capped = branch(softcap_ > 0, hyperbolic_tangent(dot * (scale_ / softcap_)), dot);
    const Expr unit = select(softcap_ > 0, softcap_, scale_);
    const Expr biased = capped * unit + bias_(at.batch, at.head, at.query, at.key);
    const auto [first, end] = unmasked(a, at);
    const Expr is_masked =
        mask_(at.batch, at.head, at.query, at.key) == 0 || at.key < first || at.key >= end;
    const Expr masked =
        select(is_masked, select(mask_mode_.is("add"), biased, 0) + mask_value_, biased);
    const Expr has_mask = mask_.present() || reads_all(at), adjusted = bias_.present() || has_mask;
    const Expr any =
        branch(adjusted, to_logit(branch(has_mask, masked, biased)), capped * (unit * kLog2e));
    const Expr guarded = select(any == kSpoilt, std::nextafter(kSpoilt, 0.0f), without_nan(any));

    // Usually there is only the scale to apply.
    const Expr plain = softcap_ == 0 && !adjusted, scaled = dot * (scale_ * kLog2e),
               zeroes_nan = softmax_.is("nan_to_zero");
    return branch(plain && !zeroes_nan, scaled,
                  branch(plain, without_nan(scaled), branch(zeroes_nan, guarded, any)));
  }

  Expr finish(const Element& state, const At& at) const {
    const Expr sees_none = state[1] < 0.25f;  // the top key weighs more
    // Weights of zero still make NaN of a value that is not finite.
    Expr result = select(softmax_.is("safe") && sees_none, 0,
                         softmax_.is("nan_to_zero") && (sees_none || state[2] == kSpoilt),
                         state[0] * 0, state.result());
    result = select(read_hidden_(at.batch).in_range(), result, NAN);
    return kv_len_ ? select((*kv_len_)(at.batch).in_range(), result, NAN) : result;
  }

  Tensor bias_;
  std::optional<Tensor> kv_len_;
  Param scale_, causal_, window_, softcap_;
  Tensor mask_, read_hidden_;
  Param mask_value_, mask_mode_, softmax_;
};

void attention(Op& op) {
  op.describe(
      "y = softmax(scale * q @ k.T + bias) @ v, for each head. A query that sees no key gives "
      "zeros.\n"
      "A score is scale * q.k; then softcap * tanh(score / softcap), if that is set; and then "
      "bias is added, which masks with -inf. Where mask is 0, mask_value then replaces the "
      "score, or with mask_mode=add is added to it. Each key head serves H/Hk adjacent query "
      "heads.\n"
      "With causal=top_left, query i sees the keys up to i. With bottom_right, as a KV cache "
      "needs, it sees those up to i + Sk - Sq. kv_len gives each batch entry a length from 0 to "
      "Sk, which replaces Sk in the masks. It is read on the device, so one captured graph serves "
      "a cache as it grows.\n"
      "A key that causal, window or kv_len hides from every query is never read, and most queries "
      "skip the others that they do not see. For a batch entry whose read_hidden is 1, causal and "
      "window skip nothing and act as mask does, so a NaN in any value reaches every query, as it "
      "does in the formula.\n"
      "With softmax=plain, a query that sees no key gives NaN. With nan_to_zero, weights that "
      "would be NaN, for that or any other reason, are 0.\n"
      "With up to 16 rows for a key head (Sq * H/Hk), the threads share the keys, in up to 64 "
      "parts. The softmax's weights are rounded to T on a GPU's tensor cores, and with more rows "
      "than that, to bf16 on a CPU's matrix unit. Scratch memory does not grow with Sq * Sk.");
  const Attention a(op);
  const char* scores = "[B, H, Sq, Sk]";
  auto bias = op.input("bias", scores, by_score(0));
  auto kv_len = op.indices("kv_len", "[B]", {.below = "Sk + 1", .optional = true});
  AttentionOptions(op, a.depth, scores, bias, kv_len).attend(op, a);
}

// The two ways in which one projection gives q, k and v.
void attention_stacked(Op& op) {
  op.describe(
      "attention, of the q, k and v that lie side by side in the last axis of qkv.\n"
      "With BS3NH, that axis holds every head's q, then every k, then every v. With SBN3H, it "
      "holds one head's q, k and v.");
  const bool by_head = op.variant("layout", {"BS3NH", "SBN3H"},
                                  "whether a head's q, k and v are apart, or together") == "SBN3H";
  auto size = op.param("head_dim", required, "the size of a head of q and of k");
  auto count = op.param("num_heads", 0, "for BS3NH; SBN3H has it in its shape");
  auto qkv = op.input(
      "qkv", by_head ? "[S, B, N, 2 * head_dim + Hv]" : "[B, S, num_heads * (2 * head_dim + Hv)]");
  const char* scores = by_head ? "[B, N, S, S]" : "[B, num_heads, S, S]";
  auto bias = op.input("bias", scores, by_score(0));
  auto y = op.output("y", by_head ? "[S, B, N, Hv]" : "[B, S, num_heads, Hv]");
  const AttentionOptions options(op, size, scores, bias, {});
  Attention a;
  a.batch = op.dim("B"), a.queries = a.keys = op.dim("S");
  a.heads = a.key_heads = by_head ? op.dim("N") : count;
  a.depth = max(size, 0), a.value_depth = op.dim("Hv");
  op.require(size > 0 && a.value_depth >= 0, "head_dim must be positive, and leave room for v");
  op.require(by_head ? count == 0 || count == a.heads : count > 0,
             "num_heads must be the number of heads");

  const auto view = [&](int which, const Expr& width) -> Attention::Heads {
    return [=, depth = a.depth, heads = a.heads](const Expr& b, const Expr& s, const Expr& h,
                                                 const Expr& i) {
      return by_head ? qkv(s, b, h, which * depth + i)
                     : qkv(b, s, which * heads * depth + h * max(width, 0) + i);
    };
  };
  a.q = view(0, a.depth), a.k = view(1, a.depth), a.v = view(2, a.value_depth);
  a.y = [=](const Expr& b, const Expr& s, const Expr& h, const Expr& i) {
    return by_head ? y(s, b, h, i) : y(b, s, h, i);
  };
  options.attend(op, a);
}

HALYARD_OPERATOR(attention);
HALYARD_OPERATOR(attention_stacked);

}  // namespace

}  // namespace halyard
