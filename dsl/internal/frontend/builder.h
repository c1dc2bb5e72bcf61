// The state behind an Op while its function runs.
#pragma once

#include "dsl/internal/frontend/signature_writer.h"
#include "dsl/internal/ir/definition.h"

namespace halyard::internal {

class Builder {
 public:
  Builder(const std::string& name, const Variant& wanted);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // The signature (declarations.cpp).
  int add_type(const std::string& name, int16_t allowed, bool or_t,
               std::optional<DType> only_under = {});
  // `spec` has what the caller chose; its name, axes and place are filled in here.
  int add_tensor(const std::string& name, const std::string& shape, runtime::TensorSpec spec,
                 bool optional);
  Expr add_param(Interface::Param param, runtime::ParamKind kind, double fallback);
  // Each returns the value that this kernel is for, as its number.
  int add_variant(const Interface::Param& param, runtime::ParamKind kind, int fallback);
  int add_path(const std::vector<std::string>& names, const Expr& number);
  Expr add_derived(const std::string& name, const Expr& value);
  int add_size(const std::string& name, int fallback);

  // The algorithm (algorithm.cpp).
  Expr add_loop(const std::string& name, const Expr& extent, bool reduces);
  void claim_stage_name(const std::string& name);
  Expr read(const std::string& name, const Index& index) const;
  void add_stage(Stage stage, const std::string& target, const Index& index, const Expr& value);

  // Checks the whole, and works out what follows from it.
  Definition finish();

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
  void collect_loops(Stage& stage) const;
  void infer_extents(Stage& stage) const;
  void check_reads(const Stage& stage) const;

  Variant wanted_;
  std::vector<DType> types_;                   // of each type variable
  std::map<std::string, DeclaredLoop> loops_;  // by the name of the variable, which is unique
  std::set<std::string> stage_names_;
};

}  // namespace halyard::internal
