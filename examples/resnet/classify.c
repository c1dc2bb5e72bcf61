/* Classifies a picture with the library that run.sh makes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "resnet.h"

enum { kSide = 224, kPixels = kSide * kSide, kMostClasses = 1000 };

/* From a binary PPM with no comments, normalised as for ImageNet. */
static int read_picture(const char* path, float image[3][kPixels]) {
  static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
  static unsigned char pixels[kPixels][3];
  FILE* file = fopen(path, "rb");
  if (file == NULL) return 0;
  int matched = 0;
  const int ok = fscanf(file, "P6 224 224 255%*c%n", &matched) == 0 && matched > 0 &&
                 fread(pixels, sizeof pixels, 1, file) == 1;
  fclose(file);
  for (int c = 0; c < 3; ++c) {
    for (int i = 0; i < kPixels; ++i)
      image[c][i] = (pixels[i][c] / 255.0f - mean[c]) / deviation[c];
  }
  return ok;
}

static int fail(const char* message) { return fprintf(stderr, "%s\n", message), 1; }

int main(int argc, char** argv) {
  static float image[3][kPixels], scores[kMostClasses];
  if (argc != 3) return fail("usage: classify WEIGHTS.safetensors PICTURE.ppm");
  if (!read_picture(argv[2], image)) return fail("the picture must be a binary PPM of 224 by 224");

  resnet_model* model = NULL;
  if (resnet_load(NULL, argv[1], &model) != HALYARD_OK) return fail(resnet_last_error());
  halyard_context context = HALYARD_CONTEXT_INIT;
  context.workspace_size = resnet_workspace(model);
  context.workspace = malloc(context.workspace_size);
  DLTensor x = resnet_input(0), y = resnet_output(0);
  x.data = image;
  y.data = scores;
  const halyard_status status = resnet_run(&context, model, &x, &y);
  free(context.workspace);
  resnet_free(NULL, model);
  if (status != HALYARD_OK) return fail(resnet_last_error());

  int best = 0;
  double total = 0;
  for (int i = 0; i < y.shape[1]; ++i) best = scores[i] > scores[best] ? i : best;
  for (int i = 0; i < y.shape[1]; ++i) total += expf(scores[i] - scores[best]);
  printf("class %d, with a probability of %.3f\n", best, 1 / total);
  return 0;
}
