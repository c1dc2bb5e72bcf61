#include "generators/internal/model/weights.h"

#include "base/text.h"
#include "runtime/model/checksum.h"

namespace halyard::graph::internal {

bool is_weights_file(std::string_view start) {
  const size_t metadata = start.find(R"("__metadata__":{"digest":")");
  return metadata != start.npos &&
         start.substr(0, start.find('}', metadata)).ends_with(R"(","halyard":"1")");
}

Weights::Weights(Lowered& lowered) {
  std::map<std::string, TensorBytes> tensors;
  std::vector<std::string> names;
  std::string digests;
  for (const auto& [value, buffer] : lowered.weights) {
    // One that has been transposed, sliced or precomputed is no longer the model's own.
    const std::string& given = value.node().name;
    std::string name = printable(given.empty() ? "constant" : given);
    if (given.empty() || !value.is_whole()) name += fmt::format("#{}", names.size());
    while (data_.contains(name) || name == "__metadata__") name += fmt::format("#{}", names.size());
    const std::string& bytes = data_[name] = bytes_of(value);
    tensors[name] = {info(value.dtype()).dtype, value.shape(), bytes};
    digests += digest(bytes);
    lowered.buffers[buffer].checksum = runtime::checksum(bytes);
    names.push_back(name);
  }
  // The library compares the header, and so knows the weights of another model.
  file_.emplace(tensors,
                std::map<std::string, std::string>{{"halyard", "1"}, {"digest", digest(digests)}});
  for (size_t i = 0; i < names.size(); ++i)
    lowered.buffers[lowered.weights[i].buffer].place =
        static_cast<int64_t>(file_->places.at(names[i]));
}

}  // namespace halyard::graph::internal
