#pragma once

#include <stdexcept>

namespace halyard {

// What the C++ API throws. The message names the cause in the user's own terms.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace halyard
