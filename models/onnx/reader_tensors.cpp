#include "models/onnx/reader_tensors.h"

#include <cstring>
#include <fstream>

#include "base/outputs.h"
#include "models/onnx/definitions.h"

namespace halyard::graph::internal {
namespace {

using Tensor = onnx::TensorProto;

// Debian's ONNX is older than these.
constexpr int kUint4 = 21, kInt4 = 22;

// Hugging Face's cache may keep the large files of all its repositories in one marked directory,
// HUB/blobs. The model itself is two levels under that, or in HUB/REPOSITORY/blobs.
Path shared_blobs(const Path& real_model) {
  const Path blobs = real_model.parent_path().parent_path().parent_path() / "blobs";
  std::error_code ignored;
  return exists(blobs / ".huggingface-shared-blobs", ignored) ? blobs : Path();
}

// A model may be a link, as in Hugging Face's cache, and then its data is linked to beside it.
Path find_data(const std::string& location, const Path& model) {
  std::error_code error;
  const auto is_under = [&](const Path& file, const Path& directory) {
    const Path root = canonical(directory, error);
    return !error && std::ranges::mismatch(root, file).in1 == root.end();
  };
  const Path directory = absolute(model).parent_path(),
             relative = Path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos)
    fail("its data is at {}, which is not inside the model's directory", quote(location));
  Path file = canonical(directory / relative, error);
  if (error) fail("cannot read its data, {}: {}", quote(location), error.message());
  const Path real_model = canonical(model, error);
  if (!is_under(file, directory) && !is_under(file, real_model.parent_path()) &&
      !is_under(file, shared_blobs(real_model)))
    fail("its data is at {}, which is a link out of the model's directory", quote(location));
  if (!is_regular_file(file, error))
    fail("its data is at {}, which is not a file", quote(location));
  note_input(file);
  return file;
}

std::string external_bytes(const Tensor& tensor, int64_t bytes, const Path& model) {
  std::map<std::string, std::string> keys = {{"offset", "0"}, {"length", std::to_string(bytes)}};
  for (const auto& entry : tensor.external_data()) keys[entry.key()] = entry.value();
  const int64_t offset = parse_int("its offset", keys["offset"]),
                length = parse_int("its length", keys["length"]);
  if (length != bytes) fail("its shape takes {} bytes, and its length is {}", bytes, length);
  const Path path = find_data(keys["location"], model);
  if (const auto size = static_cast<int64_t>(file_size(path)); offset < 0 || offset + bytes > size)
    fail("its data is at bytes {} to {} of {}, which has {}", offset, offset + bytes,
         quote(keys["location"]), size);
  std::string data(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(data.data(), bytes))
    fail("cannot read its data, {}", quote(keys["location"]));
  return data;
}

// The low bytes of each. Every machine that Halyard runs on is little-endian, as ONNX is.
template <class List>
std::string listed_bytes(const List& list, size_t size) {
  std::string bytes;
  for (const auto& value : list) bytes.append(reinterpret_cast<const char*>(&value), size);
  return bytes;
}

std::string take_bytes(Tensor& tensor, int64_t count, int size, const Path& model) {
  if (tensor.data_location() == Tensor::EXTERNAL)
    return external_bytes(tensor, count * size, model);
  if (tensor.has_raw_data()) return std::move(*tensor.mutable_raw_data());
  switch (tensor.data_type()) {
    case Tensor::FLOAT: return listed_bytes(tensor.float_data(), size);
    case Tensor::DOUBLE: return listed_bytes(tensor.double_data(), size);
    case Tensor::INT64: return listed_bytes(tensor.int64_data(), size);
    case Tensor::UINT32:
    case Tensor::UINT64: return listed_bytes(tensor.uint64_data(), size);
    default: return listed_bytes(tensor.int32_data(), size);
  }
}

}  // namespace

bool is_nibbles(const Tensor& tensor) {
  return tensor.data_type() == kUint4 || tensor.data_type() == kInt4;
}

Value take_constant(Tensor& tensor, const Path& model) {
  const bool halves = is_nibbles(tensor);
  const DType dtype = !halves                       ? from_onnx(tensor.data_type())
                      : tensor.data_type() == kInt4 ? i8
                                                    : u8;
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  const int64_t count = count_of(shape), stored = halves ? (count + 1) / 2 : count,
                size = runtime::bytes_of(dtype);
  std::string bytes = take_bytes(tensor, stored, static_cast<int>(size), model);
  if (std::ssize(bytes) != stored * size)
    fail("its shape {} takes {} bytes, and it has {}", to_text(shape), stored * size, bytes.size());
  if (!halves) return constant_from_bytes(dtype, shape, std::move(bytes));
  std::string wide(count, '\0');
  for (int64_t i = 0; i < count; ++i) {
    const int nibble = (bytes[i / 2] >> (i % 2 * 4)) & 15;
    wide[i] = static_cast<char>(dtype == i8 ? (nibble ^ 8) - 8 : nibble);
  }
  return constant_from_bytes(dtype, shape, std::move(wide));
}

}  // namespace halyard::graph::internal
