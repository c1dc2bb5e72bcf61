#include "base/text.h"

#include <iconv.h>

#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "runtime/message.h"

namespace halyard::internal {
namespace {

constexpr size_t kMaxName = 64;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

// The bytes of the first character; or 0 if it is malformed, a control, or changes the direction
// of the text.
size_t printable_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(first);
  if (length < 2 || length > std::min<size_t>(text.size(), 4)) return 0;
  uint32_t code = first & (0x7f >> length);
  for (const unsigned char c : text.substr(1, length - 1)) {
    if (c >> 6 != 2) return 0;
    code = (code << 6) | (c & 0x3f);
  }
  const uint32_t least = length == 2 ? 0xa0 : length == 3 ? 0x800 : 0x10000;
  const auto is_in = [&](uint32_t low, uint32_t high) { return code >= low && code <= high; };
  const bool is_special = is_in(0xd800, 0xdfff) || is_in(0x2028, 0x202e) || is_in(0x2066, 0x2069);
  return is_in(least, 0x10ffff) && !is_special ? length : 0;
}

template <class T>
bool parse_number(std::string_view text, T& value) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

}  // namespace

void require_ok(halyard_status status) {
  if (status != HALYARD_OK) throw Error(runtime::last_error());
}

std::string unknown(std::string_view kind, std::string_view name,
                    const std::vector<std::string>& known) {
  const std::string wanted = lower_case(name.substr(0, 4 * kMaxName));
  std::map<size_t, std::vector<std::string>> by_distance;
  for (const std::string& candidate : known) {
    const std::string lower = lower_case(candidate);
    // An abbreviation or its reverse ("eps", "epsilon") is as good as a slip of two letters.
    const bool prefix = std::min(lower.size(), wanted.size()) >= 3 &&
                        (lower.starts_with(wanted) || wanted.starts_with(lower));
    const size_t distance = std::min(edit_distance(wanted, lower), prefix ? 2 : SIZE_MAX);
    by_distance[distance].push_back(quote(candidate));
  }
  const std::string start = fmt::format("no {} {}", kind, quote(name));
  if (known.empty()) return start + "; there are none";
  const auto& [distance, nearest] = *by_distance.begin();
  if (distance <= std::max<size_t>(2, wanted.size() / 3) && distance < wanted.size()) {
    return fmt::format("{}; did you mean {}?", start, fmt::join(nearest, " or "));
  }
  return fmt::format("{}; expected one of: {}", start, fmt::join(known, ", "));
}

std::string printable(std::string_view text, size_t most) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    if (at >= most) return result + "...";
    const size_t length = printable_length(text.substr(at));
    result += length > 0 ? std::string(text.substr(at, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[at]));
    at += std::max<size_t>(length, 1);
  }
  return result;
}

std::string quote(std::string_view text) { return "'" + printable(text) + "'"; }

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

std::string decode_text(std::string_view bytes) {
  std::string text(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  if (is_utf16(bytes)) {
    text.resize(2 * bytes.size());
    char *from = const_cast<char*>(bytes.data()), *to = text.data();
    size_t unread = bytes.size(), room = text.size();
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(converter) == -1) fail("this system cannot read UTF-16");
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    if (unread > 0) fail("it starts as UTF-16, which byte {} is not", bytes.size() - unread);
    text.resize(text.size() - room);
  }
  replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  return text;
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(from, done)) != std::string::npos; done = at + from.size())
    result.append(text, done, at - done).append(to);
  text = std::move(result.append(text, done));
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string upper_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

void check_name(std::string_view kind, std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower.empty() || lower.size() > kMaxName || lower[0] < 'a' || lower[0] > 'z' ||
      lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    fail("{} name {} must be a letter followed by up to {} letters, digits or underscores", kind,
         quote(name), kMaxName - 1);
  }
}

void check_c_name(std::string_view kind, std::string_view name) {
  constexpr std::string_view kReserved =
      " bytes context params shapes size tensors"
      " alignas alignof and asm auto bitand bitor bool break case catch char class compl concept"
      " const consteval constexpr constinit continue decltype default delete do double else enum"
      " explicit export extern false float for friend goto if inline int long mutable namespace new"
      " noexcept not nullptr operator or private protected public register requires restrict return"
      " short signed sizeof static struct switch template this throw true try typedef typeid"
      " typename typeof union unsigned using virtual void volatile while xor ";
  check_name(kind, name);
  if (kReserved.find(fmt::format(" {} ", name)) != std::string_view::npos) {
    fail("{} name {} is reserved in the generated C header", kind, quote(name));
  }
}

int parse_choice(std::string_view kind, std::string_view text,
                 const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (lower_case(words[i]) == lower_case(trimmed(text))) return static_cast<int>(i);
  }
  throw Error(unknown(kind, text, words));
}

DType parse_dtype(std::string_view text) {
  static const std::map<std::string, DType> kSpellings = {
      {"f32", f32},   {"fp32", f32},    {"float32", f32},  {"float", f32},  {"f16", f16},
      {"fp16", f16},  {"float16", f16}, {"half", f16},     {"bf16", bf16},  {"bfloat16", bf16},
      {"f64", f64},   {"fp64", f64},    {"float64", f64},  {"double", f64}, {"i32", i32},
      {"int32", i32}, {"i64", i64},     {"int64", i64},    {"i8", i8},      {"int8", i8},
      {"u8", u8},     {"uint8", u8},    {"bool", boolean}, {"i16", i16},    {"int16", i16},
      {"u16", u16},   {"uint16", u16},  {"u32", u32},      {"uint32", u32}, {"u64", u64},
      {"uint64", u64}};
  std::string word = lower_case(trimmed(text));
  if (word.starts_with("torch.")) word.erase(0, 6);
  const auto it = kSpellings.find(word);
  if (it == kSpellings.end())
    fail(
        "no type {}; expected f32, f16, bf16 or f64, or for a tensor of integers i8, u8, i32, i64 "
        "or bool",
        quote(text));
  return it->second;
}

bool parse_bool(std::string_view name, std::string_view text) {
  const std::string word = lower_case(trimmed(text));
  if (word == "true" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "no" || word == "0") return false;
  fail("{} is {}, expected true or false", name, quote(text));
}

int64_t parse_int(std::string_view name, std::string_view text) {
  // Configuration files write whole numbers as 8192.0 or 1e4 too.
  double value = 0;
  if (!parse_number(text, value) || value != std::trunc(value) || std::abs(value) > 0x1p53) {
    fail("{} is {}, expected a whole number below 2^53", name, quote(text));
  }
  return static_cast<int64_t>(value);
}

double parse_real(std::string_view name, std::string_view text) {
  double value = 0;
  if (!parse_number(text, value) || !std::isfinite(value)) {
    fail("{} is {}, expected a finite number", name, quote(text));
  }
  return value;
}

}  // namespace halyard::internal
