// A convolution's scratch memory grows with its image. So the runtime computes a large call in
// bands, each of which is a call of the same kernel on fewer images or on fewer rows of one.
#pragma once

#include "runtime/call.h"

namespace halyard::runtime {

// How many images and how many rows of the output a band has.
struct BandSize {
  int64_t images, rows;
};

// Of the whole call, whose signature has a SlidingWindow.
BandSize whole_size(const Call& call);

// A size with about half as much, or the same if there is none.
BandSize halved(const Call& call, BandSize size);

// Narrows a call to the band that starts at this image and row.
void select_band(Call& call, int64_t image, int64_t row, BandSize size);

// Makes each image one long line, if the window is one pixel and the strides allow.
void join_lines(Call& call);

}  // namespace halyard::runtime
