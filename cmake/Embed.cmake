# Writes OUTPUT, the source behind base/embedded.h.
#   ROOT      the source tree
#   EMBEDDED  files under it to embed
#   HASHED    other files under it that bear on a kernel's code
#   DLPACK    the path of dlpack.h
#   TOOLS     the versions and flags of Halide and Zig

set(entries "")
set(hashes "${TOOLS}")

function(embed name path)
  file(READ "${path}" content)
  set(entries "${entries}    {\"${name}\", R\"halyard(${content})halyard\"sv},\n" PARENT_SCOPE)
endfunction()

embed(dlpack/dlpack.h "${DLPACK}")
foreach(name IN LISTS EMBEDDED)
  embed("${name}" "${ROOT}/${name}")
endforeach()
foreach(name IN LISTS HASHED)
  file(SHA256 "${ROOT}/${name}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 fingerprint "${hashes}${entries}")

file(WRITE "${OUTPUT}" "#include \"base/embedded.h\"

namespace halyard::internal {

std::span<const EmbeddedFile> embedded_files() {
  using namespace std::string_view_literals;
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}

std::string_view build_fingerprint() { return \"${fingerprint}\"; }

}  // namespace halyard::internal
")
