// Python's arrays as DLTensors, with no copy.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "runtime/api.h"

namespace halyard::python {

namespace nb = nanobind;

// A tensor that has no data, for asking about shapes.
struct Outline {
  std::vector<int64_t> shape;
  DLDataType dtype;
  DLDevice device = {kDLCPU, 0};
};

// Stands in for a constant input, once that has been packed.
struct Packed : Outline {
  nb::object memory;  // owns it
  void* address;
  size_t bytes;
};

// "float32", "bfloat16", "int64", and back.
std::string name_of(DLDataType dtype);
DLDataType parse_dtype(const std::string& name);

struct ExchangeApi;

// What the arrays of one Python type have in common. Most of it is in halyard/_kinds.py.
class Kind {
 public:
  static const Kind& of(nb::handle array);

  nb::object empty(nb::handle like, const halyard_shape& shape) const;
  // Sets the threads, or the CUDA stream, on which the array's framework would work.
  void fill(halyard_context& context, nb::handle like, bool cuda) const;
  // Whether the framework cannot know of work on that stream, so that a call must wait for its own.
  bool waits() const { return waits_; }
  bool shares_streams_with(const Kind& other) const { return framework_.is(other.framework_); }

 private:
  friend class Borrowed;
  explicit Kind(nb::handle type);

  nb::object framework_, admit_, empty_, threads_, stream_, stream_for_;
  const ExchangeApi* exchange_ = nullptr;
  void* parallel_for_ = nullptr;
  bool may_copy_ = true, waits_ = true;
};

// The caller keeps the array alive. Another thread may reshape it, so this has its own sizes.
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  // `title` names the array in messages. It is made ready on the stream of the call's `first`.
  const DLTensor* borrow(nb::handle array, nb::handle title, bool written, nb::handle first);

 private:
  void import(const Kind& kind, nb::handle array, nb::handle title, bool written, nb::handle first);

  DLTensor tensor_;
  std::array<int64_t, HALYARD_MAX_RANK> shape_, strides_;
  nb::ndarray<nb::ro> imported_;
};

}  // namespace halyard::python
