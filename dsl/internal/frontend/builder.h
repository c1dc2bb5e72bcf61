// The state behind an Op while its function runs.
#pragma once

#include "dsl/internal/frontend/signature_writer.h"
#include "dsl/internal/ir/definition.h"
#include "dsl/op.h"

namespace halyard::internal {

// The same as check_name(), for the words of a choice, a variant or a path.
void check_words(const std::string& name, const std::vector<std::string>& words);

class Builder {
 public:
  Builder(const std::string& name, const Variant& wanted);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  static Builder& of(const Op& op) { return *op.builder_; }

  // The signature (declarations.cpp).
  int add_type(const std::string& name, int16_t allowed, bool or_t,
               std::optional<DType> only_under = {});
  // `spec` has what the caller chose; its name, axes and place are filled in here.
  int add_tensor(const std::string& name, const std::string& shape, runtime::TensorSpec spec,
                 bool optional);
  Expr add_param(Interface::Param param, runtime::ParamKind kind, double fallback);
  // Returns the value that this kernel is for, as its number.
  int add_variant(const Interface::Param& param, runtime::ParamKind kind,
                  std::optional<int> fallback);
  Expr add_derived(const std::string& name, const Expr& value);
  int add_size(const std::string& name, int fallback);

  // Paths (paths.cpp). Those of the schedules take the place of the algorithm's last, and the
  // algorithm is told that one's name. If it has none, they are declared once it has run.
  std::function<std::vector<Op::Path>(const Op&)> schedule_paths;
  std::string add_paths(const Op& op, std::vector<Op::Path> paths);

  // The algorithm (algorithm.cpp).
  Expr add_loop(const std::string& name, const Expr& extent, bool reduces);
  void claim_stage_name(const std::string& name);
  Expr read(const std::string& name, const Index& index, int component) const;
  void add_stage(Stage stage, const std::string& target, const Index& index, const Expr& value);

  // Checks the whole, and works out what follows from it.
  Definition finish(const Op& op);

  // Where in its source a front end has met each name, for the faults that finish() finds. The
  // operator's own place is under "".
  std::map<std::string, std::string> places;

  Definition definition;
  runtime::Signature& signature = definition.interface.signature;
  SignatureWriter writer;

 private:
  struct DeclaredLoop {
    std::string name;
    Expr extent;
    bool reduces;
  };

  // Its place in the Key, and its value.
  std::pair<runtime::Id, int> add_selector(const Interface::Selector& selector, int fallback);
  void apply_path_condition();
  void collect_loops(Stage& stage) const;
  void infer_extents(Stage& stage) const;
  void check_reads(const Stage& stage) const;

  Variant wanted_;
  bool on_schedule_path_ = false;
  std::vector<DType> types_;                   // of each type variable
  std::map<std::string, DeclaredLoop> loops_;  // by the name of the variable, which is unique
  std::set<std::string> stage_names_;
};

}  // namespace halyard::internal
