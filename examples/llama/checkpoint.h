// A model's files: a GGUF file, or a directory as Transformers saves it, with config.json and the
// weights in safetensors files. Tensors have Transformers' names.
#pragma once

#include <set>

#include "gguf_config.h"

class Checkpoint {
 public:
  explicit Checkpoint(const std::string& path) : is_gguf(is_regular_file(native(path))) {
    is_gguf ? open_gguf(path) : open_directory(path);
  }

  bool has(const std::string& name) const {
    return is_gguf ? tensors_.contains(gguf_name(name)) : entries_.contains(name);
  }

  StoredTensor tensor(std::string name, const std::vector<int64_t>& shape) {
    const bool found = has(name);
    if (is_gguf) name = gguf_name(name);
    require(found, "the checkpoint has no " + name);
    StoredTensor stored = is_gguf ? tensors_.at(name) : from_safetensors(name, shape);
    require(stored.shape == shape, name + " is not of shape " + Json(shape).dump());
    unused_.erase(name);
    return stored;
  }

  // Transformers ignores a tensor that it has no use for, but llama.cpp would have used it.
  void require_all_used() const {
    if (!unused_.empty())
      require(false, "the tensor " + GgufFile::shown(*unused_.begin()) + " is not supported");
  }

  const bool is_gguf;
  Json config;
  std::vector<int64_t> stop_ids;  // those that a GGUF file names

 private:
  static std::string_view map(const std::string& path) {
    require(is_regular_file(native(path)), "there is no file " + path);
    const size_t size = file_size(native(path));
    require(size > 0, path + " is empty");
    return map_file(path, size);
  }

  // Returns its keys.
  Json add_gguf(const std::string& path) {
    const std::string_view bytes = map(path);
    try {
      GgufFile file(bytes);
      for (const auto& [name, stored] : file.tensors) {
        require(tensors_.emplace(name, stored).second,
                GgufFile::shown(name) + " is in an earlier file too");
        unused_.insert(name);
      }
      release_pages(bytes);
      return file.metadata;
    } catch (const std::runtime_error& fault) {
      throw std::runtime_error(path + ": " + fault.what());
    }
  }

  // A large model is split into NAME-00001-of-00003.gguf and so on.
  void open_gguf(const std::string& path) {
    const Json keys = add_gguf(path);
    const auto files = get<int>(keys, "split.count", 1);
    const size_t number = path.rfind("-00001-of-");
    require(files <= 1 || (number != path.npos && get(keys, "split.no", 0) == 0 && files < 100000),
            path + " is part of a split model: name the first file, whose name has -00001-of-");
    for (int i = 2; i <= files; ++i)
      add_gguf(std::string(path).replace(number + 1, 5, std::to_string(100000 + i).substr(1)));
    config = config_of(keys, tensors_);
    for (const std::string kind : {"eos", "eot", "eom"}) {
      const std::string key = "tokenizer.ggml." + kind + "_token_id";
      if (keys.contains(key)) stop_ids.push_back(get<int64_t>(keys, key.c_str(), 0));
    }
  }

  // Takes the files that Transformers would, whatever else is in the directory.
  void open_directory(const std::string& directory) {
    require(exists(native(directory)), "there is no file or directory " + directory);
    const auto in = [&](const std::string& file) { return directory + "/" + file; };
    const auto has_file = [&](const std::string& file) { return exists(native(in(file))); };
    config = read_json(in("config.json"));
    require(!has_file("adapter_config.json"), "adapter_config.json is not supported");
    std::string name = "model.safetensors";
    if (!has_file(name) && has_file(name + ".index.json")) name += ".index.json";
    name = get(config, "transformers_weights", name);
    std::set<std::string> files = {name};
    if (name.ends_with(".index.json")) {
      files.clear();
      for (const Json& file : get(read_json(in(name)), "weight_map", Json::object()))
        files.insert(file.get<std::string>());
    }
    for (const std::string& file : files) add_safetensors(in(file));
  }

  void add_safetensors(const std::string& path) {
    const std::string_view file = map(path);
    require(file.size() >= 8, path + " is not a safetensors file");
    const std::string_view rest = file.substr(8);
    const uint64_t length = *reinterpret_cast<const uint64_t*>(file.data());
    const Json header = Json::parse(rest.substr(0, length), nullptr, false);
    require(length <= rest.size() && header.is_object(), path + " is not a safetensors file");
    for (const auto& item : header.items())
      entries_[item.key()] = {item.value(), rest.substr(length)};
  }

  StoredTensor from_safetensors(const std::string& name, const std::vector<int64_t>& shape) const {
    const auto& [entry, data] = entries_.at(name);
    const std::map<Json, std::string_view> types = {
        {"F32", "f32"}, {"F16", "f16"}, {"BF16", "bf16"}};
    require(types.contains(entry.at("dtype")), name + " is of type " + entry.at("dtype").dump());
    require(entry.at("shape") == shape, name + " is not of shape " + Json(shape).dump());
    const StoredType* type =
        std::ranges::find(kStoredTypes, types.at(entry.at("dtype")), &StoredType::name);
    auto bytes = static_cast<double>(type->bytes);
    for (const int64_t extent : shape) bytes *= static_cast<double>(extent);
    const size_t first = entry.at("data_offsets").at(0), end = entry.at("data_offsets").at(1);
    require(static_cast<double>(end - first) == bytes,
            name + " has data_offsets that do not fit its shape");
    require(first <= end && end <= data.size(), name + " is cut short");
    return {type, shape, data.substr(first, end - first)};
  }

  // Of safetensors files: each tensor's entry in its file's header, and all of that file's data.
  std::map<std::string, std::pair<Json, std::string_view>> entries_;
  // Of GGUF files.
  std::map<std::string, StoredTensor> tensors_;
  std::set<std::string> unused_;
};
