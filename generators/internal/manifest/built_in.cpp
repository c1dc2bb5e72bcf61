// Halyard's own manifest, which the program carries.
#include "generators/internal/manifest/manifest.h"

asm(".pushsection .rodata\n"
    ".globl halyard_manifest\n"
    ".hidden halyard_manifest\n"
    "halyard_manifest: .incbin \"" HALYARD_MANIFEST
    "\"\n"
    ".byte 0\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const char halyard_manifest[];

namespace halyard::internal {

std::string built_in_manifest() { return halyard_manifest; }

}  // namespace halyard::internal
