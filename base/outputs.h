// The files that a command leaves for its user. They are written whole or not at all, and never in
// the place of an input.
#pragma once

#include <functional>

#include "base/files.h"

namespace halyard::internal {

// Reads a file of the user's, which no output of this process may then replace.
std::string read_input(const Path& path, size_t most_bytes = SIZE_MAX);
// The same protection, for an input that is read in another way.
void note_input(const Path& path);

// Where Halyard picks a file's name, it may replace only what it has written itself. This says
// whether it has, from the first bytes of the file that is there.
using IsOurs = std::function<bool(std::string_view start)>;

struct OutputFile {
  Path path;
  std::vector<std::string_view> pieces;
  IsOurs is_ours = {};  // empty if the user has named the file
};

// Writes the files beside their destinations, and moves them there only when all are complete. It
// leaves alone those that are up to date, and returns whether any was not.
bool replace_files(const std::vector<OutputFile>& files);
// Throws what that would, if it can be told before the pieces are known. A directory that is not
// there yet is no fault if it is `planned`, or lies above that.
void check_writable(const std::vector<OutputFile>& files, const Path& planned = {});

}  // namespace halyard::internal
