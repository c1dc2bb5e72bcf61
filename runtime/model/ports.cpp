#include "runtime/model/ports.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>

namespace halyard::runtime {
namespace {

// Bytes of the caller's. Only OpenCL has more than one root.
struct Extent {
  Region region;
  uint64_t begin, end;
};

int64_t product_of(const int64_t* first, const int64_t* end) {
  int64_t product = 1;
  for (; first < end; ++first) product = apply(SizeOp::multiply, product, *first);
  return product;
}

halyard_status find_extent(const ModelTable& table, const Range& range, int alignment, Gpu* gpu,
                           Extent& extent) {
  extent = {};
  if (range.bytes == 0) return HALYARD_OK;
  if (range.data == nullptr)
    return Message(table.name).add("%s has null data", range.name).invalid();
  extent.begin = reinterpret_cast<uintptr_t>(range.data);
  if (gpu != nullptr) {
    uintptr_t unused = 0;
    HALYARD_TRY(gpu->locate(range, unused));
    extent.region = gpu->region_of(range.data);
    if (extent.region.root != nullptr) extent.begin = extent.region.begin;
  }
  extent.begin += range.begin;
  extent.end = extent.begin + range.bytes;
  if (extent.begin % alignment == 0) return HALYARD_OK;
  return Message(table.name).add("%s is not aligned to %d bytes", range.name, alignment).invalid();
}

}  // namespace

Message Ports::about(size_t port) const {
  const DLTensor& given = (*this)[port];
  return Message(table_.name)
      .add("%s has shape ", table_.port(port).title)
      .add_shape(given.shape, given.ndim);
}

halyard_status Ports::check_type(size_t port) const {
  const DLTensor& given = (*this)[port];
  const char* title = table_.port(port).title;
  const DLDataType wanted = info(program_.ports[port].operand.element).dtype;
  if (type_of(given.device) != info(table_.backend).device_type) {
    return Message(table_.name)
        .add("%s is on DLPack device type %d, and the model is compiled for %s", title,
             type_of(given.device), info(table_.backend).title)
        .invalid();
  }
  if (std::memcmp(&given.dtype, &wanted, sizeof wanted) != 0) {
    Message message(table_.name);
    message.add("%s has type ", title).add_type(given.dtype);
    return message.add(", expected ").add_type(wanted).invalid();
  }
  if (given.ndim < 0 || given.ndim > kMaxRank || (given.ndim > 0 && given.shape == nullptr))
    return Message(table_.name)
        .add("%s has a null shape, or not 0 to %d axes", title, kMaxRank)
        .invalid();
  if (std::all_of(given.shape, given.shape + given.ndim,
                  [](int64_t n) { return n >= 0 && n <= kMaxExtent; }))
    return HALYARD_OK;
  return about(port).add(", and sizes must be from 0 to %" PRId64, kMaxExtent).invalid();
}

// The first input to have a symbol decides it.
halyard_status Ports::bind_axis(size_t port, int axis) const {
  const SizeId id = program_.ports[port].operand.shape[axis];
  const int64_t size = (*this)[port].shape[axis];
  if (program_.sizes[id].op != SizeOp::symbol || sizes_[id] == size) return HALYARD_OK;
  for (size_t other = 0; other <= port; ++other) {
    const Operand& operand = program_.ports[other].operand;
    const SizeId* end = operand.shape.data() + (other < port ? operand.rank : axis);
    if (std::find(operand.shape.data(), end, id) == end) continue;
    return about(port)
        .add(", so %s is %" PRId64 ", but in %s it is %" PRId64, table_.port(port).names[axis],
             size, table_.port(other).title, sizes_[id])
        .invalid();
  }
  sizes_[id] = size;
  return HALYARD_OK;
}

int64_t Ports::capacity_of(size_t port) const {
  const DLTensor& given = (*this)[port];
  const int along = program_.ports[port].cache_axis;
  if (along >= given.ndim) return 0;
  const int64_t inner = product_of(given.shape + along + 1, given.shape + given.ndim);
  for (int axis = along - 1; axis >= 0 && given.strides != nullptr && inner > 0; --axis) {
    if (given.shape[axis] > 1) return std::max(given.strides[axis] / inner, given.shape[along]);
  }
  return given.shape[along];
}

halyard_status Ports::bind() const {
  for (size_t port = 0; port < count(); ++port) {
    HALYARD_TRY(check_type(port));
    const Port& spec = program_.ports[port];
    if (spec.cache_axis >= 0) sizes_[spec.capacity] = capacity_of(port);
    if (port >= table_.inputs.size() || program_.is_static) continue;
    if ((*this)[port].ndim != spec.operand.rank)
      return about(port).add(", expected %d axes", spec.operand.rank).invalid();
    for (int axis = 0; axis < spec.operand.rank; ++axis) HALYARD_TRY(bind_axis(port, axis));
  }
  return HALYARD_OK;
}

halyard_shape Ports::shape_of(size_t port) const {
  const Operand& operand = program_.ports[port].operand;
  halyard_shape result{info(operand.element).dtype, operand.rank, {}};
  for (int axis = 0; axis < operand.rank; ++axis)
    result.shape[axis] = std::max<int64_t>(sizes_[operand.shape[axis]], 0);
  return result;
}

halyard_status Ports::check_strides(size_t port) const {
  const DLTensor& given = (*this)[port];
  if (given.strides == nullptr || product_of(given.shape, given.shape + given.ndim) == 0)
    return HALYARD_OK;
  const Port& spec = program_.ports[port];
  int64_t stride = 1;
  for (int axis = given.ndim - 1; axis >= 0; --axis) {
    if (given.shape[axis] != 1 && given.strides[axis] != stride) {
      Message message(table_.name);
      message.add("%s has strides ", table_.port(port).title).add_shape(given.strides, given.ndim);
      message.add(", and must be compact");
      if (spec.cache_axis >= 0)
        message.add(", but for spare room at the end of axis %d", spec.cache_axis);
      return message.unsupported();
    }
    stride = apply(SizeOp::multiply, stride,
                   axis == spec.cache_axis ? sizes_[spec.capacity] : given.shape[axis]);
  }
  return HALYARD_OK;
}

halyard_status Ports::check_shape(size_t port) const {
  const DLTensor& given = (*this)[port];
  const halyard_shape wanted = shape_of(port);
  if (std::equal(given.shape, given.shape + given.ndim, wanted.shape, wanted.shape + wanted.ndim))
    return check_strides(port);
  return about(port).add(", expected ").add_shape(wanted.shape, wanted.ndim).invalid();
}

halyard_status Ports::check_room(size_t port) const {
  const DLTensor& given = (*this)[port];
  const halyard_shape wanted = shape_of(port);
  if (program_.ports[port].cache_axis >= 0) return check_shape(port);
  if (product_of(given.shape, given.shape + given.ndim) >=
      product_of(wanted.shape, wanted.shape + wanted.ndim))
    return check_strides(port);
  return about(port).add(", which has no room for ").add_shape(wanted.shape, wanted.ndim).invalid();
}

uint64_t Ports::bytes_of(size_t port) const {
  const DLTensor& given = (*this)[port];
  const Port& spec = program_.ports[port];
  int64_t count = product_of(given.shape, given.shape + given.ndim);
  if (const int along = spec.cache_axis; along >= 0 && along < given.ndim && count > 0) {
    const int64_t gaps = product_of(given.shape, given.shape + along) - 1,
                  inner = product_of(given.shape + along + 1, given.shape + given.ndim);
    const std::array spare = {gaps, sizes_[spec.capacity] - given.shape[along], inner};
    count = apply(SizeOp::add, count, product_of(spare.begin(), spare.end()));
  }
  return apply(SizeOp::multiply, count, given.dtype.bits / 8);
}

halyard_status Ports::check_memory(const halyard_context& context, size_t workspace,
                                   Gpu* gpu) const {
  std::array<Extent, kMaxModelTensors + 1> extents;
  for (size_t port = 0; port <= count(); ++port) {
    const bool is_tensor = port < count(), written = port >= table_.inputs.size();
    const char* title = is_tensor ? table_.port(port).title : "the workspace";
    Extent& extent = extents[port];
    if (is_tensor) {
      const DLTensor& given = (*this)[port];
      HALYARD_TRY(find_extent(
          table_, {title, given.data, given.byte_offset, bytes_of(port), true, written},
          table_.open_vendor != nullptr ? kGpuAlignment : given.dtype.bits / 8, gpu, extent));
    } else {
      HALYARD_TRY(find_extent(table_, {title, context.workspace, 0, workspace, true, true},
                              gpu != nullptr ? kGpuAlignment : 1, gpu, extent));
    }
    for (size_t i = 0; written && i < port; ++i) {
      const Extent& other = extents[i];
      if (extent.region.aliases(other.region))
        return Message(table_.name).add(kAliasedBuffers, title, table_.port(i).title).invalid();
      if (other.region.root != extent.region.root || other.begin >= extent.end ||
          extent.begin >= other.end)
        continue;
      const bool is_past = is_tensor && program_.ports[port].past == static_cast<int32_t>(i);
      const auto outer = [&] {
        return product_of((*this)[i].shape, (*this)[i].shape + program_.ports[i].cache_axis);
      };
      if (is_past && other.begin == extent.begin &&
          (outer() == 1 ||
           sizes_[program_.ports[i].capacity] == sizes_[program_.ports[port].capacity]))
        continue;
      return Message(table_.name)
          .add("%s overlaps %s%s", title, table_.port(i).title,
               is_past ? ", but has another start or other strides" : "")
          .invalid();
    }
  }
  return HALYARD_OK;
}

}  // namespace halyard::runtime
