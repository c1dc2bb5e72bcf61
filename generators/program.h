#pragma once

namespace halyard {

// The `halyard` program, for the operators that are linked in. A generator of your own is
//
//   int main(int argc, char** argv) { return halyard::main(argc, argv); }
//
// Returns 0; 1 for a job that is refused or fails; 2 for wrong usage.
int main(int argc, char** argv) noexcept;

}  // namespace halyard
