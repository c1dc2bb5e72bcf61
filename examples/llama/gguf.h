// The header of a GGUF file: https://github.com/ggml-org/ggml/blob/master/docs/gguf.md
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "fault.h"

// A tensor's type. Along its last axis, each so many values take so many bytes.
struct StoredType {
  uint32_t number;  // in a GGUF file
  std::string_view name;
  int64_t values, bytes;

  bool is_quantized() const { return values > 1; }
};

// The quantized ones come first, in the order of Halyard's parameter `format`.
constexpr auto kStoredTypes = std::to_array<StoredType>({{2, "q4_0", 32, 18},
                                                         {3, "q4_1", 32, 20},
                                                         {6, "q5_0", 32, 22},
                                                         {7, "q5_1", 32, 24},
                                                         {8, "q8_0", 32, 34},
                                                         {12, "q4_k", 256, 144},
                                                         {13, "q5_k", 256, 176},
                                                         {14, "q6_k", 256, 210},
                                                         {39, "mxfp4", 32, 17},
                                                         {10, "q2_k", 256, 84},
                                                         {11, "q3_k", 256, 110},
                                                         {20, "iq4_nl", 32, 18},
                                                         {23, "iq4_xs", 256, 136},
                                                         {0, "f32", 1, 4},
                                                         {1, "f16", 1, 2},
                                                         {30, "bf16", 1, 2}});

// A tensor as it lies in a file. Its shape is outermost first, and counts values.
struct StoredTensor {
  const StoredType* type;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

class GgufFile {
 public:
  // Every tensor is checked to lie inside `file`.
  explicit GgufFile(std::string_view file) : rest_(file) {
    require(rest_.starts_with("GGUF"), "it is not a GGUF file");
    take(4);
    const auto version = read<uint32_t>();
    require(version < 1 << 24, "it is big-endian");
    require(version == 2 || version == 3,
            "it has GGUF's version " + std::to_string(version) + ", not 2 or 3");
    const uint64_t tensor_count = read_count("tensors"), key_count = read_count("keys");
    for (uint64_t i = 0; i < key_count; ++i) {
      const std::string key(read_string());
      require(!metadata.contains(key), "it has the key " + shown(key) + " twice");
      metadata[key] = read_value(read<uint32_t>(), 0);
    }
    std::map<std::string, Extent> extents;
    for (uint64_t i = 0; i < tensor_count; ++i) {
      const std::string name(read_string());
      require(!tensors.contains(name), "it has the tensor " + shown(name) + " twice");
      extents[name] = read_tensor(shown(name), tensors[name]);
    }
    locate(extents, file);
  }

  // An array is left out, and stands as the text "an array".
  nlohmann::json metadata = nlohmann::json::object();
  std::map<std::string, StoredTensor> tensors;

  // Text from a file, as a message can show it.
  static std::string shown(std::string_view text) {
    return nlohmann::json(text.substr(0, 100))
        .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  }

 private:
  static constexpr uint64_t kMostEntries = 1 << 20, kMostValues = uint64_t{1} << 40;
  static constexpr uint32_t kString = 8, kArray = 9;
  static constexpr int kMostNesting = 4;
  struct Extent {
    uint64_t offset, bytes;
  };

  std::string_view take(uint64_t bytes) {
    require(bytes <= rest_.size(), "it is cut short in its header");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <class T>
  T read() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view read_string() { return take(read<uint64_t>()); }

  uint64_t read_count(const std::string& what) {
    const auto count = read<uint64_t>();
    require(count <= kMostEntries,
            "it claims " + std::to_string(count) + " " + what + ", and the limit is 2^20");
    return count;
  }

  nlohmann::json read_value(uint32_t type, int depth) {
    switch (type) {
      case 0: return read<uint8_t>();
      case 1: return read<int8_t>();
      case 2: return read<uint16_t>();
      case 3: return read<int16_t>();
      case 4: return read<uint32_t>();
      case 5: return read<int32_t>();
      case 6: return read<float>();
      case 7: return read<uint8_t>() != 0;
      case kString: return read_string();
      case 10: return read<uint64_t>();
      case 11: return read<int64_t>();
      case 12: return read<double>();
      default: break;
    }
    require(type == kArray, "it has a value of the unknown type " + std::to_string(type));
    require(depth < kMostNesting, "it has arrays that are nested more than 4 deep");
    const auto item_type = read<uint32_t>();
    // Each item takes a byte or more, so this ends with the file.
    for (auto left = read<uint64_t>(); left > 0; --left) read_value(item_type, depth + 1);
    return "an array";
  }

  Extent read_tensor(const std::string& name, StoredTensor& tensor) {
    const auto rank = read<uint32_t>();
    require(rank >= 1 && rank <= 4, name + " has " + std::to_string(rank) + " axes, not 1 to 4");
    uint64_t values = 1;
    for (uint32_t i = 0; i < rank; ++i) {
      const auto extent = read<uint64_t>();
      require(extent >= 1 && extent <= kMostValues / values,
              name + " has no values, or more than 2^40");
      values *= extent;
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(extent));
    }
    const auto number = read<uint32_t>();
    tensor.type = std::ranges::find(kStoredTypes, number, &StoredType::number);
    require(tensor.type != kStoredTypes.end(),
            name + " is of type " + other_type(number) + ", which is not supported");
    require(tensor.shape.back() % tensor.type->values == 0,
            name + " has rows that are not whole blocks of " + std::string(tensor.type->name));
    return {read<uint64_t>(), values / tensor.type->values * tensor.type->bytes};
  }

  static std::string other_type(uint32_t number) {
    const std::map<uint32_t, const char*> names = {
        {9, "q8_1"},   {15, "q8_k"},  {16, "iq2_xxs"}, {17, "iq2_xs"}, {18, "iq3_xxs"},
        {19, "iq1_s"}, {21, "iq3_s"}, {22, "iq2_s"},   {24, "i8"},     {25, "i16"},
        {26, "i32"},   {27, "i64"},   {28, "f64"},     {29, "iq1_m"},  {34, "tq1_0"},
        {35, "tq2_0"}, {40, "nvfp4"}, {41, "q1_0"}};
    return names.contains(number) ? names.at(number) : std::to_string(number);
  }

  void locate(const std::map<std::string, Extent>& extents, std::string_view file) {
    const nlohmann::json given = metadata.value("general.alignment", nlohmann::json(32U));
    const uint64_t alignment = given.is_number_unsigned() ? given.get<uint64_t>() : 0;
    require(std::has_single_bit(alignment) && alignment >= 8 && alignment <= 1 << 30,
            "general.alignment is not a power of two from 8 to 2^30");
    const uint64_t header = file.size() - rest_.size(),
                   start = (header + alignment - 1) / alignment * alignment;
    const std::string_view data = file.substr(std::min<uint64_t>(start, file.size()));
    std::multimap<uint64_t, std::string> in_order;
    for (const auto& [name, extent] : extents) in_order.emplace(extent.offset, name);
    for (uint64_t end = 0; const auto& [offset, name] : in_order) {
      const uint64_t bytes = extents.at(name).bytes;
      require(offset % alignment == 0, shown(name) + " is not aligned");
      require(offset >= end, shown(name) + " overlaps the tensor before it");
      require(offset <= data.size() && bytes <= data.size() - offset,
              shown(name) + " is cut short");
      tensors[name].bytes = data.substr(offset, bytes);
      end = offset + bytes;
    }
  }

  std::string_view rest_;
};
