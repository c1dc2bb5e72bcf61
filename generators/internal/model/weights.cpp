#include "generators/internal/model/weights.h"

#include "base/text.h"
#include "dsl/graph/internal/constants.h"
#include "runtime/model/checksum.h"

namespace halyard::graph::internal {

bool is_weights_file(std::string_view start) {
  const size_t metadata = start.find(R"("__metadata__":{"digest":")");
  return metadata != start.npos &&
         start.substr(0, start.find('}', metadata)).ends_with(R"(","halyard":"1")");
}

int Weights::add(const Value& constant) {
  const Node& node = constant.node();
  const bool is_in_order = constant.layout() == Layout::dense(constant.dims()) &&
                           elements_in(constant) == product_of(node.shape);
  std::string copy = is_in_order ? "" : bytes_of(constant);
  const auto [entry, fresh] =
      by_digest_.try_emplace(digest(is_in_order ? node.stored_bytes() : copy), names_.size());
  if (!fresh) return entry->second;
  // One that has been transposed, sliced or precomputed is no longer the model's own.
  std::string name = printable(node.name.empty() ? "constant" : node.name);
  if (node.name.empty() || !constant.is_whole()) name += fmt::format("#{}", names_.size());
  while (tensors_.contains(name) || name == "__metadata__")
    name += fmt::format("#{}", names_.size());
  const std::string& bytes = is_in_order ? kept_.emplace_back(constant).node().stored_bytes()
                                         : copies_.emplace_back(std::move(copy));
  tensors_[names_.emplace_back(name)] = {info(constant.dtype()).dtype, constant.shape(), bytes};
  return entry->second;
}

SafetensorsFile Weights::file() const {
  std::string digests;
  for (const auto& [own, index] : by_digest_) digests += own + std::to_string(index);
  // The library compares the header, and so knows the weights of another model.
  return {tensors_, {{"halyard", "1"}, {"digest", digest(digests)}}};
}

std::vector<runtime::Weight> Weights::table(const SafetensorsFile& file) const {
  std::vector<runtime::Weight> all;
  for (const std::string& name : names_) {
    const std::string_view bytes = tensors_.at(name).data;
    all.push_back(
        {static_cast<int64_t>(file.places.at(name)), std::ssize(bytes), runtime::checksum(bytes)});
  }
  return all;
}

}  // namespace halyard::graph::internal
