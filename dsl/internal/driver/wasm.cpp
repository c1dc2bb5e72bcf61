// The format is in Linking.md of WebAssembly's tool conventions.
#include <algorithm>

#include "dsl/internal/driver/objects.h"

namespace halyard::internal {
namespace {

// Each of these two takes what it reads off the front.
uint64_t take_leb128(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.at(0));
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

std::string_view take_sized(std::string_view& bytes) {
  const size_t size = take_leb128(bytes);
  const std::string_view taken = bytes.substr(0, size);
  bytes = bytes.substr(size);
  return taken;
}

std::string with_size(std::string_view bytes) {
  std::string leb128;
  size_t rest = bytes.size();
  for (; rest >= 0x80; rest >>= 7) leb128 += static_cast<char>(rest | 0x80);
  return leb128 + static_cast<char>(rest) + std::string(bytes);
}

std::string with_local_symbols(std::string_view table, const std::vector<std::string>& exports) {
  constexpr uint64_t kData = 1, kSection = 3;
  constexpr uint64_t kWeak = 1, kLocal = 2, kHidden = 4, kUndefined = 0x10, kExplicitName = 0x40;
  std::string edited(table);
  std::string_view rest = table;
  for (uint64_t count = take_leb128(rest); count > 0; --count) {
    const uint64_t kind = take_leb128(rest);
    char& low_flags = edited[table.size() - rest.size()];
    const uint64_t flags = take_leb128(rest);
    const bool is_defined = (flags & kUndefined) == 0;
    if (kind != kData) take_leb128(rest);
    if (kind == kSection || (kind != kData && !is_defined && (flags & kExplicitName) == 0))
      continue;
    const std::string_view name = take_sized(rest);
    // A datum's segment, offset and size.
    for (int i = 0; kind == kData && is_defined && i < 3; ++i) take_leb128(rest);
    if (is_defined && std::ranges::find(exports, name) == exports.end())
      low_flags = static_cast<char>((low_flags & ~(kWeak | kHidden)) | kLocal);
  }
  return edited;
}

}  // namespace

std::string hide_wasm_symbols(std::string_view object, const std::vector<std::string>& exports) {
  constexpr char kCustomSection = 0, kComdats = 7, kSymbolTable = 8;
  constexpr size_t kHeaderBytes = 8;
  std::string result(object.substr(0, kHeaderBytes));
  for (object.remove_prefix(kHeaderBytes); !object.empty();) {
    const auto id = static_cast<char>(take_leb128(object));
    const std::string_view section = take_sized(object);
    std::string_view rest = section;
    if (id != kCustomSection || take_sized(rest) != "linking") {
      result += id + with_size(section);
      continue;
    }
    take_leb128(rest);  // the version
    std::string linking(section.substr(0, section.size() - rest.size()));
    while (!rest.empty()) {
      const auto type = static_cast<char>(take_leb128(rest));
      const std::string_view part = take_sized(rest);
      if (type == kSymbolTable) {
        linking += type + with_size(with_local_symbols(part, exports));
      } else if (type != kComdats) {  // which would be shared with another library's
        linking += type + with_size(part);
      }
    }
    result += id + with_size(linking);
  }
  return result;
}

}  // namespace halyard::internal
