#include "runtime/message.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cmath>
#include <cstdarg>

#include "runtime/os.h"

namespace halyard::runtime {
namespace {
thread_local std::array<char, 512> message;
}

const char* last_error() { return message.data(); }

Message::Message(const char* subject) { add("%s: ", subject); }

Message& Message::add(const char* format, ...) {
  va_list args;
  va_start(args, format);
  const int n = os::format(&message[length_], message.size() - length_, format, args);
  va_end(args);
  length_ = std::min(length_ + std::max(n, 0), message.size() - 1);
  return *this;
}

Message& Message::add_shape(const int64_t* shape, int rank) {
  add("[");
  for (int i = 0; i < rank; ++i) add("%s%" PRId64, i > 0 ? ", " : "", shape[i]);
  return add("]");
}

Message& Message::add_type(DLDataType type) {
  constexpr std::array kPrefixes = {"i", "u", "f", "handle", "bf", "complex", "bool"};
  if (type.code < kPrefixes.size()) {
    add("%s%d", kPrefixes[type.code], type.bits);
  } else {
    add("(code %d, %d bits)", type.code, type.bits);
  }
  return type.lanes == 1 ? *this : add("x%d", type.lanes);
}

Message& Message::add_number(double value) {
  return std::isnan(value) ? add("unset") : add("%.15g", value);
}

}  // namespace halyard::runtime
