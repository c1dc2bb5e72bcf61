#include "base/outputs.h"

#include <csignal>
#include <fstream>
#include <list>
#include <mutex>
#include <set>

#include "base/process.h"
#include "base/text.h"

namespace halyard::internal {
namespace {

namespace fs = std::filesystem;

// With every link followed.
Path resolved(const Path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool with_inputs(const std::function<bool(std::set<Path>&)>& f) {
  static std::mutex mutex;
  static std::set<Path> inputs;
  const ForkGuard guard;
  const std::scoped_lock lock(mutex);
  return f(inputs);
}

// Enough to hold the symbols of any library, and the header of any file of weights.
std::string start_of(const Path& path) {
  constexpr uintmax_t kMostBytes = uintmax_t{256} << 20;
  std::string bytes(std::min(fs::file_size(path), kMostBytes), '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    cannot("read", path);
  return bytes;
}

// Renaming would replace a link, or a device, rather than write to it.
Path destination_of(const OutputFile& file) {
  const std::string name = quote(file.path.string());
  Path destination = resolved(file.path);
  std::error_code ignored;
  const bool exists = fs::exists(destination, ignored);
  if (file.path.empty() || destination.empty() ||
      (exists && !fs::is_regular_file(destination, ignored)))
    fail("cannot write {}: it is not a regular file", name);
  if (with_inputs([&](const std::set<Path>& inputs) { return inputs.contains(destination); }))
    fail("cannot write {}: it is one of the inputs", name);
  if (exists && file.is_ours && !fs::is_empty(destination) && !file.is_ours(start_of(destination)))
    fail("{} was not written by Halyard, so it is not replaced: choose another name or directory",
         name);
  return destination;
}

bool is_up_to_date(const OutputFile& file) {
  std::ifstream old(file.path, std::ios::binary);
  for (const std::string_view piece : file.pieces) {
    std::string found(piece.size(), '\0');
    if (!old.read(found.data(), std::ssize(found)) || found != piece) return false;
  }
  return old.is_open() && old.peek() == EOF;
}

// Puts off Ctrl-C and its like, so that they come before all of the files or after all.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t held;
    sigemptyset(&held);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ}) sigaddset(&held, number);
    pthread_sigmask(SIG_BLOCK, &held, &before_);
  }
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

void note_input(const Path& path) {
  with_inputs([&](std::set<Path>& inputs) { return inputs.insert(resolved(path)).second; });
}

std::string read_input(const Path& path, size_t most_bytes) {
  note_input(path);
  return read_file(path, most_bytes);
}

void check_writable(const std::vector<OutputFile>& files, const Path& planned) {
  std::set<Path> destinations;
  for (const OutputFile& file : files) {
    const Path destination = destination_of(file), parent = destination.parent_path();
    if (!destinations.insert(destination).second)
      fail("two outputs would be written to {}", quote(file.path.string()));
    std::error_code ignored;
    const bool comes_later = !planned.empty() && !fs::exists(parent, ignored) &&
                             (resolved(planned) / "").string().starts_with((parent / "").string());
    if (!comes_later) const TemporaryDirectory trial(parent);
  }
}

bool replace_files(const std::vector<OutputFile>& files) {
  const HeldSignals held;
  check_writable(files);
  std::list<TemporaryDirectory> staging;
  std::vector<std::pair<Path, Path>> moves;
  for (const OutputFile& file : files) {
    if (is_up_to_date(file)) continue;
    const Path to = resolved(file.path),
               from = staging.emplace_back(to.parent_path()).path() / "new";
    if (const int error = write_to_disk(from, file.pieces)) cannot("write", file.path, error);
    // A private file stays private.
    std::error_code ignored;
    if (const fs::file_status old = fs::status(to, ignored); fs::exists(old))
      fs::permissions(from, old.permissions(), ignored);
    moves.emplace_back(from, to);
  }
  for (const auto& [from, to] : moves) {
    if (std::rename(from.c_str(), to.c_str()) != 0) cannot("write", to);
  }
  return !moves.empty();
}

}  // namespace halyard::internal
