// The edits of object files that the linkers cannot make. Each leaves one object in which only
// `exports` are visible.
#pragma once

#include <string>
#include <vector>

namespace halyard::internal {

// For what `ld.lld -r` has made.
std::string hide_elf_symbols(std::string object, const std::vector<std::string>& exports);
// For what `wasm-ld -r` has made.
std::string hide_wasm_symbols(std::string_view object, const std::vector<std::string>& exports);
// For x86-64. No linker but GNU's joins COFF objects into another.
std::string merge_coff(const std::vector<std::string>& objects,
                       const std::vector<std::string>& exports);

}  // namespace halyard::internal
