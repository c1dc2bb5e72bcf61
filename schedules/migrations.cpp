// What turns a schedule file of version 1 into directives of today.
#include "dsl/internal/schedule/migration.h"

namespace halyard {
namespace {

using Sizes = std::map<std::string, Size>;

// The algorithm was in tiles and blocks already, whose sizes resize() set.
void migrate_attention(Schedule& s, Sizes& sizes) {
  const auto take = [&](const std::string& name, int fallback) {
    const auto entry = sizes.extract(name);
    return entry.empty() ? Size(fallback) : entry.mapped();
  };
  const bool decodes = !s.variant("path", "many_rows");
  const Size keys = take("keys", 32);
  s.split_stages("y.row", take("rows", decodes ? 4 : 32));
  const Name blocks = s.block_reduction("state.key", keys, take("run", 1), take("panel", 1024));
  if (decodes) s.split_reduction(blocks, (keys + 255) / keys, 64);
  if (sizes.contains("weight_bits") && sizes.at("weight_bits").value() < 32) {
    sizes.erase("weight_bits");
    s.keep_narrow("weights");
  }
}

// The path few_channels had an algorithm of its own.
void migrate_conv2d(Schedule& s, Sizes&) {
  if (s.variant("path", "few_channels")) s.flatten("sum.across", "sum.k", 4, 32);
}

constexpr std::array kAttentionSizes = {"rows", "keys", "run", "panel", "weight_bits"};
const internal::Migration kAttention("attention", kAttentionSizes, migrate_attention);
const internal::Migration kAttentionStacked("attention_stacked", kAttentionSizes,
                                            migrate_attention);
const internal::Migration kConv2d("conv2d", {}, migrate_conv2d);

}  // namespace

}  // namespace halyard
