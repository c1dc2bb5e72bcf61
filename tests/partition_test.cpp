// What matches, and each reason for a refusal. tests/models checks what the groups compute.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "dsl/graph/internal/node.h"
#include "dsl/halyard.h"
#include "generators/model.h"
#include "tests/support/commands.h"

namespace halyard::graph {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

class Partitioning : public test::Commands {
 protected:
  Value input(const Shape& shape) {
    return graph.input(fmt::format("x{}", graph.inputs().size()), dtype, shape);
  }
  Value number(double value) const { return constant(dtype, {}, {value}); }

  // Of a graph with these outputs.
  Words groups(const std::vector<Value>& outputs, const Words& backends = {"cudnn", "halyard"},
               const PatternTable& table = PatternTable::registered()) {
    Graph whole = graph;
    for (const Value& y : outputs) whole.output(fmt::format("y{}", whole.outputs().size()), y);
    const Partition found = partition(whole, backends, table);
    refusals.clear();
    for (const Refusal& r : found.refusals()) refusals.push_back(r.pattern + ": " + r.reason);
    Words names;
    for (const Group& group : found.groups()) names.push_back(group.pattern);
    return names;
  }

  Value conv(const Attributes& attributes = {}) {
    return compute("Conv", {input({1, 3, 6, 6}), input({4, 3, 3, 3})}, attributes).named("c");
  }

  Value rms_norm(const Value& x, const Value& weight) const {
    const Value mean = compute("ReduceMean", {compute("Pow", {x, number(2)})}, {{"axes", -1}});
    return compute("Mul",
                   {weight, compute("Mul", {x, compute("Pow", {compute("Add", {mean, number(1e-3)}),
                                                               number(-0.5)})})});
  }

  // Of [B, H, S, D].
  Value attend(const Value& q, const Value& k, const Value& v,
               const std::function<Value(Value)>& change = std::identity()) const {
    const Value scores = compute("Mul", {compute("MatMul", {q, k.moved(2, 3)}), number(0.25)});
    return compute("MatMul", {compute("Softmax", {change(scores)}).named("p"), v});
  }

  // 2 heads, from [2, 8, 6 * size].
  Value stacked(const std::function<Value(Value)>& change = std::identity(),
                const Shape& order = {0, 1, 2}, int64_t size = 8) {
    const Value qkv = input({2, 8, 6 * size});
    const auto part = [&](int i) {
      return qkv.sliced(2, 2 * size * order[i], 2 * size).reshaped({2, 8, 2, size}).moved(1, 2);
    };
    return attend(part(0), part(1), part(2), change);
  }

  Graph graph;
  DType dtype = f16;
  Words refusals;
};

TEST_F(Partitioning, TheLargestMatchOfTheFirstBackEndWins) {
  const Value c = conv(), biased = compute("Add", {c, input({4, 1, 1})}),
              y = compute("Relu", {biased});
  EXPECT_THAT(groups({c}), ElementsAre("cudnn.conv2d.nchw_oihw"));
  EXPECT_THAT(groups({biased}), ElementsAre("cudnn.conv2d.nchw_oihw_bias"));
  EXPECT_THAT(groups({y}), ElementsAre("cudnn.conv2d.nchw_oihw_bias_relu"));
  EXPECT_THAT(groups({y}, {"halyard", "cudnn"}), ElementsAre("halyard.conv2d.nchw_oihw_bias_relu"));
  EXPECT_THAT(groups({y}, {}),
              ElementsAre("halyard.conv2d.nchw_oihw", "halyard.pointwise", "halyard.pointwise"));
  EXPECT_THAT(groups({compute("Gelu", {biased})}),
              ElementsAre("cudnn.conv2d.nchw_oihw_bias", "halyard.pointwise"));
  EXPECT_THAT(refusals, IsEmpty());
  graph.output("y", y);
  EXPECT_EQ(partition(graph).groups()[0].pattern, "halyard.conv2d.nchw_oihw_bias_relu");
  EXPECT_EQ(partition_for_cudnn(graph).groups()[0].pattern, "cudnn.conv2d.nchw_oihw_bias_relu");
  EXPECT_THAT([&] { partition(graph, {"cudn"}); },
              ThrowsMessage<Error>(HasSubstr("did you mean 'cudnn'?")));
}

TEST_F(Partitioning, ChannelsLastIsFoundFromTheTransposes) {
  const Value c =
      compute("Conv", {input({1, 6, 6, 3}).moved(3, 1), input({4, 3, 3, 3}).moved(3, 1)})
          .moved(1, 3);
  EXPECT_THAT(groups({compute("Relu", {compute("Add", {c, input({4})})})}),
              ElementsAre("cudnn.conv2d.nhwc_ohwi_bias_relu"));
}

TEST_F(Partitioning, AValueThatIsUsedOutsideRefusesTheMatch) {
  const Value c = conv(), y = compute("Relu", {compute("Add", {c, input({4, 1, 1})})});
  for (const Value& use : {c, c.moved(0, 3), compute("Neg", {c})}) {
    EXPECT_EQ(groups({y, use})[0], "cudnn.conv2d.nchw_oihw");
    EXPECT_THAT(refusals,
                ElementsAre("cudnn.conv2d.nchw_oihw_bias: c is used outside the match",
                            "cudnn.conv2d.nchw_oihw_bias_relu: c is used outside the match"));
  }
}

TEST_F(Partitioning, ABiasMustBePerChannel) {
  // The image is as wide as it has channels.
  for (const Shape& shape : {Shape{4}, Shape{4, 4, 4}, Shape{2, 4, 1, 1}}) {
    EXPECT_THAT(groups({compute("Add", {conv(), input(shape)})}),
                ElementsAre("cudnn.conv2d.nchw_oihw", "halyard.pointwise"));
    EXPECT_THAT(refusals,
                ElementsAre(HasSubstr("which is not one value for each channel of [1, 4, 4, 4]")));
  }
}

TEST_F(Partitioning, CudnnRefusesOtherTypesAndUnevenPadding) {
  EXPECT_THAT(groups({conv({{"pads", {1, 0, 0, 0}}})}), ElementsAre("halyard.conv2d.nchw_oihw"));
  EXPECT_THAT(refusals, ElementsAre(HasSubstr("its padding [1, 0, 0, 0] is not symmetric")));
  const Value half = input({1, 3, 6, 6});
  dtype = bf16;
  EXPECT_THAT(groups({conv()}), ElementsAre("halyard.conv2d.nchw_oihw"));
  EXPECT_THAT(refusals, ElementsAre(HasSubstr("are bf16, and must be f16 or f32")));
  EXPECT_THAT([&] { compute("Conv", {half, input({4, 3, 3, 3})}); },
              ThrowsMessage<Error>(HasSubstr("have different types")));
}

TEST_F(Partitioning, AMatchThatWouldMakeACycleIsRefused) {
  const Value sum = compute("Add", {input({1, 8}), input({1, 8})});
  EXPECT_THAT(groups({rms_norm(sum, input({8})), sum}), ElementsAre("halyard.add_rmsnorm"));
  const Value weight = compute("Softmax", {sum}).named("w");
  EXPECT_THAT(groups({rms_norm(sum, weight)}),
              ElementsAre("halyard.add_rmsnorm", "halyard.softmax", "halyard.pointwise"));
  EXPECT_THAT(refusals, Contains("halyard.add_rmsnorm: fusing it would make a cycle through w"));
}

TEST_F(Partitioning, SoIsOneWhoseCycleGoesThroughAnotherGroup) {
  const Value a = compute("Add", {input({1, 8}), input({1, 8})}).named("a"),
              b = compute("Add", {input({1, 8}), input({1, 8})}).named("b");
  EXPECT_THAT(groups({rms_norm(a, b), rms_norm(b, a)}), Contains("halyard.add_rmsnorm"));
  EXPECT_THAT(refusals, Contains("halyard.add_rmsnorm: fusing it would make a cycle through a"));
}

TEST_F(Partitioning, StackedAttentionMatchesInBothLayouts) {
  EXPECT_THAT(groups({stacked()}), ElementsAre("cudnn.attention.BS3NH"));
  EXPECT_THAT(refusals, IsEmpty());
  const Value qkv = input({8, 2, 3, 32});
  const auto part = [&](int start, int size) { return qkv.sliced(3, start, size).moved(0, 2); };
  EXPECT_THAT(groups({attend(part(0, 8), part(8, 8), part(16, 16))}),
              ElementsAre("cudnn.attention.SBN3H"));
  EXPECT_THAT(refusals, IsEmpty());
  const Value causal =
      compute("Trilu", {constant(f16, {8, 8}, {-INFINITY}), constant(i64, {}, {1})});
  EXPECT_THAT(groups({stacked([&](const Value& s) { return compute("Add", {s, causal}); })}),
              ElementsAre("cudnn.attention.BS3NH"));
}

TEST_F(Partitioning, StackedAttentionIsRefusedForEachReason) {
  const auto expect = [&](const Value& y, const std::string& group, const std::string& reason) {
    EXPECT_THAT(groups({y}), Contains("halyard." + group)) << reason;
    EXPECT_THAT(refusals, Contains("cudnn.attention.BS3NH: " + reason));
  };
  const auto with = [&](const std::string& kind, const Value& other) {
    return stacked([&](const Value& s) { return compute(kind, {s, other}); });
  };
  expect(stacked(std::identity(), {1, 0, 2}), "attention",
         "qkv is not split at 16 and 32 along axis 2 of [2, 8, 48]");
  const Value qkv = input({2, 8, 48}), wide = input({2, 8, 56});
  const auto by_token = [&](int i) {
    return qkv.sliced(2, 16 * i, 16).reshaped({2, 8, 8, 2}).moved(3, 1);
  };
  expect(attend(by_token(0), by_token(1), by_token(2)), "attention",
         "q, k and v are not permuted as from a qkv of [2, 8, 48]");
  const auto of_wide = [&](int i) {
    return wide.sliced(2, 16 * i, 16).reshaped({2, 8, 2, 8}).moved(1, 2);
  };
  expect(attend(of_wide(0), of_wide(1), of_wide(2)), "attention",
         "q, k and v are not the three parts of a qkv of [2, 8, 48]");
  expect(with("Add", input({8, 8})), "attention.BS3NH", "its mask is not causal");
  expect(
      with("Add", compute("Trilu", {constant(f16, {8, 8}, {-INFINITY}), constant(i64, {}, {2})})),
      "attention.BS3NH", "its mask is not causal");
  expect(with("Add", compute("Trilu", {constant(f16, {8, 8}, {-20}), constant(i64, {}, {1})})),
         "attention.BS3NH", "its mask is not causal");
  expect(stacked([&](const Value& s) {
           return compute("Where", {graph.input("seen", i64, {8, 8}), s, number(-5)});
         }),
         "attention.BS3NH", "its mask is not causal");
  expect(stacked([&](const Value& s) {
           return compute("Mul", {compute("Tanh", {compute("Div", {s, number(2)})}), number(2)});
         }),
         "attention.BS3NH", "it caps its scores");
  expect(stacked([&](const Value& s) {
           return compute("Where", {graph.input("hidden", i64, {8, 8}), number(-65504), s});
         }),
         "attention.BS3NH", "its mask is not causal");
  expect(stacked(std::identity(), {0, 1, 2}, 4), "attention.BS3NH",
         "its heads have 4 elements, expected a multiple of 8 up to 128");
  const auto part = [&](int i) {
    return qkv.sliced(2, 16 * i, 16).reshaped({2, 8, 2, 8}).moved(1, 2);
  };
  expect(attend(compute("Mul", {part(0), number(-2)}), part(1), part(2)), "attention.BS3NH",
         "its scale is -0.5, and must be positive");
  expect(attend(compute("Mul", {part(0), number(0)}), part(1), part(2)), "pointwise",
         "its scale is 0");
  expect(with("Mul", input({2, 1, 1})), "softmax",
         "its scale is [2, 1, 1], and must be a constant number");
  dtype = f32;
  expect(stacked(), "attention.BS3NH", "its type is f32, and must be f16 or bf16");
}

TEST_F(Partitioning, TheOtherPatternsAreRefusedForTheirReasons) {
  const Value x = input({4, 8}), row = input({8}), column = input({4, 1});
  const auto expect = [&](const Value& y, const std::string& refusal) {
    groups({y});
    EXPECT_THAT(refusals, Contains(HasSubstr(refusal)));
  };
  expect(compute("Mul", {compute("Swish", {x}), row}),
         "halyard.swiglu: its up is [8], and is broadcast to [4, 8]");
  expect(rms_norm(x, column),
         "halyard.rmsnorm: its weight is [4, 1], which is not one value for each channel");
  expect(rms_norm(compute("Add", {x, row}), row),
         "halyard.add_rmsnorm: its residual is [8], and is broadcast");
  expect(compute("Add", {compute("Mul", {x, compute("Add", {column, number(1)})}), row}),
         "halyard.modulate: its scale is [4, 1], and is broadcast along the last axis");
  const Value turned =
      compute("Concat", {compute("Neg", {x.sliced(1, 0, 4)}), x.sliced(1, 4, 4)}, {{"axis", 1}});
  expect(compute("Add", {compute("Mul", {x, row}), compute("Mul", {turned, row})}),
         "halyard.rope: what it turns is not the two halves");
}

TEST_F(Partitioning, PointwiseNodesAreFusedWithinLimits) {
  const Value x = input({4, 8}), shared = compute("Neg", {x});
  const auto count = [&](const std::vector<Value>& outputs) { return groups(outputs).size(); };
  EXPECT_EQ(count({compute("Sub", {compute("Exp", {shared}), compute("Abs", {shared})})}), 1);
  EXPECT_EQ(count({compute("Exp", {shared}), compute("Abs", {shared})}), 3);
  EXPECT_EQ(count({compute("Sub", {x, compute("Exp", {input({8})})})}), 2)
      << "it would be computed for each row";
  EXPECT_EQ(count({x.cast(f32).cast(bf16).cast(f32)}), 1);
  Value squared = x, total = x;
  for (int i = 0; i < 40; ++i)
    squared = compute("Mul", {squared, squared}), total = compute("Sub", {total, input({4, 8})});
  EXPECT_EQ(count({squared}), 5);
  EXPECT_EQ(count({total}), 4);
}

TEST_F(Partitioning, EveryNodeThatNothingComputesIsNamed) {
  const auto unknown = [&](const char* name) {
    return graph::internal::add_node({name, f32, {8}, {input({8})}}).named(name);
  };
  const Value first = unknown("First"), second = unknown("Second");
  EXPECT_THAT(
      [&] { groups({first, second}); },
      ThrowsMessage<Error>(testing::AllOf(HasSubstr("First (First): no pattern computes it"),
                                          HasSubstr("Second (Second)"))));
  EXPECT_THAT([&] { groups({Graph().input("stray", f32, {1})}); },
              ThrowsMessage<Error>(HasSubstr("'stray' is an input of another graph")));
}

TEST_F(Partitioning, AGraphThatIsTooDeepIsRefused) {
  Value y = input({2});
  for (int i = 0; i < 10000; ++i) y = compute("Softmax", {y});
  EXPECT_EQ(groups({y}, {}).size(), 10000);
  EXPECT_THAT([&] { compute("Neg", {y}); },
              ThrowsMessage<Error>(HasSubstr("more than 10000 nodes deep")));
}

TEST_F(Partitioning, AUsersPatternIsCompiled) {
  PatternTable table = PatternTable::registered();
  table.add("mine.gate_add", is("Add", {any("x"), is("Mul", {any("gate"), any("branch")})}),
            [](Match& m) {
              m.require(m["gate"].rank() == 1, "its gate is not a vector");
              m.call(
                  "gate_add",
                  {{"x", m["x"]}, {"gate", m["gate"]}, {"branch", m["branch"]}, {"y", m.result()}});
            });
  table.add("idle.neg", is("Neg"), [](Match&) {});
  EXPECT_THAT([&] { table.add("neg", is("Neg"), [](Match&) {}); },
              ThrowsMessage<Error>(HasSubstr("must start with a back end")));
  EXPECT_THAT([&] { table.add("idle.neg", is("Neg"), [](Match&) {}); },
              ThrowsMessage<Error>(HasSubstr("two patterns are named")));

  dtype = f32;
  const Value x = input({2, 2});
  const auto gated = [&](const Value& gate) {
    return compute("Add", {compute("Mul", {x.moved(0, 1), gate}), x});
  };
  groups({gated(x), compute("Neg", {x})}, {"mine", "idle"}, table);
  EXPECT_THAT(refusals,
              testing::UnorderedElementsAre("mine.gate_add: its gate is not a vector",
                                            "idle.neg: its check does not compute its result"));

  graph.output("y", gated(constant(f32, {2}, {10, 100})));
  EXPECT_THAT(compile(partition(graph, {"mine", "halyard"}, table), scratch.path,
                      {.name = "net", .isas = {"baseline"}}),
              testing::StartsWith("mine.gate_add: "));
  scratch.write("main.c", R"(
#include <stdio.h>
#include "net.h"
int main(void) {
  static float in[] = {1, 2, 3, 4}, out[4], workspace[64];
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.workspace = workspace, context.workspace_size = sizeof workspace;
  DLTensor x = net_input(0), y = net_output(0);
  x.data = in, y.data = out;
  net_model* model;
  if (net_load(NULL, "net.safetensors", &model) || net_run(&context, model, &x, &y)) return puts(net_last_error());
  return printf("%g %g %g %g", out[0], out[1], out[2], out[3]) < 0;
})");
  EXPECT_EQ(succeed("cc -std=c99 -Wall -Werror main.c -L. -lnet -lm -pthread && ./a.out"),
            "11 302 23 404");
}

}  // namespace
}  // namespace halyard::graph
