// A directory as Transformers saves it: config.json, and the weights in safetensors files.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "tensor.h"

using Json = nlohmann::json;

// In Transformers' configurations, null means the same as leaving a key out.
template <class T>
T get(const Json& object, const char* key, const T& fallback) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
}

class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& directory) {
    const std::string path = directory / "config.json";
    std::ifstream file(path);
    require(file.good(), "cannot read " + path);
    config = Json::parse(file, nullptr, false);
    require(config.is_object(), path + " is not a JSON object");
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
      if (entry.path().extension() == ".safetensors") map(entry.path());
    }
  }

  bool has(const std::string& name) const { return entries_.contains(name); }

  Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) const {
    require(has(name), "the checkpoint has no " + name);
    const auto& [entry, data] = entries_.at(name);
    const std::map<Json, DLDataType> types = {{"F32", kF32}, {"F16", kF16}, {"BF16", kBf16}};
    require(types.contains(entry.at("dtype")), name + " is of type " + entry.at("dtype").dump());
    require(entry.at("shape") == shape, name + " is not of shape " + Json(shape).dump());
    const Tensor outline(shape, types.at(entry.at("dtype")));
    const size_t first = entry.at("data_offsets").at(0);
    require(first <= data.size() && outline.bytes() <= data.size() - first, name + " is cut short");
    return {shape, outline.dtype(), const_cast<char*>(data.data()) + first};
  }

  Json config;

 private:
  void map(const std::string& path) {
    const size_t size = std::filesystem::file_size(path);
    const int descriptor = open(path.c_str(), O_RDONLY);
    void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    require(memory != MAP_FAILED && size >= 8, "cannot read " + path);
    const std::string_view rest(static_cast<char*>(memory) + 8, size - 8);
    const uint64_t length = *static_cast<uint64_t*>(memory);
    const Json header = Json::parse(rest.substr(0, length), nullptr, false);
    require(length <= rest.size() && header.is_object(), path + " is not a safetensors file");
    for (const auto& item : header.items())
      entries_[item.key()] = {item.value(), rest.substr(length)};
  }

  // Each tensor's entry in its file's header, and all of that file's data.
  std::map<std::string, std::pair<Json, std::string_view>> entries_;
};
