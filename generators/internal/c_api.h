// The text of a library of operators.
#pragma once

#include "generators/internal/c_writer.h"

namespace halyard::internal {

LibraryText write_c_api(const std::string& name, const std::vector<LibraryOperator>& ops);

}  // namespace halyard::internal
