#include "generators/program.h"

int main(int argc, char** argv) { return halyard::main(argc, argv); }
