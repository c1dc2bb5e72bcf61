/* RMSNorm and RoPE at Llama-3.1-8B's sizes, in bf16, checked against double precision and timed.
 *
 *   halyard generate rmsnorm rope rope_table --dtype bf16 --name llm -o out
 *   cc -O2 -Iout llama_ops.c -Lout -lllm -lm -pthread -o llama_ops && ./llama_ops [TOKENS]
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "llm.h"

enum { HEADS = 32, HEAD = 128, HIDDEN = HEADS * HEAD, PAIRS = HEAD / 2, REPEATS = 21 };

static const DLDataType BF16 = {kDLBfloat, 16, 1}, F32 = {kDLFloat, 32, 1};

static void check(halyard_status status) {
  if (status == HALYARD_OK) return;
  fprintf(stderr, "%s\n", llm_last_error());
  exit(1);
}

/* A compact tensor. Any alignment works; that of a cache line is fastest. */
static DLTensor tensor(DLDataType dtype, int ndim, int64_t* shape) {
  DLTensor t = {NULL, {kDLCPU, 0}, ndim, dtype, shape, NULL, 0};
  size_t bytes = dtype.bits / 8;
  for (int i = 0; i < ndim; ++i) bytes *= (size_t)shape[i];
  if (posix_memalign(&t.data, 64, bytes) != 0) exit(1);
  return t;
}

static double at(const DLTensor* t, int64_t i) {
  const uint32_t bits = (uint32_t)((const uint16_t*)t->data)[i] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Sizes from 1/4 to 4, of either sign. */
static void fill(const DLTensor* t, int64_t count) {
  static uint32_t state = 1;
  for (int64_t i = 0; i < count; ++i) {
    state = (state * 1664525) + 1013904223;
    ((uint16_t*)t->data)[i] = (uint16_t)((state >> 16 & 0x81ff) + 0x3e80);
  }
}

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + ((double)t.tv_nsec * 1e-9);
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* The worse of `so_far` and this error, where 1 is the most that one rounding to bf16 loses. */
static double worse(double so_far, double got, double expected) {
  const double error = fabs(got - expected) / ((fabs(expected) / 256) + 1e-5);
  return error <= so_far || isnan(so_far) ? so_far : error;
}

static double rmsnorm_error(const DLTensor* x, const DLTensor* weight, const DLTensor* y,
                            double eps) {
  double error = 0;
  for (int64_t row = 0; row < x->shape[0] * HIDDEN; row += HIDDEN) {
    double squares = 0;
    for (int i = 0; i < HIDDEN; ++i) squares += at(x, row + i) * at(x, row + i);
    const double rms = sqrt((squares / HIDDEN) + eps);
    for (int i = 0; i < HIDDEN; ++i)
      error = worse(error, at(y, row + i), at(x, row + i) / rms * at(weight, i));
  }
  return error;
}

static double rope_error(const DLTensor* x, const float* cosines, const float* sines,
                         const DLTensor* y) {
  double error = 0;
  for (int64_t head = 0; head < x->shape[0] * HIDDEN; head += HEAD) {
    for (int i = 0; i < PAIRS; ++i) {
      const double c = cosines[(head / HIDDEN * PAIRS) + i], s = sines[(head / HIDDEN * PAIRS) + i];
      const double u = at(x, head + i), v = at(x, head + PAIRS + i);
      error = worse(error, at(y, head + i), (u * c) - (v * s));
      error = worse(error, at(y, head + PAIRS + i), (v * c) + (u * s));
    }
  }
  return error;
}

static int report(const char* name, int64_t tokens, double error, double* seconds) {
  qsort(seconds, REPEATS, sizeof *seconds, ascending);
  const double median = seconds[REPEATS / 2], bytes = 4.0 * HIDDEN * (double)tokens;
  printf("%-8s [%d, %d] bf16  largest error %.3f of one rounding  %8.1f us  %5.1f GB/s\n", name,
         (int)tokens, HIDDEN, error, median * 1e6, bytes / median / 1e9);
  return error <= 1;
}

int main(int argc, char** argv) {
  const int64_t tokens = argc > 1 ? strtol(argv[1], NULL, 10) : 2048;
  if (tokens < 1 || tokens > 131072) return fputs("TOKENS must be from 1 to 131072\n", stderr), 2;
  int64_t shape[] = {tokens, HIDDEN}, table_shape[] = {tokens, PAIRS};
  DLTensor x = tensor(BF16, 2, shape), y = tensor(BF16, 2, shape),
           weight = tensor(BF16, 1, shape + 1);
  DLTensor cosines = tensor(F32, 2, table_shape), sines = tensor(F32, 2, table_shape);
  double seconds[REPEATS];
  fill(&x, tokens * HIDDEN);
  fill(&weight, HIDDEN);

  llm_rmsnorm_params norm = llm_rmsnorm_defaults();
  norm.eps = 1e-5;
  for (int i = 0; i < REPEATS; ++i) {
    const double start = now();
    check(llm_rmsnorm(NULL, &x, &weight, &y, &norm));
    seconds[i] = now() - start;
  }
  int right = report("rmsnorm", tokens, rmsnorm_error(&x, &weight, &y, norm.eps), seconds);

  llm_rope_table_params table = llm_rope_table_defaults();
  table.rotary_dim = HEAD;
  table.max_position = tokens;
  table.rope_theta = 500000;
  table.rope_type = LLM_ROPE_TABLE_ROPE_TYPE_LLAMA3;
  table.factor = 8;
  table.low_freq_factor = 1;
  table.high_freq_factor = 4;
  table.original_max_position_embeddings = 8192;
  check(llm_rope_table(NULL, &cosines, &sines, &table));

  llm_rope_params rope = llm_rope_defaults();
  rope.head_dim = HEAD; /* so that [tokens, HIDDEN] is read as [tokens, HEADS, HEAD] */
  for (int i = 0; i < REPEATS; ++i) {
    const double start = now();
    check(llm_rope(NULL, &x, &cosines, &sines, &y, &rope));
    seconds[i] = now() - start;
  }
  right &= report("rope", tokens, rope_error(&x, cosines.data, sines.data, &y), seconds);

  free(x.data), free(y.data), free(weight.data), free(cosines.data), free(sines.data);
  return right ? 0 : 1;
}
