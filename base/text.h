// Messages, names and the spellings that people use.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "dsl/dtype.h"
#include "dsl/error.h"

namespace halyard::internal {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

// Throws the runtime's message, unless the status is HALYARD_OK.
void require_ok(halyard_status status);

// Runs f, and puts "context: " before the message of any Error from it.
template <class F>
decltype(auto) within(std::string_view context, F&& f) {
  try {
    return std::forward<F>(f)();
  } catch (const Error& e) {
    fail("{}: {}", context, e.what());
  }
}

template <class Items>
std::vector<std::string> names_of(const Items& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

// The position of the item with this name, or -1.
template <class Items>
int index_of(const Items& items, std::string_view name) {
  const auto it = std::ranges::find_if(items, [&](const auto& item) { return item.name == name; });
  return it == items.end() ? -1 : static_cast<int>(it - items.begin());
}

// "no loop 'haed'; did you mean 'head'?", or the list of all of them if none is near.
std::string unknown(std::string_view kind, std::string_view name,
                    const std::vector<std::string>& known);

// Shortened, and with control characters and broken UTF-8 escaped.
std::string printable(std::string_view text, size_t most = 200);
// The same, in quotes.
std::string quote(std::string_view text);

// A file's text in UTF-8, with no byte-order mark and with \n at the end of its lines. It may have
// been saved in UTF-16.
std::string decode_text(std::string_view bytes);
bool is_utf16(std::string_view bytes);

std::string_view trimmed(std::string_view text);
void replace_all(std::string& text, std::string_view from, std::string_view to);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Throws unless the name is a letter followed by letters, digits and underscores.
void check_name(std::string_view kind, std::string_view name);
// The same, for a name that goes into a header: no word of C or C++, and none that we use there.
void check_c_name(std::string_view kind, std::string_view name);

// The position of a word among some, in any letter case.
int parse_choice(std::string_view kind, std::string_view text,
                 const std::vector<std::string>& words);
// "bf16", "bfloat16", "BF16", "torch.bfloat16", ...
DType parse_dtype(std::string_view text);
bool parse_bool(std::string_view name, std::string_view text);
int64_t parse_int(std::string_view name, std::string_view text);
double parse_real(std::string_view name, std::string_view text);

inline std::string name_of(DType dtype) { return runtime::info(dtype).name; }

}  // namespace halyard::internal
