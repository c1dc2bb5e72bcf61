#include "python/bindings/function.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <span>

#include "base/text.h"
#include "python/bindings/cuda.h"

namespace halyard::python {
namespace {

constexpr size_t kMaxArguments = runtime::kMaxTensors + runtime::kMaxParams;

template <class... Args>
[[noreturn]] void throw_python(PyObject* type, fmt::format_string<Args...> format, Args&&... args) {
  const std::string text = fmt::format(format, std::forward<Args>(args)...);
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  PyErr_SetObject(type, message.ptr());
  throw nb::python_error();
}

std::string text_of(nb::handle value) { return nb::str(value).c_str(); }

[[noreturn]] void wrong_type(nb::handle title, nb::handle value, std::string_view expected) {
  throw_python(PyExc_TypeError, "{} is of type {}, expected {}", text_of(title),
               nb::inst_name(value).c_str(), expected);
}

int64_t to_integer(nb::handle title, nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0) wrong_type(title, value, "an int");
  int overflow = 0;
  const int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (overflow != 0 || integer == HALYARD_UNSET_INT)
    throw_python(PyExc_ValueError, "{} is too large", text_of(title));
  return integer;
}

bool is_sequence(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
}

}  // namespace

// The arguments of one call, laid out as the C function takes them.
class Function::Call {
 public:
  Call(const Function& function, const nb::tuple& args, const nb::dict& kwargs) : f_(function) {
    match(args, kwargs);
    std::ranges::copy(f_.defaults_, words_.begin());
    for (size_t i = 0; i < f_.arguments_.size(); ++i) {
      const Argument& argument = f_.arguments_[i];
      if (values_[i].is_valid() && !values_[i].is_none()) {
        argument.role <= Role::output ? set_tensor(i) : set_param(argument, values_[i]);
      } else if (argument.position >= 0 && argument.role != Role::output) {
        throw_python(PyExc_TypeError, "{} is missing", text_of(argument.title));
      }
    }
    if (packed_ != nullptr) use_packed();
  }

  nb::list pack() {
    if (packed_ != nullptr)
      throw_python(PyExc_TypeError, "{}: the weights are packed already", f_.name_);
    Kind::of(first_).fill(context_, first_, is_cuda());
    size_t bytes = 0;
    check(without_gil([&] { return f_.engine_->packed_size(request(), bytes); }));
    nb::object memory;
    void* address = nullptr;
    if (is_cuda()) {
      address = allocate(bytes, memory);
    } else {
      address = std::malloc(bytes);
      if (address == nullptr) throw std::bad_alloc();
      memory = nb::capsule(address, [](void* own) noexcept { std::free(own); });
    }
    check(without_gil([&] {
      const PrimaryContext current(context_, device_);
      return f_.engine_->pack(request(), address, bytes);
    }));
    nb::list all;
    for (const Argument& argument : f_.arguments_) {
      if (!argument.constant) continue;
      const DLTensor& tensor = *tensors_.at(argument.position);
      all.append(Packed{{{tensor.shape, tensor.shape + tensor.ndim}, tensor.dtype, device_},
                        memory,
                        address,
                        bytes});
    }
    return all;
  }

  std::span<const halyard_shape> query_shapes() {
    std::array<halyard_shape*, runtime::kMaxTensors> pointers;
    for (size_t i = 0; i < pointers.size(); ++i) pointers[i] = &shapes_[i];
    check(f_.engine_->shapes(request(), pointers.data()));
    return {shapes_.data(), f_.arguments_.size() - f_.first_output_};
  }

  void allocate_outputs() {
    std::span<const halyard_shape> shapes;
    for (size_t i = f_.first_output_; i < f_.arguments_.size(); ++i) {
      if (tensors_[f_.arguments_[i].position] != nullptr) continue;
      if (shapes.empty()) shapes = query_shapes();
      values_[i] = Kind::of(first_).empty(first_, shapes[i - f_.first_output_]);
      set_tensor(i);
    }
  }

  void run() {
    Kind::of(first_).fill(context_, first_, is_cuda());
    // The framework's allocator keeps this from other work until the stream has got past ours.
    nb::object memory;
    if (size_t& bytes = context_.workspace_size; is_cuda()) {
      check(without_gil([&] { return f_.engine_->workspace(request(), bytes); }));
      if (bytes > 0) context_.workspace = allocate(bytes, memory);
    }
    bool finished = true;
    check(without_gil([&] {
      const PrimaryContext current(context_, device_);
      const halyard_status status = f_.engine_->call(request());
      if (is_cuda() && waits_) finished = PrimaryContext::wait(context_);
      return status;
    }));
    if (!finished) throw_python(PyExc_RuntimeError, "{}: the CUDA stream has failed", f_.name_);
  }

  nb::object results() const {
    if (f_.results_.size() == 1) return values_[f_.results_[0]];
    nb::list all;
    for (const size_t i : f_.results_) all.append(values_[i]);
    return nb::tuple(all);
  }

 private:
  // From the framework, on the device.
  void* allocate(size_t bytes, nb::object& owner) const {
    owner = Kind::of(first_).empty(first_, {{kDLUInt, 8, 1}, 1, {static_cast<int64_t>(bytes)}});
    Borrowed borrowed;
    const DLTensor* tensor = borrowed.borrow(owner, nb::str("the workspace"), true, first_);
    return static_cast<char*>(tensor->data) + tensor->byte_offset;
  }

  void match(const nb::tuple& args, const nb::dict& kwargs) {
    const size_t most = f_.first_output_, outputs = f_.arguments_.size() - most;
    if (args.size() > most) {
      throw_python(PyExc_TypeError, "{} takes at most {} positional arguments, and was given {}",
                   f_.name_, most, args.size());
    }
    for (size_t i = 0; i < args.size(); ++i) values_[i] = args[i];
    for (const auto [key, value] : kwargs) {
      if (outputs > 0 && PyUnicode_CompareWithASCIIString(key.ptr(), "out") == 0) {
        match_outputs(value, outputs);
        continue;
      }
      size_t i = 0;
      while (i < most && PyUnicode_Compare(f_.arguments_[i].name.ptr(), key.ptr()) != 0) ++i;
      if (i == most) refuse_keyword(key);
      if (values_[i].is_valid())
        throw_python(PyExc_TypeError, "{} is given twice", text_of(f_.arguments_[i].title));
      values_[i] = nb::borrow(value);
    }
  }

  void match_outputs(nb::handle out, size_t count) {
    if (out.is_none()) return;
    if (const size_t given = is_sequence(out) ? nb::len(out) : 1; given != count)
      throw_python(PyExc_TypeError, "{}: out has {} tensors, expected {}", f_.name_, given, count);
    for (size_t i = 0; i < count; ++i)
      values_[f_.first_output_ + i] = is_sequence(out) ? nb::object(out[i]) : nb::borrow(out);
  }

  [[noreturn]] void refuse_keyword(nb::handle key) const {
    std::vector<std::string> known;
    for (size_t i = 0; i < f_.first_output_; ++i) known.push_back(text_of(f_.arguments_[i].name));
    if (f_.first_output_ < f_.arguments_.size()) known.emplace_back("out");
    throw_python(PyExc_TypeError, "{}: {}", f_.name_,
                 internal::unknown("argument", text_of(key), known));
  }

  void set_tensor(size_t i) {
    const Argument& argument = f_.arguments_[i];
    const DLTensor* tensor =
        borrowed_.at(count_++).borrow(values_[i], argument.title, argument.role != Role::input,
                                      first_.is_none() ? values_[i] : first_);
    if (argument.position >= 0) {
      tensors_.at(argument.position) = tensor;
    } else {
      words_.at(argument.word) = reinterpret_cast<intptr_t>(tensor);
    }
    if (tensor->data == nullptr && nb::isinstance<Packed>(values_[i])) {
      if (!argument.constant) wrong_type(argument.title, values_[i], "an array");
      packed_ = nb::cast<const Packed&>(values_[i]).address;
      return;
    }
    // Another framework does not know of the first one's stream either.
    if (tensor->device.device_type != kDLCPU) {
      const Kind& kind = Kind::of(values_[i]);
      waits_ |= kind.waits() || (!first_.is_none() && !kind.shares_streams_with(Kind::of(first_)));
    }
    if (!first_.is_none()) return;
    first_ = values_[i];
    device_ = tensor->device;
  }

  void use_packed() {
    for (size_t i = 0; i < f_.arguments_.size(); ++i) {
      if (f_.arguments_[i].constant && !(nb::isinstance<Packed>(values_[i]) &&
                                         nb::cast<const Packed&>(values_[i]).address == packed_))
        throw_python(PyExc_TypeError, "{} must come from the same pack() as the other constants",
                     text_of(f_.arguments_[i].title));
    }
    words_.at(f_.packed_word_) = reinterpret_cast<intptr_t>(packed_);
  }

  void set_param(const Argument& argument, nb::handle value) {
    const bool listed = argument.length > 0 && is_sequence(value);
    if (listed && std::cmp_not_equal(nb::len(value), argument.length)) {
      throw_python(PyExc_ValueError, "{} has {} values, expected an int or {}",
                   text_of(argument.title), nb::len(value), argument.length);
    }
    for (int i = 0; i < std::max(argument.length, 1); ++i)
      words_.at(argument.word + i) =
          encode(argument, listed ? nb::object(value[i]) : nb::borrow(value));
  }

  int64_t encode(const Argument& argument, nb::handle value) const {
    if (argument.role == Role::real) {
      double real = 0;
      if (!nb::try_cast(value, real)) wrong_type(argument.title, value, "a float");
      return std::bit_cast<int64_t>(real);
    }
    if (argument.role == Role::choice) {
      if (!nb::isinstance<nb::str>(value))
        wrong_type(argument.title, value,
                   fmt::format("one of {}", fmt::join(argument.choices, ", ")));
      return internal::within(f_.name_, [&] {
        return internal::parse_choice(text_of(argument.name), text_of(value), argument.choices);
      });
    }
    // NumPy's bool is no int.
    if (argument.role == Role::boolean && PyIndex_Check(value.ptr()) == 0) {
      if (text_of(nb::getattr(value, "dtype", nb::none())) != "bool")
        wrong_type(argument.title, value, "a bool");
      return nb::bool_(value) ? 1 : 0;
    }
    return to_integer(argument.title, value);
  }

  bool is_cuda() const {
    return device_.device_type == kDLCUDA || device_.device_type == kDLCUDAManaged;
  }

  Request request() const { return {f_.op_, is_cuda(), &context_, tensors_.data(), words_.data()}; }

  template <class F>
  static halyard_status without_gil(const F& f) {
    const nb::gil_scoped_release released;
    return f();
  }

  void check(halyard_status status) const {
    if (status == HALYARD_OK) return;
    const std::string_view message = f_.engine_->last_error();
    const auto says = [&](std::string_view words) { return message.find(words) != message.npos; };
    throw_python(status == HALYARD_NO_MEMORY               ? PyExc_MemoryError
                 : status == HALYARD_DEVICE_FAILED         ? PyExc_RuntimeError
                 : says(" has type ") || says(" of type ") ? PyExc_TypeError
                                                           : PyExc_ValueError,
                 "{}", message);
  }

  const Function& f_;
  std::array<nb::object, kMaxArguments> values_;
  std::array<Borrowed, runtime::kMaxTensors> borrowed_;
  size_t count_ = 0;
  const void* packed_ = nullptr;
  bool waits_ = false;
  std::array<const DLTensor*, runtime::kMaxTensors> tensors_{};
  std::array<int64_t, 1 + kMaxArguments> words_;
  std::array<halyard_shape, runtime::kMaxTensors> shapes_;
  // The first tensor decides the kind of the results, and the threads or the stream.
  nb::handle first_ = Py_None;
  DLDevice device_{kDLCPU, 0};
  halyard_context context_ = HALYARD_CONTEXT_INIT;
};

Function::Function(std::shared_ptr<Engine> engine, int32_t op, nb::handle signature)
    : engine_(std::move(engine)),
      op_(op),
      name_(text_of(signature.attr("name"))),
      packed_word_(nb::cast<int>(signature.attr("packed_word"))),
      results_(nb::cast<std::vector<size_t>>(signature.attr("results"))),
      defaults_(nb::cast<std::vector<int64_t>>(signature.attr("words"))) {
  for (const char* list : {"arguments", "outputs"}) {
    first_output_ = arguments_.size();
    for (const nb::handle a : signature.attr(list)) {
      const int role = internal::parse_choice(
          "role", text_of(a.attr("role")),
          {"input", "inout", "output", "real", "integer", "boolean", "choice"});
      arguments_.push_back({a.attr("name"), nb::str("{}: {}").format(name_, a.attr("name")),
                            static_cast<Role>(role), nb::cast<int>(a.attr("position")),
                            nb::cast<int>(a.attr("word")), nb::cast<int>(a.attr("length")),
                            nb::cast<std::vector<std::string>>(a.attr("choices")),
                            nb::cast<bool>(a.attr("is_constant"))});
    }
  }
  if (arguments_.size() > kMaxArguments || defaults_.size() > 1 + kMaxArguments)
    internal::fail("{} has more arguments than this release of Halyard allows", name_);
}

nb::object Function::call(const nb::tuple& args, const nb::dict& kwargs) const {
  Call call(*this, args, kwargs);
  call.allocate_outputs();
  call.run();
  return call.results();
}

nb::list Function::pack(const nb::args& args, const nb::kwargs& kwargs) const {
  return Call(*this, args, kwargs).pack();
}

nb::list Function::shapes(const nb::args& args, const nb::kwargs& kwargs) const {
  Call call(*this, args, kwargs);
  nb::list all;
  for (const halyard_shape& s : call.query_shapes())
    all.append(nb::make_tuple(std::vector(s.shape, s.shape + s.ndim), name_of(s.dtype)));
  return all;
}

}  // namespace halyard::python
