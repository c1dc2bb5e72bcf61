// The loops that the benchmark times without Python in them. Each repeats its job `count` times.
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

// Without reading the destination into the cache first. Both pointers are aligned to 64 bytes.
void copy_streaming(char* to, const char* from, int64_t bytes) {
#if defined(__AVX512F__)
  for (int64_t i = 0; i < bytes; i += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + i), _mm512_load_si512(from + i));
  }
  _mm_sfence();
#elif defined(__AVX__)
  for (int64_t i = 0; i < bytes; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_load_si256(reinterpret_cast<const __m256i*>(from + i)));
  }
  _mm_sfence();
#else
  std::memcpy(to, from, bytes);
#endif
}

struct Graph {
  ggml_cgraph* graph;
  ggml_cplan plan;
  std::vector<uint8_t> work;
};

}  // namespace

extern "C" {

// Every argument of a generated function is a pointer, and any past its last are ignored.
using Function = int32_t (*)(void*, void*, void*, void*, void*, void*, void*, void*);

int32_t repeat_call(int64_t count, Function function, void* const* a) {
  int32_t status = 0;
  while (count-- > 0) status |= function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
  return status;
}

void repeat_copy(int64_t count, char* to, const char* from, int64_t bytes, int threads,
                 bool streaming) {
  const int64_t share = bytes / threads / 64 * 64;
  const auto copy = [&](int t) {
    if (streaming) return copy_streaming(to + (t * share), from + (t * share), share);
    std::memcpy(to + (t * share), from + (t * share), share);
    asm volatile("" ::: "memory");
  };
  while (count-- > 0) {
    if (threads == 1) {
      copy(0);
      continue;
    }
#pragma omp parallel for num_threads(threads)
    for (int t = 0; t < threads; ++t) copy(t);
  }
}

// One word of each cache line, in four streams for each thread: one stream gets less.
void repeat_read(int64_t count, const volatile uint64_t* from, int64_t bytes, int threads) {
  const int64_t words = bytes / threads / 4 / 8;
  while (count-- > 0) {
#pragma omp parallel for num_threads(threads)
    for (int64_t t = 0; t < threads; ++t) {
      for (int64_t i = 0; i < words; i += 8) {
        for (int stream = 0; stream < 4; ++stream)
          static_cast<void>(from[(((4 * t) + stream) * words) + i]);
      }
    }
  }
}

void set_ggml_data(ggml_tensor* tensor, void* data) { tensor->data = data; }

// Planned once, with a pool of its own, as llama.cpp does.
Graph* plan_ggml(ggml_cgraph* graph, int threads) {
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    ggml_tensor* node = ggml_graph_node(graph, i);
    if (node->view_src != nullptr)
      node->data = static_cast<char*>(node->view_src->data) + node->view_offs;
  }
  ggml_threadpool_params params = ggml_threadpool_params_default(threads);
  auto* planned =
      new Graph{graph, ggml_graph_plan(graph, threads, ggml_threadpool_new(&params)), {}};
  planned->work.resize(planned->plan.work_size);
  planned->plan.work_data = planned->work.data();
  return planned;
}

void repeat_ggml(int64_t count, Graph* planned) {
  while (count-- > 0) ggml_graph_compute(planned->graph, &planned->plan);
}
}
