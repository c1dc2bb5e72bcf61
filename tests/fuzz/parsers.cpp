#include "tests/fuzz/parsers.h"

#include "dsl/internal/driver/catalog.h"
#include "dsl/internal/driver/compiler.h"
#include "dsl/internal/schedule/log.h"
#include "examples/llama/gguf_config.h"
#include "generators/internal/manifest/manifest.h"
#include "generators/internal/model/tables.h"
#include "generators/internal/safetensors.h"
#include "generators/internal/tuner/records.h"
#include "models/onnx/reader.h"

namespace halyard::test {
namespace {

using namespace internal;

void expression(const std::string& text) {
  static const Scope kScope = {{"x", Value::of(Value::Kind::tensor, {2, 3, 4})},
                               {"N", Value(int64_t{4})},
                               {"big", Value(INT64_MAX)},
                               {"eps", Value(1e-6)},
                               {"bias", Value()}};
  const Expression parsed = Expression::parse(text);
  parsed.names();
  parsed.evaluate(kScope).text();
}

// What loads must print as text that loads as the same.
void schedule(const std::string& text) {
  static std::map<std::pair<std::string, bool>, std::shared_ptr<Log>> empty;
  const auto header = read_header(text, "fuzz");
  const std::string& op = header.op;
  const bool gpu = header.gpu;
  if (!empty.contains({op, gpu}))
    empty.emplace(std::pair(op, gpu), find_operator(op).unscheduled(
                                          {}, host_target(gpu ? Backend::cuda : Backend::cpu)));
  Log s = *empty.at({op, gpu}), again = s;
  s.load(text, "fuzz", "", false);
  try {
    again.load(s.text(), "printed", "", false);
  } catch (const Error& e) {
    throw std::logic_error(e.what());
  }
  if (again.text() != s.text()) throw std::logic_error("it prints as another schedule");
  internal::check_schedule(s);
}

void safetensors(const std::string& bytes) { parse_safetensors(bytes, {"x", "weight"}); }

void onnx(const std::string& bytes) {
  const graph::Partition cut =
      partition_for_cudnn(graph::internal::parse_onnx(bytes, "fuzz/model.onnx", {}));
  const graph::internal::ModelTables tables(cut.cut(), Backend::cuda, "cudnn");
}

void records(const std::string& bytes) {
  std::vector<std::string> warnings;
  winners_of(parse_records(bytes, "fuzz", warnings));
}

void manifest(const std::string& bytes) {
  Faults faults("fuzz");
  parse_manifest(bytes, faults);
  if (faults.errors() > 0) throw Error(faults.text());
}

// The example's faults are not Errors, but they are not nlohmann's exceptions either.
void gguf(const std::string& bytes) {
  try {
    const GgufFile file(bytes);
    for (const auto& [name, tensor] : file.tensors) {
      if (tensor.bytes.data() < bytes.data() ||
          tensor.bytes.data() + tensor.bytes.size() > bytes.data() + bytes.size())
        throw std::logic_error("a tensor lies outside the file");
    }
    config_of(file.metadata, file.tensors);
  } catch (const std::runtime_error& fault) {
    throw Error(fault.what());
  }
}

}  // namespace

const std::map<std::string, Parser>& parsers() {
  static const std::map<std::string, Parser> kParsers = {{"expression", expression},
                                                         {"schedule", schedule},
                                                         {"safetensors", safetensors},
                                                         {"onnx", onnx},
                                                         {"records", records},
                                                         {"manifest", manifest},
                                                         {"gguf", gguf}};
  return kParsers;
}

}  // namespace halyard::test
