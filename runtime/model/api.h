/* What the header of a compiled model has beside runtime/api.h. */
#ifndef HALYARD_MODEL_API_H
#define HALYARD_MODEL_API_H

#include "runtime/api.h"

/* A size that depends on data is larger than the bound. The outputs may be partly written. */
enum { HALYARD_BOUND_TOO_SMALL = 5 };

/* The options of one run. Start from HALYARD_RUN_INIT. */
typedef struct halyard_run {
  size_t size;           /* sizeof(halyard_run) */
  int64_t bound;         /* on each size that depends on data; 0: none */
  int64_t needed;        /* set with HALYARD_BOUND_TOO_SMALL: the bound to try next */
  halyard_shape* shapes; /* if set, it gets the shape of each output */
  /* If set, it is called after each step, which on a GPU is then in the stream or queue. */
  void (*after_step)(void* user, int32_t step, const char* title);
  void* user;
} halyard_run;

#define HALYARD_RUN_INIT {sizeof(halyard_run), 0, 0, NULL, NULL, NULL}

#endif
