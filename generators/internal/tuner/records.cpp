#include "generators/internal/tuner/records.h"

#include <cmath>
#include <ranges>
#include <set>

#include "base/outputs.h"
#include "base/text.h"
#include "generators/internal/measure/child.h"

namespace halyard::internal {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxFileBytes = size_t{1} << 30, kMaxLineBytes = size_t{1} << 16;
constexpr int kMaxDepth = 8;
// Every line that we write starts so, and no string can hold it.
constexpr std::string_view kStart = R"({"version":)";

using Status = Record::Status;

const Json& member(const Json& json, const char* name, bool (Json::*is)() const noexcept,
                   const char* kind) {
  if (!json.contains(name) || !(json[name].*is)()) fail("\"{}\" must be {}", name, kind);
  return json[name];
}

std::string text_of(const Json& json, const char* name, bool required = true) {
  if (!required && !json.contains(name)) return "";
  return member(json, name, &Json::is_string, "a string");
}

double positive(const Json& json, const char* name) {
  const double value = member(json, name, &Json::is_number, "a number");
  if (!(value > 0 && value < 1e15)) fail("\"{}\" must be between 0 and 1e15", name);
  return value;
}

template <class T>
std::map<std::string, T> integers(const Json& json, const char* name) {
  constexpr int kBits = std::min(std::numeric_limits<T>::digits, 53);
  std::map<std::string, T> all;
  for (const auto& item : member(json, name, &Json::is_object, "an object").items()) {
    const double value = item.value().is_number() ? item.value().get<double>() : 0.5;
    if (value != std::trunc(value) || std::abs(value) >= std::ldexp(1, kBits))
      fail("in \"{}\", {} must be a whole number below 2^{}", name, quote(item.key()), kBits);
    all[item.key()] = static_cast<T>(value);
  }
  return all;
}

Record record_of(const Json& json) {
  if (!json.is_object() || !json.contains("version")) fail("this is not a tuning record");
  if (json["version"] != kVersion) {
    fail("the record has version {}, and this release reads version {}",
         quote(to_text(json["version"])), kVersion);
  }
  Record r{json.get<RecordKey>(), text_of(json, "label", false)};
  r.status = static_cast<Status>(parse_choice("status", text_of(json, "status"), status_names()));
  r.message = text_of(json, "message", false);
  r.part = text_of(json, "part", false);
  if (r.status != Status::no_winner) r.knobs = integers<int>(json, "knobs");
  if (r.status == Status::winner) r.schedule = text_of(json, "schedule");
  if (r.status == Status::winner || r.status == Status::ok) {
    r.seconds = positive(json, "seconds");
    r.gain = positive(json, "gain");
  }
  if (r.is_verdict()) r.time = static_cast<int64_t>(positive(json, "time"));
  if (!json.contains("overrules")) return r;
  for (const Json& time : member(json, "overrules", &Json::is_array, "a list"))
    r.overrules.push_back(static_cast<int64_t>(positive({{"overrules", time}}, "overrules")));
  return r;
}

std::string line_of(const Record& r) {
  const auto rounded = [](double value) { return std::stod(fmt::format("{:.4g}", value)); };
  Json json = {{"version", kVersion},
               {"status", status_names()[static_cast<int>(r.status)]},
               {"label", r.label}};
  if (r.status != Status::no_winner) json["knobs"] = r.knobs;
  if (r.gain > 0) json.update({{"gain", rounded(r.gain)}, {"seconds", rounded(r.seconds)}});
  json.update(Json(r.key));
  if (!r.message.empty()) json["message"] = r.message.substr(0, 1000);
  if (!r.schedule.empty()) json["schedule"] = r.schedule;
  if (!r.part.empty()) json["part"] = r.part;
  if (r.is_verdict()) json["time"] = r.time;
  if (!r.overrules.empty()) json["overrules"] = r.overrules;
  return to_text(json) + "\n";
}

// None if it was cut short.
std::optional<Record> parse_piece(std::string_view piece) {
  if (piece.size() > kMaxLineBytes) fail("the line is longer than {} bytes", kMaxLineBytes);
  const auto guard = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > kMaxDepth) fail("the line is nested more than {} deep", kMaxDepth);
    return true;
  };
  try {
    return record_of(Json::parse(piece, guard));
  } catch (const Json::parse_error& e) {
    if (e.byte > piece.size() && (piece.starts_with(kStart) || kStart.starts_with(piece)))
      return {};
    fail("this is not a tuning record: it is not valid JSON, at its byte {}", e.byte);
  } catch (const Json::exception&) {
    fail("the line has a number that is out of range");
  }
}

// "bf16, Table=f32" as T and then each setting.
std::map<std::string, std::string> settings_in(const std::string& type) {
  std::map<std::string, std::string> settings;
  for (const auto piece : std::views::split(type, ',')) {
    const std::string_view setting = trimmed({piece.begin(), piece.end()});
    const size_t equals = setting.find('=');
    settings.emplace(equals != setting.npos ? setting.substr(0, equals) : "", setting);
  }
  return settings;
}

}  // namespace

void to_json(Json& json, const RecordKey& key) {
  json = {{"op", key.op},       {"definition", key.definition}, {"type", key.type},
          {"shape", key.shape}, {"target", key.target},         {"device", key.device}};
}

void from_json(const Json& json, RecordKey& key) {
  key.op = text_of(json, "op");
  key.definition = text_of(json, "definition");
  key.type = text_of(json, "type");
  key.shape = integers<int64_t>(json, "shape");
  key.target = text_of(json, "target");
  key.device = text_of(json, "device");
}

const std::vector<std::string>& status_names() {
  static const std::vector<std::string> kNames = {"ok",    "failed",   "crashed", "timed_out",
                                                  "wrong", "reorders", "winner",  "no_winner"};
  return kNames;
}

std::vector<Record> parse_records(std::string_view bytes, const std::string& source,
                                  std::vector<std::string>& warnings) {
  std::string text = within(source, [&] { return decode_text(bytes); });
  // Files are joined as they are: with a byte-order mark, or with no end to their last line.
  replace_all(text, "\xef\xbb\xbf{", "{");
  // After a loss of power, zeros may stand where the end of a line was to go.
  std::erase(text, '\0');
  std::vector<Record> records;
  for (int number = 0; const auto line : std::views::split(text, '\n')) {
    const std::string place = fmt::format("{}:{}", source, ++number);
    for (std::string_view rest = trimmed({line.begin(), line.end()}); !rest.empty();) {
      const std::string_view piece = rest.substr(0, rest.find(kStart, 1));
      rest.remove_prefix(piece.size());
      if (auto record = within(place, [&] { return parse_piece(piece); })) {
        records.emplace_back(*std::move(record)).place = place;
      } else {
        warnings.push_back(place + ": warning: a record was cut short, and is passed over");
      }
    }
  }
  return records;
}

std::vector<Record> read_records(const Path& path) {
  std::vector<std::string> warnings;
  std::vector<Record> records = parse_records(read_input(path, kMaxFileBytes), path, warnings);
  for (const std::string& warning : warnings) fmt::print(stderr, "{}\n", warning);
  return records;
}

std::vector<Record> standing_winners(const std::vector<Record>& records) {
  std::set<std::pair<RecordKey, int64_t>> overruled;
  for (const Record& r : records) {
    for (const int64_t time : r.overrules) overruled.emplace(r.key, time);
  }
  std::vector<Record> winners;
  std::ranges::copy_if(records, std::back_inserter(winners), [&](const Record& r) {
    return r.status == Status::winner && !overruled.contains({r.key, r.time});
  });
  std::ranges::sort(winners, {},
                    [](const Record& r) { return std::tuple(-r.gain, r.time, r.knobs); });
  return winners;
}

std::vector<Record> winners_of(const std::vector<Record>& records) {
  std::map<RecordKey, Record> best;
  for (const Record& r : standing_winners(records)) best.emplace(r.key, r);
  std::vector<Record> winners;
  for (const auto& entry : best) winners.push_back(entry.second);
  return winners;
}

std::vector<Record> winners_for(const std::vector<Record>& records, const RecordKey& kernel,
                                const KeyDefaults& defaults) {
  std::vector<Record> own;
  std::set<RecordKey> tuned_since;
  for (const Record& r : records) {
    if (!r.is_verdict() || r.key.op != kernel.op || r.key.target != kernel.target) continue;
    own.push_back(r);
    if (r.key.definition == kernel.definition) tuned_since.insert(r.key);
  }
  // Of several definitions, the one that was measured last.
  std::vector<Record> standing = winners_of(own);
  std::ranges::stable_sort(standing, std::greater(), &Record::time);
  std::map<RecordKey, Record> winners;
  for (Record& r : standing) {
    const RecordKey before = r.key;
    r.key.shape.insert(defaults.shape.begin(), defaults.shape.end());
    auto settings = settings_in(r.key.type);
    settings.merge(settings_in(defaults.type));
    if (const std::string path = defaults.path(r.key.shape); !path.empty())
      settings["path"] = "path=" + path;
    if (settings != settings_in(kernel.type)) continue;
    r.key.definition = kernel.definition, r.key.type = kernel.type;
    if (r.key != before) r.schedule.clear();
    if (r.key == before) winners[r.key] = r;
    if (!tuned_since.contains(r.key)) winners.emplace(r.key, r);
  }
  std::vector<Record> all;
  for (const auto& entry : winners) all.push_back(entry.second);
  return all;
}

RecordFile::RecordFile(Path path) : path_(std::move(path)) {
  append_line(path_, "");
  const std::string bytes = read_file(path_, kMaxFileBytes);
  if (is_utf16(bytes))
    fail("{} is in UTF-16: save it as UTF-8, to add to it", quote(path_.string()));
  records_ = read_records(path_);
}

void RecordFile::append(const Record& record) {
  append_line(path_, line_of(record));
  records_.push_back(record);
}

}  // namespace halyard::internal
