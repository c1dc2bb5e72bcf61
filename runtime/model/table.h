// All that is known when a model is compiled. A model is a list of operators' calls on buffers,
// whose shapes are expressions in its symbols.
#pragma once

#include "runtime/library.h"
#include "runtime/model/sizes.h"

namespace halyard::runtime {

// Its inputs and outputs together.
constexpr int kMaxModelTensors = 512;

// A stage counts the sizes that a run has read from its own results. What needs none of them, and
// so is known from the inputs, is of stage 0.
using Stage = int32_t;

struct Buffer {
  enum class Home : uint8_t { input, output, weights, workspace };

  Home home;
  int32_t place;  // which input, output or weight it is
  SizeId bytes;
  Stage stage;
};

struct Operand {
  int32_t tensor;  // in the operator's signature
  int32_t buffer;
  Element element;
  int32_t rank;
  SizeId offset;  // in bytes
  std::array<SizeId, kMaxRank> shape, strides;
};

// A parameter that follows from the symbols.
struct SizedParam {
  enum class Form : uint8_t { whole, whole_as_real, real };

  int32_t field;
  Form form;
  SizeId value;
};

struct Step {
  enum class Kind : uint8_t {
    call,
    offloaded,  // the vendor's library makes the call
    copy_past,  // a call that is not needed if the past is in the present's memory
    read,       // its one operand is the value of the next reading
    repeat,     // the end of a loop
  };

  const char* title;
  Kind kind;
  const Operator* op;
  std::span<const Operand> operands;
  // The struct, word by word, with no address in it.
  std::span<const int64_t> params;
  std::span<const SizedParam> sized;
  int32_t pack;  // which of the model's packed constants it takes, or -1
  // The first step that needs the same scratch. For `repeat`, the first step of the loop.
  int32_t first;
  SizeId counter, count;  // for `repeat`
};

// A symbol that is an element of a tensor.
struct Reading {
  const char* title;
  SizeId symbol;
  SizeId most;   // kHugeSize, unless the graph bounds it
  bool is_size;  // and not just a condition, so that the caller's bound applies
};

// One that is an element of an input, and so is known before the first step.
struct InputReading {
  SizeId symbol;
  Operand element;
};

struct SizeRule {
  enum class Kind : uint8_t { at_most, equal, selects };

  const char* text;
  Kind kind;
  SizeId left, right;
  Stage stage;
};

// What a program has of one of the model's inputs or outputs.
struct Port {
  Operand operand;
  // Past and present keys or values may lie in a buffer that is longer along this axis.
  int32_t cache_axis;  // or -1
  SizeId capacity;
  int32_t past;  // for an output that may be in an input's memory: that input; or -1
};

// A model has one for each way through its If nodes. Rules of the kind `selects` say which applies.
struct ModelProgram {
  std::span<const Size> sizes;
  std::span<const SizeRule> rules;
  std::span<const Port> ports;      // the inputs, and then the outputs
  std::span<const Buffer> buffers;  // those of the ports are the first
  std::span<const Step> steps;
  std::span<const InputReading> input_readings;
  std::span<const Reading> readings;
  SizeId run_count;  // the symbol that random numbers depend on, or -1
  bool is_static;    // it has no symbol
};

// An input or an output, as the caller is told of it. A size that is not fixed is -1.
struct PortInfo {
  const char* title;
  Element element;
  int32_t rank;
  std::array<int64_t, kMaxRank> shape, strides;
  std::array<const char*, kMaxRank> names;  // of the axes that are not fixed
};

struct Weight {
  int64_t place, bytes;  // in the file
  uint64_t checksum;
};

// Another's library, for one loaded model. Each function is called with the GPU's context current.
class Vendor {
 public:
  virtual halyard_status prepare(int step, const Call& call, size_t& scratch) = 0;
  // With that much scratch as the context's workspace. Threads may call it at once.
  virtual halyard_status run(int step, const Call& call, const halyard_context& context) = 0;
  virtual void destroy() = 0;

 protected:
  ~Vendor() = default;
};

struct ModelTable {
  const char* name;
  Backend backend;
  Driver driver;
  halyard_status (*open_vendor)(Vendor*& vendor);  // or null
  std::span<const PortInfo> inputs, outputs;
  std::span<const ModelProgram> programs;
  // Its steps are the calls whose constants are packed on loading, at some fixed shape.
  ModelProgram packing;
  std::span<const Operator> operators;
  std::span<const Weight> weights;
  std::span<const unsigned char> file_header;  // all that comes before the first weight
  int64_t file_bytes;

  const PortInfo& port(size_t i) const {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  }
};

}  // namespace halyard::runtime
