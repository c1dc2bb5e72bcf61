/* Packs both weights of `gated`, and then calls it without their data. All its sums are exact. */
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

enum { M = 60, N = 37, K = 50 };
static float x[M][K], gate[N][K], up[N][K], y[M][N];

static DLTensor matrix(void* data, int64_t* shape) {
  const DLTensor t = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  return t;
}

static int is_right(int64_t rows) {
  for (int i = 0; i < rows * N; ++i) {
    double a = 0, b = 0;
    for (int k = 0; k < K; ++k) a += x[i / N][k] * gate[i % N][k], b += x[i / N][k] * up[i % N][k];
    if (y[i / N][i % N] != (a > 0 ? a * b : 0)) return 0;
    y[i / N][i % N] = -1;
  }
  return 1;
}

int main(void) {
  for (int i = 0; i < M * K; ++i) x[i / K][i % K] = (float)((i * 7 % 11) - 5);
  for (int i = 0; i < N * K; ++i) {
    gate[i / K][i % K] = (float)((i * 5 % 13) - 6);
    up[i / K][i % K] = (float)((i * 3 % 7) - 3);
  }
  int64_t x_shape[] = {M, K}, weight_shape[] = {N, K}, y_shape[] = {M, N};
  DLTensor tx = matrix(x, x_shape), ty = matrix(y, y_shape);
  DLTensor tgate = matrix(gate, weight_shape), tup = matrix(up, weight_shape);
  ops_gated_params params = ops_gated_defaults();
  size_t bytes = 0;
  int failed = ops_gated_packed_size(&tx, &tgate, &tup, &bytes, &params);
  void* packed = malloc(bytes);
  failed = failed || ops_gated_pack(NULL, &tx, &tgate, &tup, packed, bytes, &params);
  params.packed = packed;
  tgate.data = tup.data = NULL;
  for (int rows = M; rows > 0 && !failed; rows /= 7) {
    x_shape[0] = y_shape[0] = rows;
    failed = ops_gated(NULL, &tx, &tgate, &tup, &ty, &params) || !is_right(rows);
  }
  puts(failed ? ops_last_error() : "right");
  free(packed);
  return failed;
}
