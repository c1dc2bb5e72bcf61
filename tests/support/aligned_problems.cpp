// Most of an operator's own problems have rows that are too odd for the fastest kernels of a GPU.
#include "tests/support/families.h"

namespace halyard::test {
namespace aligned {
namespace {

// Lengthens an axis, counted from the end, to a multiple of 8, with random values.
void lengthen(Source& source, Problem& problem, const std::string& name, int axis = -1) {
  if (!problem.inputs.contains(name)) return;
  const Values old = problem.inputs[name];
  Shape shape = old.shape;
  const int64_t inner = count_of({shape.end() + axis + 1, shape.end()});
  const int64_t before = inner * shape.end()[axis];
  const int64_t after = inner * (shape.end()[axis] = (shape.end()[axis] + 7) / 8 * 8);
  Values& longer = problem.inputs[name] = source.random(shape);
  for (int64_t i = 0; i < old.size(); ++i) longer[(i / before * after) + (i % before)] = old[i];
}

void align(Source& source, Problem& problem) {
  if (source.op == "matmul") lengthen(source, problem, "b", -2);
  for (const char* name : {"x", "weight", "a", "b", "q", "k", "v", "k_cache", "v_cache"})
    lengthen(source, problem, name);
}

// The largest tiles need enough of them to fill a card.
std::vector<Problem> large(Source& source) {
  if (source.op == "linear") {
    return {source.problem({{"x", {1290, 104}}, {"weight", {1032, 104}}, {"bias", {1032}}}),
            source.problem({{"x", {1290, 8}}, {"weight", {1031, 8}}}, {{"activation", 2}})};
  }
  if (source.op == "matmul")
    return {source.problem({{"a", {25, 130, 72}}, {"b", {72, 136}}}),
            source.problem({{"a", {2, 3, 300}}, {"b", {300, 43}}}),
            source.problem({{"a", {16, 1024}}, {"b", {1024, 64}}})};
  if (source.op == "conv2d") {
    return {source.problem({{"x", {2, 59, 58, 16}}, {"weight", {136, 2, 2, 16}}},
                           {{"layout", 1}, {"padding[0]", 1}, {"padding[3]", 1}}),
            source.problem({{"x", {1, 24, 16, 16}}, {"weight", {136, 24, 1, 1}}})};
  }
  if (source.op == "linear_quantized") return {problem_of_size(source.op, source.dtype, 130, 1088)};
  if (source.op != "attention") return {};
  std::vector<Problem> list;
  for (const int64_t size : {64, 96, 256}) {
    for (const int64_t queries : {2, 70}) {
      const Shape cache = {1, 150, 1, size};
      const Problem plain = source.problem(
          {{"q", {1, queries, 2, size}}, {"k", cache}, {"v", cache}}, {{"causal", 2}});
      list.push_back(plain);
      list.emplace_back(plain).inputs["bias"] = source.random({queries, 150});
    }
  }
  return list;
}

}  // namespace
}  // namespace aligned

std::vector<Problem> aligned_problems(const std::string& op, DType dtype) {
  Source source(op, dtype);
  std::vector<Problem> list = aligned::large(source);
  // A convolution's channels are not always last, and quantized rows are whole blocks already.
  if (op == "conv2d" || op.ends_with("_quantized")) return list;
  for (const Problem& problem : problems_for(op, dtype))
    aligned::align(source, list.emplace_back(problem));
  return list;
}

}  // namespace halyard::test
