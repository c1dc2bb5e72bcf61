/* Uses two libraries in one program, as an application on any platform would. One has rmsnorm, and
 * the other is a model that multiplies by a matrix. The weights are at WEIGHTS, which is in UTF-8.
 */
#include <stdio.h>

#include "mine.h"
#include "model.h"

#define WEIGHTS "gewichte \xc3\xa4 \xe6\xa8\xa1\xe5\x9e\x8b/model.safetensors"
enum { kRows = 512, kWidth = 4096 };

static int failed(const char* why) { return puts(why), 1; }

int main(void) {
  static float data[kRows * kWidth], gains[kWidth];
  for (int i = 0; i < kRows * kWidth; ++i) data[i] = i % 2 == 0 ? 3 : 4, gains[i % kWidth] = 2;
  int64_t shape[] = {kRows, kWidth};
  DLTensor x = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  DLTensor weight = {gains, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape + 1, NULL, 0};
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.threads = 3;
  mine_rmsnorm_params params = mine_rmsnorm_defaults();
  params.eps = 12.5; /* so the root is 5 */
  if (mine_rmsnorm(&context, &x, &weight, &x, &params)) return failed(mine_last_error());
  for (int i = 2; i < kRows * kWidth; ++i) {
    if (data[i] != data[i % 2]) return failed("the rows differ");
  }
  printf("%.4f %.4f\n", data[0], data[1]);

  float in[] = {1, -2}, out[2];
  DLTensor input = model_input(0), output = model_output(0);
  input.data = in, output.data = out;
  model_model* model = NULL;
  if (model_load(NULL, WEIGHTS, &model) || model_run(NULL, model, &input, &output) ||
      model_free(NULL, model))
    return failed(model_last_error());
  printf("%g %g\n", out[0], out[1]);

  /* Each library keeps its own message. */
  weight.shape = shape;
  if (!model_load(NULL, "absent", &model) || !mine_rmsnorm(NULL, &x, &weight, &x, NULL))
    return failed("no error");
  printf("%s\n%.28s\n", mine_last_error(), model_last_error());
  return 0;
}
