// Schedules as Python-like text. Nothing in it is executed:
//
//   schedule("rope", version=2)
//   heads = knob("heads", [4, 1, 2])
//   split("rotate.head", heads)
//   vectorize("rotate.pair", 2 * lanes)
#include "base/scanner.h"
#include "dsl/internal/schedule/log.h"
#include "dsl/internal/schedule/migration.h"

namespace halyard::internal {
namespace {

constexpr int kVersion = 2;
constexpr size_t kMaxItems = 64;

std::string decoded(const std::string& text) {
  if (text.size() > kMaxScheduleBytes)
    fail("the schedule is larger than {} bytes", kMaxScheduleBytes);
  return decode_text(text);
}

template <class T>
T needed(std::optional<T> token, Scanner& scanner, std::string_view what) {
  if (!token) scanner.expected(what);
  return *std::move(token);
}

// Calls `item` for each of a list, which may end in a comma, and takes its closing bracket.
template <class F>
void read_list(Scanner& scanner, std::string_view close, const F& item) {
  for (size_t count = 0; !scanner.accept(close); ++count) {
    if (count == kMaxItems) fail("a list may have at most {} items", kMaxItems);
    item();
    if (!scanner.accept(",") && !scanner.peek(close)) scanner.expected("',' or " + quote(close));
  }
}

ScheduleHeader read_header(Scanner& scanner) {
  if (lower_case(scanner.name().value_or("")) != "schedule") {
    fail("a schedule starts with schedule(\"OPERATOR\", version={})", kVersion);
  }
  scanner.expect("(");
  ScheduleHeader header{needed(scanner.string(), scanner, "the operator's name in quotes")};
  scanner.expect(",");
  std::set<std::string> given;
  read_list(scanner, ")", [&] {
    const std::string key = lower_case(needed(scanner.name(), scanner, "version or target"));
    if (!given.insert(key).second) fail("{} is given twice", key);
    const bool is_target = parse_choice("keyword", key, {"version", "target"}) == 1;
    scanner.expect("=");
    if (is_target) {
      const std::string target = needed(scanner.string(), scanner, "\"cpu\" or \"gpu\"");
      header.gpu = parse_choice("schedule target", target, {"cpu", "gpu"}) == 1;
    } else {
      header.version = needed(scanner.number(), scanner, "a version");
      if (header.version < 1 || header.version > kVersion)
        fail("the schedule has version {}, and this release reads versions 1 to {}", header.version,
             kVersion);
    }
  });
  if (!given.contains("version")) fail("the schedule needs version={}", kVersion);
  return header;
}

class Reader {
 public:
  Reader(Log& log, Scanner& scanner, const std::string& scope, const Migration* migration)
      : log_(log), scanner_(scanner), scope_(scope), migration_(migration) {
    sizes_.emplace("lanes", log.lanes());
  }

  void statement(const std::string& place) {
    scanner_.accept("s.");  // as in C++
    const std::string word = needed(scanner_.name(), scanner_, "a directive");
    if (scanner_.accept("=")) return knob(word);
    Directive directive{lower_case(word), {}, {}};
    scanner_.expect("(");
    read_list(scanner_, ")", [&] {
      if (auto name = directive.sizes.empty() ? scanner_.string() : std::nullopt) {
        directive.names.push_back(*std::move(name));
      } else {
        directive.sizes.push_back(
            scanner_.arithmetic<Size>([&](const std::string& n) { return size(n); }));
      }
    });
    if (migration_ != nullptr && directive.name == "resize" && directive.names.size() == 1 &&
        directive.sizes.size() == 1)
      return hold_size(directive, place);
    directive.name == "fall_back" ? old_sizes_.clear() : migrate();
    if (log_.target().backend != Backend::opencl || suits_opencl(directive))
      log_.apply(std::move(directive), scope_);
  }

  // Once the directives that define the stages have been read.
  void migrate() {
    if (migration_ == nullptr) return;
    // This Schedule does not own the log.
    Schedule s(std::shared_ptr<Log>(std::shared_ptr<Log>(), &log_), scope_);
    std::exchange(migration_, nullptr)->function(s, old_sizes_);
    for (const auto& [name, size] : old_sizes_)
      fmt::print(stderr, "{}: warning: resize(\"{}\", {}) has nothing left to act on\n",
                 places_[name], name, size.text());
  }

 private:
  // So that one file serves both kinds of GPU, an alternative that uses tensor cores is taken back,
  // and the next takes its place.
  bool suits_opencl(Directive& directive) {
    if (directive.name == "begin_choice" || directive.name == "otherwise") {
      if (std::exchange(skipping_, false)) directive.name = opener_;
      opener_ = directive.name;
      before_alternative_ = log_;
    } else if (directive.name == "end_choice") {
      if (skipping_) fail("the last alternative uses tensor cores, which OpenCL has not");
      before_alternative_.reset();
    } else if (before_alternative_ &&
               (directive.name == "gpu_fragments" || directive.name == "tensorize")) {
      log_ = *before_alternative_;
      skipping_ = true;
    }
    return !skipping_;
  }

  void hold_size(const Directive& resize, const std::string& place) {
    const std::string& name = resize.names[0];
    if (std::ranges::count(migration_->old_sizes, name) == 0)
      fail("resize: {}", unknown("size", name, migration_->old_sizes));
    old_sizes_.insert_or_assign(name, resize.sizes[0]);
    places_[name] = place;
  }

  void knob(const std::string& variable) {
    if (lower_case(scanner_.name().value_or("")) != "knob")
      fail("only a knob can be assigned to {}", variable);
    scanner_.expect("(");
    const std::string name = needed(scanner_.string(), scanner_, "the knob's name in quotes");
    for (const char* token : {",", "["}) scanner_.expect(token);
    std::vector<int> values;
    read_list(scanner_, "]",
              [&] { values.push_back(needed(scanner_.number(), scanner_, "a number")); });
    scanner_.expect(")");
    if (!sizes_.emplace(variable, log_.knob(name, values, scope_, true)).second)
      fail("{} is assigned twice", variable);
  }

  Size size(const std::string& name) const {
    if (const auto it = sizes_.find(name); it != sizes_.end()) return it->second;
    std::vector<std::string> known;
    for (const auto& entry : sizes_) known.push_back(entry.first);
    fail("{} (loops and stages go in quotes, and arguments take no keywords)",
         unknown("knob", name, known));
  }

  Log& log_;
  Scanner& scanner_;
  const std::string& scope_;
  const Migration* migration_;
  std::optional<Log> before_alternative_;
  std::string opener_;  // the directive that began it
  bool skipping_ = false;
  std::map<std::string, Size> sizes_, old_sizes_;
  std::map<std::string, std::string> places_;  // of the lines that set old_sizes_
};

template <class F>
decltype(auto) at_line(Scanner& scanner, const std::string& source, F&& f) {
  return within(fmt::format("{}:{}", source, scanner.line()), std::forward<F>(f));
}

}  // namespace

std::string to_text(const Directive& directive) {
  std::vector<std::string> arguments;
  for (const std::string& name : directive.names) arguments.push_back('"' + name + '"');
  for (const Size& size : directive.sizes) arguments.push_back(size.text());
  return fmt::format("{}({})", directive.name, fmt::join(arguments, ", "));
}

std::string Log::text() const {
  std::string text = fmt::format("schedule(\"{}\", version={}{})\n", definition().interface.name,
                                 kVersion, target().is_gpu() ? ", target=\"gpu\"" : "");
  for (const Knob& knob : knobs_) {
    // The chosen value goes first, so that the text loads as the same schedule.
    std::vector<int> values = knob.values;
    const auto chosen = std::ranges::find(values, knob.chosen);
    std::rotate(values.begin(), chosen, chosen + 1);
    text += fmt::format("{0} = knob(\"{0}\", [{1}])\n", knob.name, fmt::join(values, ", "));
  }
  for (const Directive& directive : directives_) text += to_text(directive) + "\n";
  return text;
}

void Log::load(const std::string& text, const std::string& source, const std::string& scope,
               bool any_operator) {
  const std::string clean = within(source, [&] { return decoded(text); });
  Scanner scanner(clean);
  const Migration* migration = nullptr;
  at_line(scanner, source, [&] {
    const auto [op, gpu, version] = read_header(scanner);
    if (version == 1 && op == definition().interface.name) migration = definition().migration;
    if (gpu != target().is_gpu()) {
      fail("the schedule is for {}, not {}{}", gpu ? "GPUs" : "the CPU",
           info(target().backend).title,
           gpu ? "" : ": a GPU's has target=\"gpu\" in its first line");
    }
    if (!any_operator && op != definition().interface.name) {
      fail("the schedule is for {}, not {}", quote(op), definition().interface.name);
    }
  });
  Log changed = *this;
  Reader reader(changed, scanner, scope, migration);
  for (scanner.accept(";"); !scanner.at_end(); scanner.accept(";")) {
    at_line(scanner, source,
            [&] { reader.statement(fmt::format("{}:{}", source, scanner.line())); });
  }
  within(source, [&] { reader.migrate(); });
  *this = std::move(changed);
}

ScheduleHeader read_header(const std::string& text, const std::string& source) {
  const std::string clean = within(source, [&] { return decoded(text); });
  Scanner scanner(clean);
  return at_line(scanner, source, [&] { return read_header(scanner); });
}

}  // namespace halyard::internal
