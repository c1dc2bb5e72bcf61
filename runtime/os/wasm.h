// What wasm.cpp has for the file of each host.
#pragma once

#include "runtime/os.h"

namespace halyard::runtime::os {

// The first function of a new thread.
void run_worker(Worker& worker);

}  // namespace halyard::runtime::os
