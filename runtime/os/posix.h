// What posix.cpp leaves to the file of each system.
#pragma once

#include <cstddef>

namespace halyard::runtime::os {

// Called on each new worker.
void prepare_worker();
void prefer_huge_pages(void* memory, size_t bytes);

}  // namespace halyard::runtime::os
