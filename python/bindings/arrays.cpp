#include "python/bindings/arrays.h"

#include <nanobind/stl/string.h>

#include <bit>
#include <unordered_map>

#include "base/text.h"

namespace halyard::python {

// DLPack 1.x's DLPackExchangeAPI, which older headers lack. It saves several microseconds a tensor.
struct ExchangeApi {
  uint32_t major, minor;
  const ExchangeApi* previous;
  void *allocate, *export_managed, *import_managed;
  int (*view)(void* object, DLTensor* tensor);
};

namespace {

constexpr DLDataType kBfloat16 = {kDLBfloat, 16, 1};

const ExchangeApi* exchange_api_of(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api != nullptr && api->major != 1) api = api->previous;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

// The start of DLPack 1.x's DLManagedTensorVersioned.
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr uint64_t kIsCopied = 2;

  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
};

// A producer may copy unless it is told not to, and what is written to a copy is lost. It makes
// `stream` wait for the array, unless that is None.
nb::object export_in_place(nb::handle array, nb::handle title, bool written, nb::handle stream) {
  using nb::literals::operator""_a;
  static const nb::handle version = nb::make_tuple(1, 0).release();
  if (!nb::hasattr(array, "__dlpack__")) return nb::borrow(array);
  nb::dict keywords;
  if (!stream.is_none()) keywords["stream"] = stream;
  nb::object capsule;
  try {
    capsule = array.attr("__dlpack__")(
        "max_version"_a = version, "copy"_a = written ? nb::object(nb::bool_(false)) : nb::none(),
        **keywords);
  } catch (nb::python_error& error) {
    // These two keywords are as old as the permission to copy.
    if (error.matches(PyExc_TypeError))
      return stream.is_none() ? nb::borrow(array) : array.attr("__dlpack__")(**keywords);
    nb::raise_from(error, PyExc_TypeError, "%U cannot be shared through DLPack", title.ptr());
  }
  if (written && PyCapsule_IsValid(capsule.ptr(), Versioned::kName) != 0) {
    const auto* tensor =
        static_cast<const Versioned*>(PyCapsule_GetPointer(capsule.ptr(), Versioned::kName));
    if ((tensor->flags & Versioned::kIsCopied) != 0)
      throw nb::value_error(
          nb::str("{} is written, and DLPack gives a copy of it").format(title).c_str());
  }
  return capsule;
}

// `function` is PyTorch's torch_parallel_for.
void on_torch_threads(void* function, int32_t count, void (*task)(void*, int32_t), void* closure) {
  auto run = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(closure, static_cast<int32_t>(i));
  };
  using Range = void (*)(int64_t, int64_t, void*);
  reinterpret_cast<int32_t (*)(int64_t, int64_t, int64_t, Range, void*)>(function)(
      0, count, 1,
      [](int64_t begin, int64_t end, void* f) { (*static_cast<decltype(run)*>(f))(begin, end); },
      &run);
}

}  // namespace

std::string name_of(DLDataType dtype) {
  if (dtype.code == runtime::kBoolCode) return "bool";
  const char* family = dtype.code == kDLInt      ? "int"
                       : dtype.code == kDLUInt   ? "uint"
                       : dtype.code == kDLBfloat ? "bfloat"
                                                 : "float";
  return family + std::to_string(dtype.bits);
}

DLDataType parse_dtype(const std::string& name) {
  for (const runtime::ElementInfo& element : runtime::kElements) {
    if (name_of(element.dtype) == name) return element.dtype;
  }
  throw nb::type_error(fmt::format("no operator takes {}", internal::quote(name)).c_str());
}

Kind::Kind(nb::handle type) : exchange_(exchange_api_of(type)) {
  const nb::object kind = nb::module_::import_("halyard._kinds").attr("kind_of")(type);
  framework_ = nb::borrow(kind.type());
  admit_ = kind.attr("admit");
  empty_ = kind.attr("empty");
  threads_ = kind.attr("threads");
  stream_ = kind.attr("stream");
  stream_for_ = kind.attr("stream_for");
  waits_ = nb::cast<bool>(kind.attr("waits"));
  may_copy_ = nb::cast<bool>(kind.attr("may_copy"));
  parallel_for_ = std::bit_cast<void*>(nb::cast<uintptr_t>(kind.attr("parallel_for")));
}

const Kind& Kind::of(nb::handle array) {
  // Neither these nor their types are ever freed. The GIL guards them.
  static auto& known = *new std::unordered_map<PyObject*, Kind>;
  const nb::handle type = array.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  return known.emplace(type.inc_ref().ptr(), Kind(type)).first->second;
}

nb::object Kind::empty(nb::handle like, const halyard_shape& shape) const {
  nb::list sizes;
  for (int i = 0; i < shape.ndim; ++i) sizes.append(shape.shape[i]);
  return empty_(like, nb::tuple(sizes), name_of(shape.dtype));
}

void Kind::fill(halyard_context& context, nb::handle like, bool cuda) const {
  if (cuda) {
    context.cuda_stream = std::bit_cast<void*>(nb::cast<uintptr_t>(stream_(like)));
    return;
  }
  context.threads = nb::cast<int32_t>(threads_());
  context.parallel_for = parallel_for_ != nullptr ? on_torch_threads : nullptr;
  context.parallel_for_user = parallel_for_;
}

const DLTensor* Borrowed::borrow(nb::handle array, nb::handle title, bool written,
                                 nb::handle first) {
  if (nb::isinstance<Outline>(array)) {
    auto& outline = nb::cast<Outline&>(array);
    tensor_ = {nullptr,
               outline.device,
               static_cast<int>(outline.shape.size()),
               outline.dtype,
               outline.shape.data(),
               nullptr,
               0};
    return &tensor_;
  }
  const Kind& kind = Kind::of(array);
  if (const nb::object bits = kind.admit_(array, title, written); !bits.is_none()) {
    import(kind, bits, title, written, first);
    tensor_.dtype = kBfloat16;
  } else if (kind.exchange_ == nullptr || (!kind.shares_streams_with(Kind::of(first)) &&
                                           !Kind::of(first).stream_for_(first, array).is_none())) {
    import(kind, array, title, written, first);
  } else if (kind.exchange_->view(array.ptr(), &tensor_) != 0) {
    nb::python_error error;
    nb::raise_from(error, PyExc_TypeError, "%U cannot be shared through DLPack", title.ptr());
  }
  // The runtime refuses more axes than this before it reads their sizes.
  const int rank = std::min(tensor_.ndim, HALYARD_MAX_RANK);
  std::copy_n(tensor_.shape, rank, shape_.data());
  tensor_.shape = shape_.data();
  if (tensor_.strides != nullptr) {
    std::copy_n(tensor_.strides, rank, strides_.data());
    tensor_.strides = strides_.data();
  }
  return &tensor_;
}

void Borrowed::import(const Kind& kind, nb::handle array, nb::handle title, bool written,
                      nb::handle first) {
  const auto say = [&](const std::string& fault) { return nb::str(title).c_str() + fault; };
  const nb::object stream = kind.may_copy_ ? Kind::of(first).stream_for_(first, array) : nb::none();
  const nb::object shared = (written && kind.may_copy_) || !stream.is_none()
                                ? export_in_place(array, title, written, stream)
                                : nb::borrow(array);
  if (nb::ndarray<> writable; written && nb::try_cast(shared, writable, false)) {
    imported_ = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(shared, imported_, false)) {
    throw nb::type_error(
        say(fmt::format(" is of type {}, and DLPack cannot share it", nb::inst_name(array).c_str()))
            .c_str());
  } else if (written) {
    throw nb::value_error(say(" is read-only").c_str());
  }
  const auto dtype = imported_.dtype();
  tensor_ = {const_cast<void*>(imported_.data()),
             {static_cast<DLDeviceType>(imported_.device_type()), imported_.device_id()},
             static_cast<int>(imported_.ndim()),
             {dtype.code, dtype.bits, dtype.lanes},
             const_cast<int64_t*>(imported_.shape_ptr()),
             const_cast<int64_t*>(imported_.stride_ptr()),
             0};
}

}  // namespace halyard::python
