// Times Halyard's products and ggml's in turn, on one thread, as one WebAssembly program. For each
// row it prints the type, the rows, the columns, the depth, and each one's median in seconds.
#include <ggml-cpu.h>
#include <ggml.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

#include "products.h"

namespace {

void require(bool condition, const char* fault) {
  if (condition) return;
  fprintf(stderr, "%s\n", fault);
  exit(1);
}

double seconds_of(const std::function<void()>& job) {
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> spent{};
  int count = 0;
  for (; spent.count() < 0.05; spent = std::chrono::steady_clock::now() - start) job(), ++count;
  return spent.count() / count;
}

std::vector<float> noise(int64_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// Packs the weights, and returns the call.
template <class Params>
std::function<void()> prepared(Params params, const DLTensor* x, const DLTensor* weight,
                               const DLTensor* y, std::vector<char>& packed, auto measure,
                               auto pack, auto call) {
  size_t bytes = 0;
  require(measure(x, weight, &bytes, &params) == HALYARD_OK, products_last_error());
  packed.resize(bytes);
  require(pack(nullptr, x, weight, packed.data(), bytes, &params) == HALYARD_OK,
          products_last_error());
  params.packed = packed.data();
  return
      [=] { require(call(nullptr, x, weight, y, &params) == HALYARD_OK, products_last_error()); };
}

void race(ggml_type type, int64_t rows, int64_t cols, int64_t depth, int rounds) {
  ggml_context* context = ggml_init({size_t{256} << 20, nullptr, false});
  ggml_tensor* weight = ggml_new_tensor_2d(context, type, depth, cols);
  ggml_tensor* x = ggml_new_tensor_2d(context, GGML_TYPE_F32, depth, rows);
  ggml_quantize_chunk(type, noise(cols * depth).data(), weight->data, 0, cols, depth, nullptr);
  std::memcpy(x->data, noise(rows * depth).data(), ggml_nbytes(x));
  ggml_tensor* y = ggml_mul_mat(context, weight, x);
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, y);
  ggml_threadpool_params one = ggml_threadpool_params_default(1);
  ggml_cplan plan = ggml_graph_plan(graph, 1, ggml_threadpool_new(&one));
  std::vector<uint8_t> work(plan.work_size);
  plan.work_data = work.data();

  const bool quantized = type != GGML_TYPE_F32;
  const DLDataType real{kDLFloat, 32, 1}, byte{kDLUInt, 8, 1};
  std::array x_shape = {rows, depth}, y_shape = {rows, cols};
  std::array<int64_t, 2> weight_shape = {cols,
                                         quantized ? static_cast<int64_t>(weight->nb[1]) : depth};
  std::vector<float> ours(rows * cols);
  const DLTensor a{x->data, {kDLCPU, 0}, 2, real, x_shape.data(), nullptr, 0},
      b{weight->data, {kDLCPU, 0}, 2, quantized ? byte : real, weight_shape.data(), nullptr, 0},
      c{ours.data(), {kDLCPU, 0}, 2, real, y_shape.data(), nullptr, 0};
  products_linear_quantized_params params = products_linear_quantized_defaults();
  params.format = PRODUCTS_LINEAR_QUANTIZED_FORMAT_Q8_0;
  params.arithmetic = PRODUCTS_LINEAR_QUANTIZED_ARITHMETIC_INT8;
  std::vector<char> packed;
  const std::array<std::function<void()>, 2> jobs = {
      quantized ? prepared(params, &a, &b, &c, packed, products_linear_quantized_packed_size,
                           products_linear_quantized_pack, products_linear_quantized)
                : prepared(products_linear_defaults(), &a, &b, &c, packed,
                           products_linear_packed_size, products_linear_pack, products_linear),
      [&] { ggml_graph_compute(graph, &plan); }};

  // The engine optimizes a function only once it has run for a while.
  constexpr int kWarmUps = 3;
  std::array<std::vector<double>, 2> times;
  for (int round = -kWarmUps; round < rounds; ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) {
      if (const double seconds = seconds_of(jobs[i]); round >= 0) times[i].push_back(seconds);
    }
  }
  double difference = 0, size = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const double theirs = static_cast<float*>(y->data)[i];
    difference += std::pow(ours[i] - theirs, 2), size += theirs * theirs;
  }
  require(difference < 1e-4 * size, "the results differ");
  for (std::vector<double>& each : times) std::ranges::sort(each);
  printf("%s %d %d %d %g %g\n", ggml_type_name(type), static_cast<int>(rows),
         static_cast<int>(cols), static_cast<int>(depth), times[0][rounds / 2],
         times[1][rounds / 2]);
  ggml_threadpool_free(plan.threadpool);
  ggml_free(context);
}

}  // namespace

int main(int argc, char** argv) {
  const int rounds = argc > 1 ? static_cast<int>(strtol(argv[1], nullptr, 10)) : 5;
  ggml_cpu_init();
  for (const ggml_type type : {GGML_TYPE_F32, GGML_TYPE_Q8_0}) {
    for (const int64_t rows : {1, 128}) {
      race(type, rows, 1536, 576, rounds);
      race(type, rows, 4096, 4096, rounds);
    }
  }
}
