// Checks a library's matmul in bf16 against float64, on both sides of each tile's edge. Then it
// prints whether a subnormal was flushed to zero, which only a matrix instruction does.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "t.h"

enum { kMost = 70 };
static uint16_t a[kMost * kMost], b[kMost * kMost], y[kMost * kMost];

static double widen(uint16_t half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static int multiply(int64_t m, int64_t n, int64_t k) {
  int64_t shapes[3][2] = {{m, k}, {k, n}, {m, n}};
  uint16_t* data[3] = {a, b, y};
  DLTensor t[3];
  for (int i = 0; i < 3; ++i)
    t[i] = (DLTensor){data[i], {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shapes[i], NULL, 0};
  return t_matmul(NULL, &t[0], &t[1], &t[2], NULL) == HALYARD_OK;
}

static int is_right(int m, int n, int k) {
  if (!multiply(m, n, k)) return 0;
  for (int i = 0; i < m * n; ++i) {
    double sum = 0, size = 0;
    for (int j = 0; j < k; ++j) {
      const double term = widen(a[(i / n * k) + j]) * widen(b[(j * n) + (i % n)]);
      sum += term, size += fabs(term);
    }
    if (!(fabs(widen(y[i]) - sum) <= (fabs(sum) / 256) + (size * 1e-6))) return 0;
  }
  return 1;
}

int main(void) {
  uint32_t seed = 1;
  for (int i = 0; i < 2 * kMost * kMost; ++i) {
    seed = (seed * 1664525) + 1013904223;
    (i % 2 == 0 ? a : b)[i / 2] = (uint16_t)(0x3e00 | ((seed >> 16) & 0x81ff));
  }
  const int sizes[] = {1, 2, 7, 8, 9, kMost};
  // A shallow product does without the instruction.
  const int depths[] = {1, 7, 25, 26, 31, 32, 33, kMost};
  for (int i = 0; i < 6 * 6 * 8; ++i) {
    if (is_right(sizes[i / 48], sizes[i / 8 % 6], depths[i % 8])) continue;
    printf("wrong at %d x %d x %d\n", sizes[i / 48], sizes[i / 8 % 6], depths[i % 8]);
    return 1;
  }
  memset(a, 0, sizeof a);
  a[0] = 0x0040, b[0] = 0x3f80;
  if (!multiply(2, kMost, kMost)) return 1;
  puts(y[0] == 0 ? "flushed" : "kept");
  return 0;
}
