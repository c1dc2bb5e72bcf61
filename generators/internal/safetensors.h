// The safetensors format: https://github.com/huggingface/safetensors
#pragma once

#include <cstdlib>
#include <map>
#include <memory>

#include "base/outputs.h"
#include "runtime/api.h"

namespace halyard::internal {

// A dense tensor that owns its memory.
class Array {
 public:
  Array(DLDataType dtype, std::vector<int64_t> shape);

  const DLTensor* tensor() const { return &tensor_; }
  char* data() const { return data_.get(); }
  size_t bytes() const { return bytes_; }

 private:
  std::vector<int64_t> shape_;
  size_t bytes_;
  std::unique_ptr<char, decltype(&std::free)> data_;
  DLTensor tensor_;
};

// Checks the whole file, and returns those of the wanted tensors that it has.
std::map<std::string, Array> parse_safetensors(std::string_view file,
                                               const std::vector<std::string>& wanted);

struct TensorBytes {
  DLDataType dtype;
  std::vector<int64_t> shape;
  std::string_view data;
};

// A file is its header and then the pieces.
struct SafetensorsFile {
  SafetensorsFile(const std::map<std::string, TensorBytes>& tensors,
                  const std::map<std::string, std::string>& metadata = {});
  OutputFile at(const Path& path) const;

  std::string header;
  std::vector<std::string_view> pieces;
  std::map<std::string, size_t> places;  // from the start of the file
  size_t bytes;
};

void write_safetensors(const Path& path, const std::map<std::string, const Array*>& arrays);

}  // namespace halyard::internal
