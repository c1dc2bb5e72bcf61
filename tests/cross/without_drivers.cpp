// For a platform on which the runtime knows no GPU, and the tests cannot count threads.
#include "runtime/os.h"
#include "tests/support/system.h"

namespace halyard {

const char* runtime::os::driver_name(Backend) { return "none on this platform"; }

void* runtime::os::open_driver(Backend) { return nullptr; }

void* runtime::os::find_symbol(void*, const char*) { return nullptr; }

ptrdiff_t test::threads_in_process() { return -1; }

}  // namespace halyard
