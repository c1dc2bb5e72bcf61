// What the texts of all generated libraries share: a header, and a source that joins it to the
// runtime.
#pragma once

#include <set>

#include "dsl/internal/ir/interface.h"
#include "dsl/internal/ir/target.h"
#include "generators/internal/javascript.h"
#include "runtime/library.h"

namespace halyard::internal {

struct LibraryOperator {
  Interface interface;
  std::vector<Variant> variants;  // as a caller tells them apart
  std::set<Backend> backends;
  // Each is a KernelObject's function, or "".
  struct Kernels {
    std::array<std::string, runtime::kIsaNames.size()> cpus;
    std::array<std::string, runtime::kBackends.size() - 1> gpus;
  };
  std::map<runtime::Key, Kernels> kernels;
  struct Tuned {
    std::string replaces, function;
    Backend backend;
    std::vector<runtime::Tuned::Size> shape;
    std::string title;
  };
  std::vector<Tuned> tuned = {};
};

struct LibraryText {
  std::string header, source;
  std::vector<std::string> exports;
  JavaScript javascript;
};

// A file of the runtime.
std::string embedded_text(std::string_view name);
// Text that cannot end the comment that it is in, nor splice its lines.
std::string commented(std::string_view text);
// Broken at spaces into lines, each of which starts with `prefix`.
std::string wrapped(std::string_view text, std::string_view prefix);
// Of an operator's description.
std::vector<std::string> paragraphs_of(std::string_view text);
// Lines of a block comment.
std::string paragraph(std::string_view text);
std::string byte_list(const void* data, size_t size);
std::string c_string(std::string_view text);

class CWriter {
 public:
  LibraryText finish(const std::string& runtime_header = "runtime/library.h");

 protected:
  using Words = std::vector<std::string>;

  // The introduction is the header's first comment. It then carries the text of these files.
  CWriter(const std::string& name, const std::string& introduction,
          const Words& apis = {"runtime/api.h"});

  // The header's names share one scope, and two operators' may collide: f_shapes, and f's query.
  std::string claim(const std::string& identifier);
  // NAME_name
  void add_function(const std::string& result, const std::string& name, const Words& parameters,
                    const std::string& body);
  // tables::of_ID::op
  void add_table(const LibraryOperator& op, const std::string& id);

  std::string name_;
  LibraryText text_;

 private:
  std::set<std::string> identifiers_;
};

}  // namespace halyard::internal
