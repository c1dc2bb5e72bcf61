// Runs an operator in this process, compiling each kernel when a call first needs it.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "dsl/callable.h"
#include "dsl/internal/driver/catalog.h"
#include "runtime/library.h"

namespace halyard::internal {

class Jit {
 public:
  using Scheduler = std::function<std::shared_ptr<Log>(const Variant&)>;
  Jit(Interface op, Backend backend, Scheduler scheduler);

  // For every variant.
  static std::shared_ptr<Jit> of_entry(const CatalogEntry& entry, const Target& target);
  // For the one variant that was scheduled, which is compiled at once.
  static std::shared_ptr<Jit> of_schedule(const Log& log);
  static std::shared_ptr<Jit> of(const Callable& callable) { return callable.jit_; }

  // Is told of each kernel that is not loaded yet. What it returns lives until that is.
  static std::shared_ptr<void> (*observer)(const std::string& title);

  const Interface& interface() const { return op_; }
  // Of each tensor that is written, by name.
  std::map<std::string, halyard_shape> output_shapes(const std::vector<Argument>& arguments) const;
  // Throws if the CPU would refuse these tensors, which are on the host.
  void check_on_host(const std::vector<Argument>& arguments) const;
  size_t workspace(const std::vector<Argument>& arguments, const halyard_context* context);
  void call(const std::vector<Argument>& arguments, const halyard_context* context);

  // As in a generated library. These throw only if there is no kernel for the call.
  runtime::Operator tables() const { return {forms_, {}}; }
  halyard_status invoke(const halyard_context* context, const DLTensor* const* tensors,
                        const void* params);
  halyard_status query_workspace(const halyard_context* context, const DLTensor* const* tensors,
                                 size_t& bytes, const void* params);
  // Calls `use` with tables that have the kernel which packs this call's constants.
  halyard_status with_packer(const DLTensor* const* tensors, const void* params,
                             const std::function<halyard_status(const runtime::Operator&)>& use);

 private:
  // For the CPU, it has no driver or program.
  runtime::GpuKernel kernel(runtime::Key key);

  Interface op_;
  std::span<const runtime::Signature> forms_;
  Backend backend_;
  Scheduler scheduler_;

  // A call walks this list without a lock, so it waits for no other kernel and no fork waits for
  // it.
  struct Loaded {
    runtime::Key key;
    runtime::GpuKernel kernel;
    const Loaded* previous;
  };
  const Loaded* find(runtime::Key key) const;
  std::atomic<const Loaded*> newest_ = nullptr;
  std::list<Loaded> loaded_;
  std::mutex compiling_;
};

}  // namespace halyard::internal
