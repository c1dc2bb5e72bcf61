// `halyard cache`.
#include "base/cache.h"

#include "base/text.h"
#include "generators/internal/commands.h"

namespace halyard::internal {

void execute(const CacheCommand& command) {
  const auto megabytes = [](uint64_t bytes) { return static_cast<double>(bytes) / 1e6; };
  const uint64_t limit = cache_limit();
  if (command.clear) clear_cache();
  const CacheSize size = cache_size();
  fmt::print("{}: {} entries, {:.1f} MB of {:.0f} MB\n", cache_directory().string(), size.entries,
             megabytes(size.bytes), megabytes(limit));
}

}  // namespace halyard::internal
