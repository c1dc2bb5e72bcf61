#pragma once

#include "runtime/api.h"

namespace halyard::python {

// A default stream belongs to whichever context is current, and frameworks leave that to chance.
// They all use a device's primary context, so this makes that one current while it lives.
class PrimaryContext {
 public:
  PrimaryContext(const halyard_context& context, DLDevice device);
  ~PrimaryContext();
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;

  // For all the work in the stream.
  static bool wait(const halyard_context& context);

 private:
  int device_ = -1;
};

}  // namespace halyard::python
