// The one edit of an object file that the linker cannot make.
#pragma once

#include <string>
#include <vector>

namespace halyard::internal {

// Makes each symbol that a relocatable ELF64 object defines local, apart from these.
std::string keep_global(std::string object, const std::vector<std::string>& symbols);

}  // namespace halyard::internal
