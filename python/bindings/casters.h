// Python's strings and integers as a schedule's names and sizes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <optional>

#include "dsl/schedule.h"

namespace halyard::python {

namespace nb = nanobind;

// Python's Size, apart from C++'s so that an int can stand for that too.
struct BoxedSize {
  Size size;
};

// For a type that has no default value.
template <class T>
struct Caster {
  using Value = T;
  template <class>
  using Cast = const T&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator const T&() { return *value; }

  // Makes the value from a Python object, if that is a From.
  template <class From, class Make = std::identity>
  bool take(nb::handle object, Make make = {}) {
    nb::detail::make_caster<From> caster;
    if (object.is_none() || !caster.from_python(object, 0, nullptr)) return false;
    value.emplace(make(static_cast<From&>(caster)));
    return true;
  }

  std::optional<T> value;
};

}  // namespace halyard::python

// NOLINTBEGIN(readability-identifier-naming)
namespace nanobind::detail {

template <>
struct type_caster<halyard::Name> : halyard::python::Caster<halyard::Name> {
  static constexpr auto Name = io_name("str | StageLoops", "str");
  bool from_python(handle object, uint32_t, cleanup_list*) noexcept {
    return take<std::string>(object) || take<halyard::StageLoops>(object);
  }
  static handle from_cpp(const Value& name, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_FromString(name.text().c_str());
  }
};

template <>
struct type_caster<halyard::Size> : halyard::python::Caster<halyard::Size> {
  using Boxed = halyard::python::BoxedSize;
  static constexpr auto Name = io_name("int | Size", "Size");
  bool from_python(handle object, uint32_t, cleanup_list*) noexcept {
    return take<Boxed>(object, std::mem_fn(&Boxed::size)) || take<int>(object);
  }
  static handle from_cpp(const Value& size, rv_policy, cleanup_list* cleanup) noexcept {
    return make_caster<Boxed>::from_cpp(Boxed{size}, rv_policy::move, cleanup);
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
