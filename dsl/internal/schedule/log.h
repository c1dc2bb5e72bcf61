// The state behind a Schedule: the directives so far, and the nest that they have made.
#pragma once

#include "dsl/internal/ir/nest.h"
#include "dsl/internal/ir/target.h"
#include "dsl/internal/schedule/declaration.h"
#include "dsl/schedule.h"

namespace halyard::internal {

struct Knob {
  std::string name;
  std::vector<int> values;
  int chosen;
  bool is_from_text = false;  // so no C++ can branch on it
};

class Log {
 public:
  Log(Definition definition, const Target& target, std::map<std::string, int> knob_settings = {});
  // The same schedule, for a definition that differs only in being strided.
  Log(Log other, Definition definition) : Log(std::move(other)) {
    nest_.definition = std::make_shared<const Definition>(std::move(definition));
  }

  static Log& of(const Schedule& s) { return *s.log_; }

  // Returns the names of what it made. A name is looked for under `scope` first.
  std::vector<std::string> apply(Directive directive, const std::string& scope);
  std::string resolve(const std::string& name, const std::string& scope) const;
  Size lanes() const;
  Size knob(const std::string& name, const std::vector<int>& listed, const std::string& scope,
            bool is_from_text = false);

  // The text form (schedule_text.cpp). Loading is all or nothing, and `any_operator` lets a
  // callee's schedule through.
  std::string text() const;
  void load(const std::string& text, const std::string& source, const std::string& scope,
            bool any_operator);

  // A knob that was set may belong to another of the operator's variants.
  void drop_unused_knobs();

  // Throws if a knob was set to no effect.
  void check_knobs() const;

  const Definition& definition() const { return *nest_.definition; }
  const Nest& nest() const { return nest_; }
  // The nests that the choices give, best first. The last is nest().
  std::vector<Nest> alternatives() const;
  std::string loop_trees() const;
  const Target& target() const { return nest_.target; }
  // Whether setting it changes nothing. A text that was printed from C++ may have such a knob,
  // since it holds just the branch that was taken.
  bool is_idle(const Knob& knob) const;
  const std::vector<Knob>& knobs() const { return knobs_; }
  const std::vector<Directive>& directives() const { return directives_; }

 private:
  Nest nest_;

  std::map<std::string, int> knob_settings_;
  std::vector<Knob> knobs_;
  std::vector<Directive> directives_;
};

// split("rotate.head", 4)
std::string to_text(const Directive& directive);

// What a schedule's text says that it is for.
struct ScheduleHeader {
  std::string op;
  bool gpu = false;
  int version = 0;
};
ScheduleHeader read_header(const std::string& text, const std::string& source);

constexpr size_t kMaxScheduleBytes = size_t{1} << 20;

}  // namespace halyard::internal
