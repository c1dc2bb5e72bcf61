#include "generators/internal/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/text.h"

namespace halyard::internal {
namespace {

using HeaderJson = nlohmann::json;

constexpr size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int kMaxDepth = 8;

struct FileType {
  std::string_view name;
  DLDataType dtype;
};

constexpr uint8_t kBool = 6;  // newer than some dlpack.h
constexpr std::array<FileType, 13> kTypes = {{
    {"F64", {kDLFloat, 64, 1}},
    {"F32", {kDLFloat, 32, 1}},
    {"F16", {kDLFloat, 16, 1}},
    {"BF16", {kDLBfloat, 16, 1}},
    {"I64", {kDLInt, 64, 1}},
    {"I32", {kDLInt, 32, 1}},
    {"I16", {kDLInt, 16, 1}},
    {"I8", {kDLInt, 8, 1}},
    {"U64", {kDLUInt, 64, 1}},
    {"U32", {kDLUInt, 32, 1}},
    {"U16", {kDLUInt, 16, 1}},
    {"U8", {kDLUInt, 8, 1}},
    {"BOOL", {kBool, 8, 1}},
}};

size_t bytes_of(DLDataType dtype, const std::vector<int64_t>& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = dtype.bits / 8;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      fail("the shape [{}] is too large", fmt::join(shape, ", "));
  }
  return bytes;
}

HeaderJson parse_header(std::string_view text) {
  std::set<std::string> names;
  const auto guard = [&](int depth, HeaderJson::parse_event_t event, const HeaderJson& parsed) {
    if (depth > kMaxDepth) fail("the header is nested more than {} deep", kMaxDepth);
    if (depth == 1 && event == HeaderJson::parse_event_t::key &&
        !names.insert(parsed.get<std::string>()).second) {
      fail("the header has {} twice", quote(parsed.get<std::string>()));
    }
    return true;
  };
  try {
    HeaderJson header = HeaderJson::parse(text, guard);
    if (!header.is_object()) fail("the header is not a JSON object");
    return header;
  } catch (const HeaderJson::parse_error& e) {
    fail("the header is not valid JSON, at its byte {}", e.byte);
  } catch (const HeaderJson::exception&) {
    fail("the header has a number that is out of range");
  }
}

std::vector<int64_t> sizes(const HeaderJson& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const HeaderJson& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    fail("\"{}\" must be a list of whole numbers, none negative", key);
  }
  return list->get<std::vector<int64_t>>();
}

struct HeaderEntry {
  std::string name, type_name;
  int type;  // -1 if we do not know it, which matters only for a tensor that is wanted
  std::vector<int64_t> shape;
  size_t begin, end;
};

HeaderEntry parse_entry(const std::string& name, const HeaderJson& json, size_t data_bytes) {
  if (!json.is_object() || !json.contains("dtype") || !json["dtype"].is_string())
    fail("it has no \"dtype\"");
  const std::vector<int64_t> offsets = sizes(json, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    fail("\"data_offsets\" must be a beginning and an end");
  const std::string type_name = json["dtype"];
  HeaderEntry entry{name,
                    type_name,
                    index_of(kTypes, upper_case(type_name)),
                    sizes(json, "shape"),
                    static_cast<size_t>(offsets[0]),
                    static_cast<size_t>(offsets[1])};
  if (entry.end > data_bytes) {
    fail("it ends at byte {} of the data, and the file is truncated at {}", entry.end, data_bytes);
  }
  const size_t bytes = entry.end - entry.begin;
  if (entry.type >= 0 && bytes != bytes_of(kTypes[entry.type].dtype, entry.shape)) {
    fail("{}[{}] takes {} bytes, and its offsets give it {}", type_name,
         fmt::join(entry.shape, ", "), bytes_of(kTypes[entry.type].dtype, entry.shape), bytes);
  }
  return entry;
}

// The tensors must cover the data exactly.
void check_layout(std::vector<HeaderEntry>& entries, size_t data_bytes) {
  std::ranges::sort(entries, {}, [](const HeaderEntry& e) { return std::pair(e.begin, e.end); });
  size_t covered = 0;
  for (const HeaderEntry& entry : entries) {
    if (entry.begin < covered) fail("tensor {} overlaps the one before it", quote(entry.name));
    if (entry.begin > covered) fail("there is a gap before tensor {}", quote(entry.name));
    covered = entry.end;
  }
  if (covered != data_bytes) fail("{} bytes at the end belong to no tensor", data_bytes - covered);
}

}  // namespace

Array::Array(DLDataType dtype, std::vector<int64_t> shape)
    : shape_(std::move(shape)),
      bytes_(bytes_of(dtype, shape_)),
      data_(static_cast<char*>(std::calloc(bytes_ + 1, 1)), std::free),
      tensor_{data_.get(),
              {kDLCPU, 0},
              static_cast<int>(shape_.size()),
              dtype,
              shape_.data(),
              nullptr,
              0} {
  if (!data_) fail("not enough memory for a tensor of shape [{}]", fmt::join(shape_, ", "));
}

std::map<std::string, Array> parse_safetensors(std::string_view file,
                                               const std::vector<std::string>& wanted) {
  uint64_t header_bytes = 0;
  if (file.size() < sizeof header_bytes)
    fail("the file is truncated: it has {} bytes", file.size());
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  file.remove_prefix(sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) {
    fail("this is not a safetensors file: its header would have {} bytes, past the limit of {}",
         header_bytes, kMaxHeaderBytes);
  }
  if (header_bytes > file.size())
    fail("the file is truncated: its header has {} of {} bytes", file.size(), header_bytes);
  const HeaderJson header = parse_header(file.substr(0, header_bytes));
  const std::string_view data = file.substr(header_bytes);

  std::vector<HeaderEntry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    entries.push_back(within("tensor " + quote(item.key()),
                             [&] { return parse_entry(item.key(), item.value(), data.size()); }));
  }
  check_layout(entries, data.size());

  std::map<std::string, Array> arrays;
  for (const HeaderEntry& entry : entries) {
    if (std::ranges::count(wanted, entry.name) == 0) continue;
    if (entry.type < 0)
      fail("tensor {} has the type {}, which no operator takes", entry.name,
           quote(entry.type_name));
    const Array& array =
        arrays.try_emplace(entry.name, kTypes[entry.type].dtype, entry.shape).first->second;
    data.copy(array.data(), array.bytes(), entry.begin);
  }
  return arrays;
}

SafetensorsFile::SafetensorsFile(const std::map<std::string, TensorBytes>& tensors,
                                 const std::map<std::string, std::string>& metadata) {
  // Wider types first, so that every tensor is aligned.
  std::vector<std::pair<std::string, TensorBytes>> order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(order, {}, [](const auto& entry) { return -entry.second.dtype.bits; });
  HeaderJson json = HeaderJson::object();
  if (!metadata.empty()) json["__metadata__"] = metadata;
  size_t offset = 0;
  for (const auto& [name, tensor] : order) {
    const DLDataType dtype = tensor.dtype;
    const auto* type = std::ranges::find_if(kTypes, [&](const FileType& t) {
      return t.dtype.code == dtype.code && t.dtype.bits == dtype.bits;
    });
    json[name] = {{"dtype", type->name},
                  {"shape", tensor.shape},
                  {"data_offsets", {offset, offset + tensor.data.size()}}};
    places[name] = std::exchange(offset, offset + tensor.data.size());
    pieces.push_back(tensor.data);
  }
  header = json.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t length = header.size();
  header.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  for (auto& place : places) place.second += header.size();
  bytes = header.size() + offset;
}

OutputFile SafetensorsFile::at(const Path& path) const {
  OutputFile file{path, {header}};
  file.pieces.insert(file.pieces.end(), pieces.begin(), pieces.end());
  return file;
}

void write_safetensors(const Path& path, const std::map<std::string, const Array*>& arrays) {
  std::map<std::string, TensorBytes> tensors;
  for (const auto& [name, array] : arrays) {
    const DLTensor& t = *array->tensor();
    tensors[name] = {t.dtype, {t.shape, t.shape + t.ndim}, {array->data(), array->bytes()}};
  }
  replace_files({SafetensorsFile(tensors).at(path)});
}

}  // namespace halyard::internal
