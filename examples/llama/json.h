#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

#include "fault.h"
#include "system.h"

using Json = nlohmann::json;

// The fallback is for a key that is left out or null.
template <class T>
T get(const Json& object, const char* key, const T& fallback) try {
  return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : fallback;
} catch (const Json::type_error&) {
  throw std::runtime_error(key + (" cannot be " + object[key].dump()));
}

inline Json read_json(const std::string& path) {
  std::ifstream file(native(path));
  require_reading(file.good(), path);
  Json json = Json::parse(file, nullptr, false);
  require(json.is_object(), path + " is not a JSON object");
  return json;
}
