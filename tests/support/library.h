// Libraries from `halyard generate`, called through their C functions. Nothing here needs Halide.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tests/support/gpu.h"
#include "tests/support/problems.h"
#include "tests/support/system.h"

namespace halyard::test {

// A type on an instruction set or a GPU.
struct Config {
  DType dtype;
  std::string name;   // "avx2_bf16"
  std::string flags;  // for `generate`
  Backend backend = Backend::cpu;
  bool matrix_unit = false;
  std::string variant = {};  // "a=b:c=d", in place of settings_for()
};

// Every type on each GPU and on the machine's best instruction set, and one type on each of the
// others; with $HALYARD_TEST_ALL, every type on each. One that the machine lacks has its schedule
// compiled for the best one instead. With $HALYARD_TEST_DISPATCH, f16 in a library of the
// baseline and AVX-512.
std::vector<Config> configs();
// bf16 on each matrix unit, or on its stand-in.
std::vector<Config> matrix_configs();
// f32 on each instruction that multiplies bytes, or on its stand-in.
std::vector<Config> int8_configs();
Config best_config(DType dtype);
Config gpu_config(Backend gpu, DType dtype);

// The arguments of one call. A test may change them before it makes the call.
struct Arguments {
  StoredTensors tensors;
  Params params;
  halyard_context context = HALYARD_CONTEXT_INIT;
  const void* packed = nullptr;

  DLTensor& operator[](const std::string& name) const { return tensors.at(name)->tensor; }
};

class Library {
 public:
  // Opened on first use.
  static const Library& of(const std::string& op, const Config& config);

  // The outputs have the shapes that the library asks for, and are full of NaN.
  Arguments prepare(const Problem& problem, Layout layout = Layout::against_end,
                    bool in_place = false) const;
  std::vector<std::string> outputs() const;

  halyard_status call(const Arguments& arguments) const;
  // As call(), but a GPU gets a copy of the tensors, and a workspace, for the length of it.
  halyard_status run(const Arguments& arguments) const;
  // On a GPU: packs the weights there, and calls with only those.
  halyard_status run_packed(const Arguments& arguments) const;
  size_t workspace(const Arguments& arguments) const;
  size_t packed_size(const Arguments& arguments) const;
  halyard_status pack(const Arguments& arguments, void* memory, size_t bytes) const;
  std::string last_error() const;

  // For calls that the above cannot express.
  std::vector<int64_t> pack_params(const Arguments& arguments) const;
  std::vector<const void*> pack_tensors(const Arguments& arguments, bool with_outputs) const;
  void* function(const std::string& name) const;
  halyard_status call_function(const std::string& name,
                               const std::vector<const void*>& words) const;

  size_t index = 0;  // of its operator, in the table of signatures

 private:
  Library(const std::string& op, const Config& config);

  std::string op_;
  Backend backend_;
  void* handle_;
  std::shared_ptr<nlohmann::json> signature_;
};

}  // namespace halyard::test
