// Answers from child processes.
#pragma once

#include <nlohmann/json.hpp>

#include "base/process.h"

namespace halyard::internal {

using Json = nlohmann::ordered_json;

// On one line, unless it is indented. Bytes that are not UTF-8 are replaced.
inline std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// What f returns in a copy of this process. Throws as run_forked does.
inline Json ask_child(double time_limit, const std::function<Json()>& f) {
  const UnnamedFile answer;
  run_forked([&] { answer.write(to_text(f())); }, time_limit);
  return Json::parse(answer.read());
}

}  // namespace halyard::internal
