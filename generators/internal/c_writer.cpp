#include "generators/internal/c_writer.h"

#include <ranges>

#include "base/embedded.h"
#include "base/text.h"

namespace halyard::internal {
namespace {

// A declaration on one line, or with a line for each parameter.
std::string prototype(const std::string& start, const std::vector<std::string>& parameters) {
  const std::string line = fmt::format("{}({})", start, fmt::join(parameters, ", "));
  return line.size() < 100 ? line
                           : fmt::format("{}(\n    {})", start, fmt::join(parameters, ",\n    "));
}

}  // namespace

std::string embedded_text(std::string_view name) {
  return std::string(embedded_files()[index_of(embedded_files(), name)].content);
}

std::string commented(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const char last = safe.empty() ? ' ' : safe.back();
    if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?'))
      safe += ' ';
    safe += static_cast<unsigned char>(c) < ' ' || c == '\\' ? ' ' : c;
  }
  return safe;
}

std::string wrapped(std::string_view text, std::string_view prefix) {
  constexpr size_t kWidth = 96;
  std::string lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t space = rest.size() <= kWidth ? std::string::npos : rest.rfind(' ', kWidth);
    lines += fmt::format("{}{}\n", prefix, rest.substr(0, space));
    rest = space == std::string::npos ? "" : rest.substr(space + 1);
  }
  return lines;
}

std::vector<std::string> paragraphs_of(std::string_view text) {
  std::vector<std::string> all;
  for (const auto line : std::views::split(text, '\n')) all.emplace_back(line.begin(), line.end());
  return all;
}

std::string paragraph(std::string_view text) { return wrapped(commented(text), " * "); }

std::string byte_list(const void* data, size_t size) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  return fmt::format("{}", fmt::join(bytes, bytes + size, ","));
}

std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text)
    literal += c < 0x80 && isalnum(c) != 0 ? std::string(1, static_cast<char>(c))
                                           : fmt::format("\\{:03o}", c);
  return literal + "\"";
}

CWriter::CWriter(const std::string& name, const std::string& introduction, const Words& apis)
    : name_(name) {
  std::string api;
  for (const std::string& file : apis)
    api += embedded_text(file).substr(embedded_text(file).find("#ifndef"));
  for (const char* include : {"#include <dlpack/dlpack.h>\n", "#include \"runtime/api.h\"\n\n"})
    replace_all(api, include, "");
  text_.header = fmt::format(
      R"(/* {1} */
#ifndef HALYARD_LIBRARY_{0}_H
#define HALYARD_LIBRARY_{0}_H

/* The application's own dlpack.h is used, if it came first or is on the include path. */
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#endif
#endif

/* Otherwise, this copy of it (Apache-2.0). */
{2}
{3}
#ifdef __cplusplus
extern "C" {{
#endif

/* Why this thread's last failed call of this library failed. It lasts until the next one. */
)",
      name_, introduction, embedded_text("dlpack/dlpack.h"), api);
  add_function("const char*", "last_error", {"void"}, "return rt::last_error();");
}

std::string CWriter::claim(const std::string& identifier) {
  if (!identifiers_.insert(identifier).second)
    fail("the header would declare {} twice", identifier);
  return identifier;
}

void CWriter::add_function(const std::string& result, const std::string& name,
                           const Words& parameters, const std::string& body) {
  text_.exports.push_back(claim(name_ + "_" + name));
  const std::string declaration = prototype(result + " " + text_.exports.back(), parameters);
  text_.header += declaration + ";\n";
  text_.source += fmt::format("{} {{ {} }}\n", declaration, body);
}

void CWriter::add_table(const LibraryOperator& op, const std::string& id) {
  std::string variants;
  const auto declare = [&](const std::string& function) {
    if (function.empty()) return std::string("nullptr");
    text_.source += fmt::format(
        "extern \"C\" int {0}_argv(void**);\nextern \"C\" const char {0}_program[];\n", function);
    return function + "_argv";
  };
  const auto with_driver = [&](const std::string& function, Backend backend) {
    if (function.empty() || backend == Backend::cpu)
      return fmt::format("{{nullptr, {}, nullptr}}", declare(function));
    return fmt::format("{{rt::{}_driver, {}, {}_program}}", info(backend).name, declare(function),
                       function);
  };
  for (const auto& [key, functions] : op.kernels) {
    Words cpus, gpus;
    std::ranges::transform(functions.cpus, std::back_inserter(cpus), declare);
    for (const std::string& function : functions.gpus)
      gpus.push_back(with_driver(function, static_cast<Backend>(gpus.size() + 1)));
    variants += fmt::format("{{{}ULL, {{{}}}, {{{{{}}}}}}},\n", key, fmt::join(cpus, ", "),
                            fmt::join(gpus, ", "));
  }
  std::string shapes;
  Words tuned, forms;
  for (const LibraryOperator::Tuned& t : op.tuned) {
    shapes += fmt::format("constexpr rt::Tuned::Size shape{}[] = {{", tuned.size());
    for (const auto& [symbol, value] : t.shape)
      shapes += fmt::format("{{{}, {:.1f}}}, ", symbol, value);
    shapes += "};\n";
    tuned.push_back(fmt::format("{{{}_argv, shape{}, {}}}", t.replaces, tuned.size(),
                                with_driver(t.function, t.backend)));
  }
  for (const runtime::Signature& form : op.interface.forms)
    forms.push_back(fmt::format("std::bit_cast<rt::Signature>(Bytes{{{{{}}}}})",
                                byte_list(&form, sizeof form)));
  text_.source += fmt::format(
      "namespace tables::of_{0} {{\n"
      "struct Bytes {{ unsigned char bytes[{1}]; }};\n"
      "constexpr rt::Signature forms[] = {{{2}}};\n"
      "constexpr std::array<rt::Variant, {7}> variants = {{{{{3}}}}};\n"
      "{4}constexpr std::array<rt::Tuned, {5}> tuned = {{{{{6}}}}};\n"
      "constexpr rt::Operator op = {{forms, variants, tuned}};\n}}\n",
      id, sizeof(runtime::Signature), fmt::join(forms, ", "), variants, shapes, tuned.size(),
      fmt::join(tuned, ",\n"), op.kernels.size());
}

LibraryText CWriter::finish(const std::string& runtime_header) {
  text_.header += "#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  text_.source = fmt::format(
      "#include \"{}\"\n#pragma GCC visibility push(default)\n{}#pragma GCC visibility pop\n"
      "namespace rt = halyard::runtime;\n{}",
      runtime_header, text_.header, text_.source);
  return text_;
}

}  // namespace halyard::internal
