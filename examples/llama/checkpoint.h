// A directory as Transformers saves it: config.json, and the weights in safetensors files.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "tensor.h"

using Json = nlohmann::json;

// The fallback is for a key that is left out or null.
template <class T>
T get(const Json& object, const char* key, const T& fallback) try {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
} catch (const Json::type_error&) {
  throw std::runtime_error(key + (" cannot be " + object[key].dump()));
}

inline Json read_json(const std::string& path) {
  std::ifstream file(path);
  require(file.good(), "cannot read " + path);
  Json json = Json::parse(file, nullptr, false);
  require(json.is_object(), path + " is not a JSON object");
  return json;
}

class Checkpoint {
 public:
  // Takes the files that Transformers would, whatever else is in the directory.
  explicit Checkpoint(const std::filesystem::path& directory)
      : config(read_json(directory / "config.json")) {
    require(!exists(directory / "adapter_config.json"), "adapter_config.json is not supported");
    std::string name = "model.safetensors";
    if (!exists(directory / name) && exists(directory / (name + ".index.json")))
      name += ".index.json";
    name = get(config, "transformers_weights", name);
    std::set<std::string> files = {name};
    if (name.ends_with(".index.json")) {
      files.clear();
      for (const Json& file : get(read_json(directory / name), "weight_map", Json::object()))
        files.insert(file.get<std::string>());
    }
    for (const std::string& file : files) map(directory / file);
  }

  bool has(const std::string& name) const { return entries_.contains(name); }

  Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) const {
    require(has(name), "the checkpoint has no " + name);
    const auto& [entry, data] = entries_.at(name);
    const std::map<Json, DLDataType> types = {{"F32", kF32}, {"F16", kF16}, {"BF16", kBf16}};
    require(types.contains(entry.at("dtype")), name + " is of type " + entry.at("dtype").dump());
    require(entry.at("shape") == shape, name + " is not of shape " + Json(shape).dump());
    const Tensor outline(shape, types.at(entry.at("dtype")));
    const size_t first = entry.at("data_offsets").at(0), end = entry.at("data_offsets").at(1);
    require(end - first == outline.bytes(), name + " has data_offsets that do not fit its shape");
    require(first <= data.size() && outline.bytes() <= data.size() - first, name + " is cut short");
    return {shape, outline.dtype(), const_cast<char*>(data.data()) + first};
  }

  Json config;

 private:
  void map(const std::string& path) {
    require(std::filesystem::is_regular_file(path), "cannot read " + path);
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
