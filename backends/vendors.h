// The vendors' libraries that this build of Halyard can call.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/backend.h"

namespace halyard::internal {

struct VendorLibrary {
  std::string name, title;  // its back end in the pattern table, and for people
  runtime::Backend backend;
  // What goes into an archive to call it. It is empty if the library was not found when Halyard was
  // built. It has `halyard_status halyard_open_NAME(runtime::Vendor*&)`, for this machine's
  // architecture.
  std::string_view object;
  std::vector<std::string> libraries, directories;
};

const std::vector<VendorLibrary>& vendor_libraries();

}  // namespace halyard::internal
