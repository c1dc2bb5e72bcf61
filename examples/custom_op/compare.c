/* Holds prepare_qkv against the five calls that it replaces, at the sizes of Qwen3-8B. */
#define _POSIX_C_SOURCE 199309L /* NOLINT(bugprone-reserved-identifier) */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "llm.h"

enum { TOKENS = 2048, HQ = 32, HK = 8, D = 128, ROUNDS = 21 };

static int64_t q_shape[] = {TOKENS, HQ, D}, kv_shape[] = {TOKENS, HK, D}, index_shape[] = {TOKENS};
static int64_t cache_shape[] = {TOKENS, HK, D}, table_shape[] = {TOKENS, D / 2},
               weight_shape[] = {D};
static DLTensor q, k, v, weight, cosines, sines, k_cache, v_cache, positions;

static void check(halyard_status status) {
  if (status == HALYARD_OK) return;
  fprintf(stderr, "%s\n", llm_last_error());
  exit(1);
}

static void fused(void) {
  check(llm_prepare_qkv(NULL, &q, &k, &v, &weight, &weight, &cosines, &sines, &k_cache, &v_cache,
                        &positions, &positions, NULL));
}

static void separate(void) {
  llm_rope_qk_params rope = llm_rope_qk_defaults();
  rope.positions = &positions;
  check(llm_rmsnorm(NULL, &q, &weight, &q, NULL));
  check(llm_rmsnorm(NULL, &k, &weight, &k, NULL));
  check(llm_rope_qk(NULL, &q, &k, &cosines, &sines, &rope));
  check(llm_cache_write(NULL, &k_cache, &k, &positions, NULL));
  check(llm_cache_write(NULL, &v_cache, &v, &positions, NULL));
}

static size_t count_of(const DLTensor* t) {
  size_t count = 1;
  for (int i = 0; i < t->ndim; ++i) count *= t->shape[i];
  return count;
}

static DLTensor allocate(uint8_t code, uint8_t bits, int ndim, int64_t* shape) {
  DLTensor t = {NULL, {kDLCPU, 0}, ndim, {code, bits, 1}, shape, NULL, 0};
  t.data = calloc(count_of(&t), bits / 8);
  if (t.data == NULL) exit(1);
  return t;
}

/* The same numbers each time, from 0.5 to 1. */
static void reset(void) {
  const DLTensor* inputs[] = {&q, &k, &v, &weight};
  uint32_t state = 1;
  for (int t = 0; t < 4; ++t) {
    for (size_t i = 0; i < count_of(inputs[t]); ++i)
      ((uint16_t*)inputs[t]->data)[i] = 0x3f00 | (state = state * 1664525 + 1013904223) >> 25;
  }
}

static float widen(const void* values, size_t i) {
  const uint32_t bits = (uint32_t)((const uint16_t*)values)[i] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* The separate calls round twice, so the last bit or two of a value may differ. */
static float largest_difference(void) {
  DLTensor* outputs[] = {&q, &k_cache, &v_cache};
  void* expected[3];
  float largest = 0;
  reset();
  separate();
  for (int t = 0; t < 3; ++t) {
    expected[t] = outputs[t]->data;
    *outputs[t] = allocate(kDLBfloat, 16, 3, outputs[t]->shape);
  }
  reset();
  fused();
  for (int t = 0; t < 3; ++t) {
    for (size_t i = 0; i < count_of(outputs[t]); ++i) {
      const float difference = fabsf(widen(outputs[t]->data, i) - widen(expected[t], i));
      if (isnan(difference) || difference > largest) largest = difference;
    }
    free(expected[t]);
  }
  return largest;
}

static double microseconds(void (*call)(void), int times) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = 0; i < times; ++i) call();
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / times;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* values) {
  qsort(values, ROUNDS, sizeof *values, ascending);
  return values[ROUNDS / 2];
}

int main(void) {
  q = allocate(kDLBfloat, 16, 3, q_shape), weight = allocate(kDLBfloat, 16, 1, weight_shape);
  k = allocate(kDLBfloat, 16, 3, kv_shape), v = allocate(kDLBfloat, 16, 3, kv_shape);
  k_cache = allocate(kDLBfloat, 16, 3, cache_shape),
  v_cache = allocate(kDLBfloat, 16, 3, cache_shape);
  cosines = allocate(kDLFloat, 32, 2, table_shape), sines = allocate(kDLFloat, 32, 2, table_shape);
  positions = allocate(kDLInt, 64, 1, index_shape);
  for (int i = 0; i < TOKENS; ++i) ((int64_t*)positions.data)[i] = i;
  for (int i = 0; i < TOKENS * D / 2; ++i)
    ((float*)cosines.data)[i] = cosf(i), ((float*)sines.data)[i] = sinf(i);

  const float difference = largest_difference();
  printf("The results differ by at most %.4f.\n", difference);
  /* Other weights, applied again and again, would make subnormals, which some CPUs are slow at. */
  for (int i = 0; i < D; ++i) ((uint16_t*)weight.data)[i] = 0x3f80;
  for (int tokens = TOKENS; tokens >= 1; tokens /= TOKENS) {
    q_shape[0] = kv_shape[0] = index_shape[0] = tokens;
    double one[ROUNDS], five[ROUNDS];
    for (int i = 0; i < ROUNDS; ++i) {
      one[i] = microseconds(fused, tokens > 1 ? 3 : 100);
      five[i] = microseconds(separate, tokens > 1 ? 3 : 100);
    }
    printf("%4d tokens: %8.2f us fused, %8.2f us separate: %.2fx\n", tokens, median(one),
           median(five), median(five) / median(one));
  }
  return difference <= 1.0f / 64 ? 0 : 1;
}
