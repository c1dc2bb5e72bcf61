// The formats of quantized weights in GGUF files, as encodings. Give one to Op::input, or let the
// caller choose with `op.encoding("format", gguf::formats())`.
#pragma once

#include <vector>

#include "dsl/encoding.h"

namespace halyard::gguf {

// In the order of the parameter `format`.
std::vector<Encoding> formats();
// The one that has this name, such as "q4_k".
Encoding format(const std::string& name);

}  // namespace halyard::gguf
