// The cache of things compiled. Each entry is a file that ends in a digest of its name and its
// content, which linkers and loaders pass over. One that is damaged is made again.
#pragma once

#include <functional>

#include "base/files.h"

namespace halyard::internal {

// $HALYARD_CACHE, or halyard/ under $XDG_CACHE_HOME or ~/.cache.
Path cache_directory();
// Where entries are made, and where other temporary directories go.
Path cache_work_directory();

// An entry's name is a digest with an extension, perhaps after a word and an underscore.
bool is_cached(const std::string& name);
// The entry of this name. If there is none, `make` writes it in the directory that it is given.
// Processes may race to make the same entry: both succeed.
Path cached(const std::string& name, const std::function<void(const Path& directory)>& make);
// An entry's content, without its digest.
std::string read_cached(const Path& entry);

struct CacheSize {
  size_t entries = 0;
  uint64_t bytes = 0;
};
CacheSize cache_size();
// In bytes, from $HALYARD_CACHE_MB.
uint64_t cache_limit();
// Removes every entry, and no other file.
void clear_cache();

}  // namespace halyard::internal
