/* Times one call of a generated library, in the same way on each platform, and prints its seconds.
 * usage: time_call THREADS OPERATOR PARAMS TENSOR...
 * The operator is a position in the library's table. The others have commas between numbers: the
 * words of the params struct; and for each input, a DLPack code, its bits and its sizes. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "timed.h"

enum { kMostTensors = 8, kAlignment = 4096 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (1e-9 * (double)time.tv_nsec);
}

static void* aligned(size_t bytes) {
  char* memory = malloc(bytes + kAlignment);
  if (memory == NULL) exit(1);
  /* In every floating-point type, this is a normal number. */
  memset(memory, 0x3c, bytes + kAlignment);
  return memory + (-(uintptr_t)memory % kAlignment);
}

static DLTensor tensor_of(halyard_shape* type) {
  size_t bytes = type->dtype.bits / 8;
  for (int i = 0; i < type->ndim; ++i) bytes *= type->shape[i];
  const DLTensor tensor = {aligned(bytes), {kDLCPU, 0}, type->ndim, type->dtype,
                           type->shape,    NULL,        0};
  return tensor;
}

static void check(halyard_status status) {
  if (status == HALYARD_OK) return;
  fprintf(stderr, "%s\n", timed_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  static halyard_shape types[kMostTensors];
  static DLTensor tensors[kMostTensors];
  static const DLTensor* list[kMostTensors];
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.threads = (int32_t)strtol(argv[1], NULL, 10);
  const int op = (int)strtol(argv[2], NULL, 10), inputs = argc - 4;
  static int64_t params[kMostTensors];
  for (int i = 0; *argv[3] != '\0'; ++i) params[i] = strtol(argv[3] + (i > 0), &argv[3], 10);
  for (int i = 0; i < inputs; ++i) {
    char* rest = argv[4 + i];
    types[i].dtype.code = (uint8_t)strtol(rest, &rest, 10);
    types[i].dtype.bits = (uint8_t)strtol(rest + 1, &rest, 10);
    types[i].dtype.lanes = 1;
    while (*rest == ',') types[i].shape[types[i].ndim++] = strtol(rest + 1, &rest, 10);
    tensors[i] = tensor_of(&types[i]);
    list[i] = &tensors[i];
  }
  halyard_shape* const output = &types[inputs];
  check(timed_shapes(op, list, &output, params));
  tensors[inputs] = tensor_of(output);
  list[inputs] = &tensors[inputs];
  check(timed_workspace(op, &context, list, &context.workspace_size, params));
  context.workspace = aligned(context.workspace_size);

  double best = 1e9;
  for (const double end = now() + 0.3; now() < end;) {
    const double start = now();
    int count = 0;
    for (; now() < start + 0.01; ++count) check(timed_call(op, &context, list, params));
    const double seconds = (now() - start) / count;
    if (seconds < best) best = seconds;
  }
  printf("%g\n", best);
  return 0;
}
