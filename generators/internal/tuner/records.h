// Tuning records: JSON Lines that are only ever appended to. See docs/tuning.md.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>

#include "base/files.h"
#include "generators/internal/tuner/search.h"

namespace halyard::internal {

// What a record is about.
struct RecordKey {
  std::string op;
  std::string definition;  // the fingerprint of the algorithm and its default schedule
  std::string type;        // with the rest of the variant: "bf16, interleaved=true"
  std::map<std::string, int64_t> shape;  // the sizes, and the parameters that are whole numbers
  std::string target, device;

  auto operator<=>(const RecordKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

void to_json(nlohmann::ordered_json& json, const RecordKey& key);
void from_json(const nlohmann::ordered_json& json, RecordKey& key);

struct Record {
  enum class Status : uint8_t {
    // How a trial ended.
    ok,
    failed,
    crashed,
    timed_out,
    wrong,
    reorders,
    // The verdict on a search.
    winner,
    no_winner,
  };

  RecordKey key;
  std::string label;
  Status status = Status::ok;
  Knobs knobs = {};
  double seconds = 0, gain = 0;         // for a call; and the default's time over that
  std::string message = {};             // of a trial that is not ok
  std::string schedule = {};            // a winner's own fingerprint
  std::string part = {};                // of a verdict, unless it is on the whole space: "0/2"
  int64_t time = 0;                     // of a verdict, in milliseconds since 1970
  std::vector<int64_t> overrules = {};  // the times of the winners that a verdict replaces
  std::string place = {};               // FILE:LINE, if it was read

  bool is_verdict() const { return status >= Status::winner; }
};

const std::vector<std::string>& status_names();

// A line that was cut short is passed over, with a warning. Any other fault throws.
std::vector<Record> parse_records(std::string_view bytes, const std::string& source,
                                  std::vector<std::string>& warnings);
// The warnings are printed.
std::vector<Record> read_records(const Path& path);

// The winners that no verdict overrules, the greatest gain first, whatever the order of the
// records.
std::vector<Record> standing_winners(const std::vector<Record>& records);
// The first of those for each key.
std::vector<Record> winners_of(const std::vector<Record>& records);

// What an operator's parameters and optional inputs are when a call leaves them out, as a key has
// them.
struct KeyDefaults {
  std::string type;
  std::map<std::string, int64_t> shape;
  // The path that a call of this shape takes, or nothing if that is not known.
  std::function<std::string(const std::map<std::string, int64_t>&)> path;
};

// The winners that stand for one kernel, which the key's `op`, `definition`, `type` and `target`
// name. One from another definition of the operator is carried over, unless the workload has been
// tuned since: it gets the defaults of whatever has been added, the path that its shape takes now,
// and no `schedule`.
std::vector<Record> winners_for(const std::vector<Record>& records, const RecordKey& kernel,
                                const KeyDefaults& defaults);

class RecordFile {
 public:
  // Makes it if need be, and reads it.
  explicit RecordFile(Path path);

  const std::vector<Record>& records() const { return records_; }
  // One whole line, which is on the disk when this returns. Other processes may be appending too.
  void append(const Record& record);

 private:
  Path path_;
  std::vector<Record> records_;
};

}  // namespace halyard::internal
