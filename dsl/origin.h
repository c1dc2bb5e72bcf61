// Internal: whether what a file registers is Halyard's or a user's.
#pragma once

namespace halyard::internal {
enum class Origin : bool { built_in, user };
}

#ifdef HALYARD_INTERNAL_BUILT_IN
#define HALYARD_INTERNAL_ORIGIN ::halyard::internal::Origin::built_in
#else
#define HALYARD_INTERNAL_ORIGIN ::halyard::internal::Origin::user
#endif
