// Answers from child processes.
#pragma once

#include <nlohmann/json.hpp>

#include "dsl/internal/process.h"

namespace halyard::internal {

using Json = nlohmann::ordered_json;

// On one line, unless it is indented. Bytes that are not UTF-8 are replaced.
inline std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// What f returns in a copy of this process. Throws as run_forked does.
inline Json ask_child(double time_limit, const std::function<Json()>& f) {
  const TemporaryDirectory directory(std::filesystem::temp_directory_path());
  const Path answer = directory.path() / "answer";
  run_forked([&] { write_file(answer, {to_text(f())}); }, directory.path(), time_limit);
  return Json::parse(read_file(answer));
}

}  // namespace halyard::internal
