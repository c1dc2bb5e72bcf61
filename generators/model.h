// From an ONNX file to a graph, and from a partitioned graph to a library. See docs/graphs.md.
#pragma once

#include "dsl/graph/partition.h"
#include "models/onnx.h"

namespace halyard::graph {

// Each is like the flag of `halyard compile`.
struct CompileOptions {
  std::string name = "model";
  std::string target = "cpu";
  std::string arch = {};
  std::vector<std::string> isas = {}, records = {}, devices = {};
  bool shared = false;
  int jobs = 0;
  std::string draw = {};
  std::string platform = {};
};

// Writes NAME.h, libNAME.a and NAME.safetensors, all or none. Returns what --explain prints.
std::string compile(const Partition& partition, const std::string& directory,
                    const CompileOptions& options = {});

}  // namespace halyard::graph
