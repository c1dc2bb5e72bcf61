#include "dsl/internal/schedule/migration.h"

namespace halyard::internal {
namespace {

std::map<std::string, const Migration*>& migrations() {
  static std::map<std::string, const Migration*> all;
  return all;
}

}  // namespace

Migration::Migration(const char* op, std::span<const char* const> sizes, Function function) noexcept
    : old_sizes(sizes.begin(), sizes.end()), function(function) {
  migrations()[op] = this;
}

const Migration* Migration::find(const std::string& op) {
  return migrations().contains(op) ? migrations().at(op) : nullptr;
}

}  // namespace halyard::internal
