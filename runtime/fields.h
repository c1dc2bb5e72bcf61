#pragma once

#include <cstring>

#include "runtime/signature.h"

namespace halyard::runtime {

// Reads a params struct, which is its size and then its fields, each in 8 bytes of its own. An
// older caller's has fewer, and a null one has none.
class Fields {
 public:
  explicit Fields(const void* params) : bytes_(static_cast<const char*>(params)) {
    if (params != nullptr) std::memcpy(&size_, params, sizeof size_);
  }

  static size_t offset(int field) { return size_t{8} * (1 + field); }

  size_t size() const { return size_; }
  bool suit(const Signature& signature) const {
    return size_ >= offset(0) && size_ <= offset(signature.fields) && size_ % 8 == 0;
  }
  bool has(int field) const { return offset(field) < size_; }

  // Zero if the struct is too short to have it.
  template <class T>
  T get(int field) const {
    T value{};
    if (has(field)) std::memcpy(static_cast<void*>(&value), bytes_ + offset(field), sizeof(T));
    return value;
  }

  // An optional tensor is a field, and any other is an argument.
  const DLTensor* find(const TensorSpec& spec, const DLTensor* const* arguments) const {
    return spec.field != kNone ? get<const DLTensor*>(spec.field) : arguments[spec.argument];
  }

 private:
  const char* bytes_;
  size_t size_ = offset(0);
};

}  // namespace halyard::runtime
