// Collects the instructions of one PTX function. It emits each value once, moves it out of the
// loops that it does not depend on, and drops what is never used. The rest is left to ptxas.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

namespace halyard::internal::gpu::ptx {

using Register = int;

class Assembler {
 public:
  enum class Width : uint8_t { predicate, word, double_word };
  enum class Moves : uint8_t {
    freely,
    if_run,      // a load: only to where it would certainly have run
    never,       // all the lanes of a warp take part in it
    with_memory  // it reads what the kernel may write
  };

  // Adds an instruction without effects, unless its results are known already. In its text, which
  // names its operands, $0 to $3 stand for those results.
  std::vector<Register> compute(const std::string& text, Width width, int results,
                                Moves moves = Moves::freely);
  Register compute(const std::string& text, Width width) { return compute(text, width, 1)[0]; }
  // Adds a store, a barrier or the like.
  void perform(const std::string& text);

  // A register that is assigned in several places, and the text of its next value.
  struct Assignment {
    Register variable;
    std::string value;
  };
  Register variable(Width width);

  // The variables start with these values. `body` returns their next ones, and the loop goes on
  // while `again` is then true. It is skipped unless `enter` is true, or empty.
  struct Turn {
    std::vector<std::string> next;
    std::string again;
  };
  void loop(const std::vector<Assignment>& variables, const std::string& enter,
            const std::function<Turn()>& body);

  // Each side returns the values that the variables have after it.
  using Side = std::function<std::vector<std::string>()>;
  void branch(Register predicate, const std::vector<Register>& variables, const Side& then,
              const Side& otherwise);

  std::string name(Register r) const;
  // How many loops and branches are around its definition.
  int depth(Register r) const { return registers_[r].depth; }

  // The declarations and the instructions.
  std::string finish() const;

 private:
  struct Instruction {
    std::string text;
    std::vector<Register> results;  // none if it has an effect
  };
  struct Definition {
    Width width;
    int depth;
    // In the order in which instructions are added.
    int64_t written, last_read = 0;
    Register renamed = -1;
  };
  struct Scope {
    enum class Kind : uint8_t { branch, preheader, loop };
    Kind kind = Kind::branch;
    int64_t opened = 0;
    std::vector<Instruction> code;
    std::unordered_map<std::string, std::vector<Register>> known;
  };

  void add(size_t scope, Instruction instruction);
  void move(Register to, const std::string& value);
  void assign(const std::vector<Register>& variables, std::vector<std::string> values);
  void read_copies(const std::vector<Instruction>& moves, std::vector<Instruction>& code) const;
  void open_scope(Scope::Kind kind);
  std::vector<Instruction> close_scope();
  void append(std::vector<Instruction> code);
  std::string new_label();

  std::vector<Definition> registers_;
  std::vector<Scope> scopes_{1};
  int64_t clock_ = 0;
  int memory_version_ = 0, labels_ = 0;
};

}  // namespace halyard::internal::gpu::ptx
