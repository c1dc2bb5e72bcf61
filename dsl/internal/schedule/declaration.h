// The table of directives. Each is declared beside the function that carries it out, and the text
// format, its messages and the Python methods all follow from that declaration.
#pragma once

#include <functional>
#include <optional>
#include <tuple>

#include "dsl/internal/ir/nest.h"
#include "dsl/schedule.h"

namespace halyard::internal {

using Places = std::vector<Place>;

// One use of a directive.
struct Directive {
  std::string name;
  std::vector<std::string> names;  // of loops, stages, tensors or dimensions
  std::vector<Size> sizes;
};

enum class For : uint8_t { any, cpu, gpu };

struct Declaration {
  enum class Kind : uint8_t { name, loops, size, optional_size };
  enum class Result : uint8_t { nothing, loop, names, stage };
  struct Parameter {
    std::string name;
    Kind kind;
  };

  std::string name;
  std::vector<Parameter> parameters;
  Result result;
  For machine;
  // Returns the names of what it made.
  std::function<std::vector<std::string>(Nest&, const Directive&)> run;

  bool takes(const Directive& directive) const;
  // "split(loop, factor)"
  std::string usage() const;
};

// A name occurs more than once if the directive has several forms.
const std::vector<Declaration>& declarations();

// Adds a function to the table. Its parameters after the Nest are any of Place, Places and
// std::string, and then any of int and std::optional<int>. It returns nothing, a Place, Places or
// the names of one or several stages.
class Declare {
 public:
  template <class Result, class... Parameters>
  Declare(const char* name, const char* parameters, Result (*function)(Nest&, Parameters...),
          For machine = For::any) noexcept {
    const auto run = [function](Nest& nest, const Directive& directive) {
      [[maybe_unused]] Arguments next{nest, directive};
      // The braces have the arguments taken in order.
      const std::tuple<Nest&, std::decay_t<Parameters>...> arguments{nest,
                                                                     next(Tag<Parameters>{})...};
      if constexpr (std::is_void_v<Result>) {
        std::apply(function, arguments);
        return std::vector<std::string>{};
      } else {
        return texts(std::apply(function, arguments));
      }
    };
    add({name, {{"", kind_of<std::decay_t<Parameters>>()}...}, result_of<Result>(), machine, run},
        parameters);
  }

 private:
  template <class T>
  using Tag = std::type_identity<std::decay_t<T>>;

  struct Arguments {
    std::string operator()(Tag<std::string>) { return directive.names[names++]; }
    Place operator()(Tag<Place>) { return nest.parse_place(directive.names[names++]); }
    Places operator()(Tag<Places>);
    int operator()(Tag<int>) { return directive.sizes[sizes++].value(); }
    std::optional<int> operator()(Tag<std::optional<int>>);

    const Nest& nest;
    const Directive& directive;
    size_t names = 0, sizes = 0;
  };

  template <class T>
  static Declaration::Kind kind_of() {
    using enum Declaration::Kind;
    return std::is_same_v<T, Places>               ? loops
           : std::is_same_v<T, int>                ? size
           : std::is_same_v<T, std::optional<int>> ? optional_size
                                                   : name;
  }

  template <class T>
  static Declaration::Result result_of() {
    using enum Declaration::Result;
    return std::is_void_v<T>                ? nothing
           : std::is_same_v<T, Place>       ? loop
           : std::is_same_v<T, std::string> ? stage
                                            : names;
  }

  static std::vector<std::string> texts(const std::string& stage) { return {stage}; }
  static std::vector<std::string> texts(const Place& loop) { return {loop.text()}; }
  static std::vector<std::string> texts(const Places& loops);
  static std::vector<std::string> texts(const std::vector<std::string>& stages) { return stages; }
  static void add(Declaration declaration, std::string_view parameters);
};

}  // namespace halyard::internal
