// A manifest as it is written, before it is held against any code. See docs/manifest.md.
#pragma once

#include <optional>

#include "base/files.h"
#include "base/text.h"
#include "dsl/dtype.h"
#include "generators/internal/manifest/expression.h"

namespace halyard::internal {

constexpr size_t kMaxManifestBytes = size_t{1} << 20;

// What is wrong with one file.
class Faults {
 public:
  explicit Faults(std::string file) : file_(std::move(file)) {}

  void add(int line, const std::string& message, bool is_warning = false);
  // Notes an Error from f, and says whether there was none.
  template <class F>
  bool attempt(int line, const std::string& subject, const F& f) {
    try {
      f();
      return true;
    } catch (const Error& e) {
      add(line, subject + ": " + e.what());
      return false;
    }
  }

  size_t errors() const;
  // "FILE:LINE: error: ...", each once and in the order of the lines.
  std::string text(bool with_warnings = true) const;

 private:
  std::string file_;
  std::set<std::tuple<int, bool, std::string>> all_;
};

template <class T>
struct Located {
  T value{};
  int line = 0;
};

struct Formula {
  std::string text;
  Expression expression;
  int line = 0;
};

struct TensorEntry {
  std::string name;
  int line = 0;
  Located<std::vector<DType>> dtypes;
  std::optional<Formula> shape;
  bool optional = false;
};

// A parameter's value as `--set` spells it: "1e-6", "true", "2,1". Null is empty.
using Setting = std::string;

struct ParamEntry {
  std::string name;
  int line = 0;
  Located<std::string> type;
  std::optional<Located<Setting>> fallback;
};

struct Workload {
  std::string label;
  int line = 0;
  std::vector<DType> dtypes;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::map<std::string, DType> tensor_dtypes;
  std::map<std::string, Setting> params;
  bool packed = false;
};

struct Entry {
  std::string name, family;
  int line = 0;
  bool has_signature = false;  // one without faults
  std::vector<TensorEntry> inputs, outputs;
  std::vector<ParamEntry> params;
  std::vector<Formula> shape_rules;
  std::vector<Workload> workloads;
  std::optional<Formula> flops, bytes;
  std::optional<Located<std::string>> func;
  std::vector<Located<std::string>> sources;

  // The operator that it is about.
  std::string op() const;
};

struct Manifest {
  std::string project;  // empty for another project's
  int line = 1;         // of `ops`
  std::vector<Entry> entries;
};

// Each notes every fault, and leaves out the parts that have one.
Manifest parse_manifest(std::string_view bytes, Faults& faults);
std::optional<Workload> parse_workload(std::string_view text, Faults& faults);

// The text of ops/ops_manifest.yaml.
std::string built_in_manifest();

}  // namespace halyard::internal
