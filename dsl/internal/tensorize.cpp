#include "dsl/internal/directives.h"
namespace halyard::internal {
void tensorize(Nest&, const Place&) {}
}  // namespace halyard::internal
