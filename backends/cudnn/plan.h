// One call that cuDNN is ready to make.
#pragma once

#include <cudnn.h>

#include <memory>
#include <stdexcept>
#include <string_view>

#include "runtime/call.h"

namespace halyard::cudnn {

// It has thrown std::exception by the time that it is made, if cuDNN cannot make the call.
class Plan {
 public:
  virtual ~Plan() = default;
  // For the call that it was made for, now with data. The handle has the stream.
  virtual void run(cudnnHandle_t handle, const runtime::Call& call, void* scratch) = 0;

  size_t scratch_bytes = 0;
};

std::unique_ptr<Plan> plan_convolution(cudnnHandle_t handle, const runtime::Call& call);
std::unique_ptr<Plan> plan_attention(cudnnHandle_t handle, const runtime::Call& call);

// Throws, unless it is success.
void check(const char* function, cudnnStatus_t status);
#define HALYARD_CUDNN(function, ...) ::halyard::cudnn::check(#function, function(__VA_ARGS__))

// By the names that the operator has for them. A choice is its place in the list.
const runtime::View& tensor(const runtime::Call& call, std::string_view name);
double param(const runtime::Call& call, std::string_view name);

}  // namespace halyard::cudnn
