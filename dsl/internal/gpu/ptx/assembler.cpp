#include "dsl/internal/gpu/ptx/assembler.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "base/text.h"

namespace halyard::internal::gpu::ptx {
namespace {

// By Assembler::Width.
constexpr std::string_view kPrefixes = "prd";
constexpr std::array kDeclaredAs = {"pred", "b32", "b64"};

// Calls f with each register that the text names, and with where that name begins and ends.
template <class F>
void for_each_register(const std::string& text, const F& f) {
  for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', at + 1)) {
    if (kPrefixes.find(text[at + 1]) == std::string_view::npos) continue;
    Register r = 0;
    const char* end = std::from_chars(&text[at + 2], text.data() + text.size(), r).ptr;
    f(r, at, static_cast<size_t>(end - text.data()));
  }
}

template <class F>
std::string with_names(const std::string& text, const F& name_of) {
  std::string changed;
  size_t copied = 0;
  for_each_register(text, [&](Register r, size_t begin, size_t end) {
    changed.append(text, copied, begin - copied).append(name_of(r));
    copied = end;
  });
  return changed.append(text, copied);
}

// The register that a value is, or -1 for a constant.
Register register_of(const std::string& value) {
  Register found = -1;
  for_each_register(value, [&](Register r, size_t, size_t) { found = r; });
  return found;
}

}  // namespace

std::string Assembler::name(Register r) const {
  return fmt::format("%{}{}", kPrefixes[static_cast<int>(registers_[r].width)], r);
}

Register Assembler::variable(Width width) {
  registers_.push_back({width, static_cast<int>(scopes_.size()) - 1, clock_});
  return static_cast<Register>(registers_.size()) - 1;
}

void Assembler::add(size_t scope, Instruction instruction) {
  ++clock_;
  for_each_register(instruction.text,
                    [&](Register r, size_t, size_t) { registers_[r].last_read = clock_; });
  scopes_[scope].code.push_back(std::move(instruction));
}

std::vector<Register> Assembler::compute(const std::string& text, Width width, int results,
                                         Moves moves) {
  const std::string key =
      moves == Moves::with_memory ? text + std::to_string(memory_version_) : text;
  for (const Scope& scope : scopes_) {
    if (const auto known = scope.known.find(key); known != scope.known.end()) return known->second;
  }
  int needed = 0, home = static_cast<int>(scopes_.size()) - 1;
  for_each_register(text, [&](Register r, size_t, size_t) { needed = std::max(needed, depth(r)); });
  // Of several instructions, the first may write a result before the last has read its operands.
  int64_t written = std::ranges::count(text, ';') > 1 ? clock_ : clock_ + 1;
  const auto can_leave = [&](Scope::Kind kind) {
    return kind == Scope::Kind::loop ? moves <= Moves::if_run
                                     : kind == Scope::Kind::preheader && moves == Moves::freely;
  };
  while (home > needed && can_leave(scopes_[home].kind)) written = scopes_[home--].opened;

  Instruction instruction{text, {}};
  for (int i = 0; i < results; ++i) {
    instruction.results.push_back(static_cast<Register>(registers_.size()));
    registers_.push_back({width, home, written});
    replace_all(instruction.text, fmt::format("${}", i), name(instruction.results.back()));
  }
  add(home, instruction);
  return scopes_[home].known[key] = instruction.results;
}

void Assembler::perform(const std::string& text) {
  ++memory_version_;
  add(scopes_.size() - 1, {text, {}});
}

void Assembler::move(Register to, const std::string& value) {
  const char* type = kDeclaredAs[static_cast<int>(registers_[to].width)];
  add(scopes_.size() - 1, {fmt::format("mov.{} {}, {};", type, name(to), value), {to}});
}

// All at once. A value that is made after the variable's last use is made in the variable itself.
void Assembler::assign(const std::vector<Register>& variables, std::vector<std::string> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Register source = register_of(values[i]);
    if (source == variables[i] || std::ranges::count(variables, source) == 0) continue;
    const Register copy = variable(registers_[source].width);
    move(copy, values[i]);
    values[i] = name(copy);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Register source = register_of(values[i]);
    if (source == variables[i]) continue;
    if (source >= 0 && depth(source) + 1 == std::ssize(scopes_) && registers_[source].renamed < 0 &&
        registers_[variables[i]].last_read <= registers_[source].written)
      registers_[source].renamed = variables[i];
    move(variables[i], values[i]);
  }
}

void Assembler::open_scope(Scope::Kind kind) { scopes_.push_back({kind, clock_, {}, {}}); }

void Assembler::append(std::vector<Instruction> code) {
  std::ranges::move(code, std::back_inserter(scopes_.back().code));
}

std::vector<Assembler::Instruction> Assembler::close_scope() {
  std::vector<Instruction> code = std::move(scopes_.back().code);
  scopes_.pop_back();
  ++memory_version_;
  return code;
}

std::string Assembler::new_label() { return fmt::format("L{}", labels_++); }

void Assembler::loop(const std::vector<Assignment>& variables, const std::string& enter,
                     const std::function<Turn()>& body) {
  std::vector<Register> carried;
  for (const auto& [variable, value] : variables) {
    registers_[variable].written = clock_ + 1;
    move(variable, value);
    carried.push_back(variable);
    registers_[variable].depth += 2;
  }
  const std::string top = new_label(), end = new_label();
  ++memory_version_;
  open_scope(enter.empty() ? Scope::Kind::loop : Scope::Kind::preheader);
  open_scope(Scope::Kind::loop);
  perform(top + ":");
  const Turn turn = body();
  assign(carried, turn.next);
  perform(fmt::format("@{} bra {};", turn.again, top));
  std::vector<Instruction> code = close_scope(), preheader = close_scope();

  if (!enter.empty()) perform(fmt::format("@!{} bra {};", enter, end));
  append(std::move(preheader));
  append(std::move(code));
  if (!enter.empty()) perform(end + ":");
  for (const Register variable : carried) registers_[variable].depth -= 2;
}

// Up to where the code assigns a copy, it reads that in place of the original, which is then dead.
void Assembler::read_copies(const std::vector<Instruction>& moves,
                            std::vector<Instruction>& code) const {
  std::map<Register, Register> copies;  // by original
  for (const Instruction& move : moves) copies[register_of(move.text)] = move.results[0];
  for (Instruction& instruction : code) {
    // A label may be a loop's, and of several instructions the first may assign.
    if (instruction.text.ends_with(':') || std::ranges::count(instruction.text, ';') > 1) return;
    instruction.text = with_names(
        instruction.text, [&](Register r) { return name(copies.contains(r) ? copies.at(r) : r); });
    for (const Register r : instruction.results) {
      std::erase_if(copies, [&](const auto& copy) {
        return copy.second == r || copy.second == registers_[r].renamed;
      });
    }
  }
}

void Assembler::branch(Register predicate, const std::vector<Register>& variables, const Side& then,
                       const Side& otherwise) {
  const auto collect = [&](const Side& side) {
    open_scope(Scope::Kind::branch);
    assign(variables, side());
    return close_scope();
  };
  std::vector<Instruction> first = collect(then), second = collect(otherwise);
  // A side that only moves values needs no jump of its own.
  const auto has_only_moves = [](const std::vector<Instruction>& code) {
    return std::ranges::all_of(code, [](const Instruction& i) {
      return i.text.starts_with("mov.") && std::ranges::count(i.text, ';') == 1;
    });
  };
  const bool swapped = has_only_moves(first);
  if (swapped) first.swap(second);
  const bool only_moves = has_only_moves(second);
  const std::string middle = new_label(), end = new_label();
  if (only_moves) read_copies(second, first), append(second);
  perform(
      fmt::format("@{}{} bra {};", swapped ? "" : "!", name(predicate), only_moves ? end : middle));
  append(std::move(first));
  if (!only_moves) {
    perform(fmt::format("bra {};", end));
    perform(middle + ":");
    append(std::move(second));
  }
  perform(end + ":");
}

std::string Assembler::finish() const {
  const std::vector<Instruction>& code = scopes_[0].code;
  std::vector<std::vector<size_t>> writers(registers_.size());
  std::vector<size_t> waiting;
  for (size_t i = 0; i < code.size(); ++i) {
    for (const Register r : code[i].results) writers[r].push_back(i);
    if (code[i].results.empty()) waiting.push_back(i);
  }
  std::vector<bool> live(code.size());
  while (!waiting.empty()) {
    const size_t i = waiting.back();
    waiting.pop_back();
    live[i] = true;
    for_each_register(code[i].text, [&](Register r, size_t, size_t) {
      std::ranges::copy(std::exchange(writers[r], {}), std::back_inserter(waiting));
    });
  }

  std::array<int, kPrefixes.size()> counts{};
  std::vector<std::string> names(registers_.size());
  const auto final_name = [&](Register r) -> const std::string& {
    while (registers_[r].renamed >= 0) r = registers_[r].renamed;
    const int width = static_cast<int>(registers_[r].width);
    if (names[r].empty()) names[r] = fmt::format("%{}{}", kPrefixes[width], counts[width]++);
    return names[r];
  };
  std::string body;
  for (size_t i = 0; i < code.size(); ++i) {
    if (!live[i]) continue;
    const std::string& text = code[i].text;
    const std::string line = (text.ends_with(':') ? "" : "\t") + with_names(text, final_name);
    const std::string& own = code[i].results.empty() ? text : final_name(code[i].results[0]);
    if (!line.ends_with(fmt::format(" {0}, {0};", own)) || !text.starts_with("mov."))
      body += line + '\n';
  }
  std::string declarations;
  for (size_t width = 0; width < counts.size(); ++width) {
    declarations += fmt::format("\t.reg .{} %{}<{}>;\n", kDeclaredAs[width], kPrefixes[width],
                                counts[width] + 1);
  }
  return declarations + body;
}

}  // namespace halyard::internal::gpu::ptx
