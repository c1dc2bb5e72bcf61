#include "runtime/staging.h"

#include <algorithm>
#include <cstring>

#include "runtime/block_copy.h"
#include "runtime/reshape.h"

namespace halyard::runtime {
namespace {

// A tile of the usual size stays in L1. One of whole rows may need L2 to have enough of them, so
// that a transposition uses several adjacent cache lines of each column.
constexpr int64_t kUsualElements = 4096, kMostElements = 131072, kTransposedRows = 64;
// Between long rows, which would otherwise all fall in one set of the cache.
constexpr int64_t kPadding = 32, kLeastPadded = 256;
constexpr int64_t kMostLanes = 16, kCacheWays = 16, kPageBytes = 4096;

int64_t round_up(int64_t n, int64_t multiple) { return (n + multiple - 1) / multiple * multiple; }

bool is_strided(const Call& call, const View& view, const TensorSpec& spec) {
  if (!is_staged(call.signature, spec) || view.tensor == nullptr || row_length(view) <= 1)
    return false;
  const int64_t stride = view.stride[view.rank - 1];
  return stride != 1 && (stride != 0 || !may_repeat(call.signature, spec));
}

// Whether a kernel takes a copy of a tensor's tile, whose rows lie along this axis.
bool is_copied(const Call& call, int t, const Plan& plan, int axis, int64_t rows) {
  const TensorSpec& spec = call.signature.tensors[t];
  const View& view = call.views[t];
  if (!plan.is_column_major()) return is_strided(call, view, spec);
  if (spec.has_rows == 0) return false;
  // Columns that are whole pages apart fall in one set of the cache, and evict each other.
  const bool aliases = row_length(view) > kCacheWays &&
                       view.stride[view.rank - 1] * bytes_of(view.element) % kPageBytes == 0;
  return rows % kColumnMajorRows != 0 || view.stride[axis] != 1 || aliases;
}

// Of a tensor whose rows have this length, as the plan allows them to be cut.
int64_t tile_elements(int64_t length, const Plan& plan) {
  if (plan.is_pointwise()) return kUsualElements;
  if (plan.is_column_major())
    return std::clamp(2 * kTransposedRows * length, 2 * kUsualElements, kMostElements);
  return std::max({kUsualElements, std::min(kTransposedRows * length, kMostElements), length});
}

// A row's load would wait for the masked store that ends the row before, if their vectors met. The
// rows of a pointwise operator are joined instead.
int64_t in_whole_vectors(int64_t length, const Plan& plan) {
  return plan.is_pointwise() || plan.is_column_major() ? length : round_up(length, kMostLanes);
}

int64_t tile_bytes(const View& view, const Plan& plan) {
  const int64_t elements = tile_elements(in_whole_vectors(row_length(view), plan), plan);
  const int64_t padded = elements + (elements / kLeastPadded * kPadding);
  return round_up(padded * bytes_of(view.element), kScratchAlignment);
}

// Runs a kernel on the calling thread, in scratch memory that has been set aside.
class TileHost final : public CpuHost {
 public:
  TileHost(char* shared, char* task, char* packed)
      : shared_(shared), task_(task), packed_(packed) {}

  Verdict plan(Frame& frame, const Plan&) override {
    frame.scratch = shared_, frame.packed = packed_;
    return Verdict::run;
  }
  void parallel_for(LoopBody body, int min, int extent, void* closure) override {
    Frame frame{this, task_, nullptr, extent};
    if (extent > 0) body(&frame, min, closure);
  }

 private:
  char *shared_, *task_, *packed_;
};

class Tiles {
 public:
  Tiles(const Call& call, Kernel kernel, const Plan& plan)
      : call_(call), kernel_(kernel), plan_(plan) {
    if (plan.is_column_major() && call_.row_rank == 0) add_row_axis(call_);
    merge_row_axes(call_);
    if (plan.is_pointwise()) reshape(lengthen_rows, call_);
    choose_axis();
    const int64_t extent = axis_ < 0 ? 1 : call_.row_extent[axis_];
    const int64_t multiple = plan.is_column_major() ? kColumnMajorRows : 1;
    rows_ = extent, length_ = cols_ = row_length(call_);
    if (plan.is_pointwise())
      cols_ = std::min(length_, kUsualElements / std::min(extent, kTransposedRows));
    each_with_rows(call_, [&](const View& view, const TensorSpec& spec) {
      const int64_t width = plan.is_pointwise() ? cols_ : in_whole_vectors(row_length(view), plan);
      if (plan.is_column_major() || is_strided(call_, view, spec))
        rows_ = std::min(rows_, tile_elements(width, plan) / width / multiple * multiple);
    });
    if (rows_ < extent && rows_ > 16) rows_ -= rows_ % 16;
    across_ = (length_ + cols_ - 1) / cols_, down_ = (extent + rows_ - 1) / rows_;
    count_ = across_ * down_;
    for (int i = 0; i < call_.row_rank; ++i) count_ *= i != axis_ ? call_.row_extent[i] : 1;
  }

  void run(CpuHost& host) {
    Plan all = plan_;
    all.traits &= ~Plan::kColumnMajor;
    all.shared_bytes = 0;
    all.task_bytes = plan_.shared_bytes + plan_.task_bytes + most_staging_bytes(call_, plan_);
    Frame frame{&host, nullptr, nullptr, 0};
    if (host.plan(frame, all) == Verdict::stop) return;
    packed_ = frame.packed;
    for (; first_ < count_; first_ += kMaxExtent)
      host.parallel_for(run_task, 0, static_cast<int>(std::min(count_ - first_, kMaxExtent)), this);
  }

 private:
  // The change is undone if the kernel was chosen for what it would alter.
  static void reshape(void (*change)(Call&), Call& call) {
    Call changed = call;
    change(changed);
    if (keeps_its_path(changed)) change(call);
  }

  // A tile's rows are those that lie closest together in a tensor that is transposed, if there are
  // enough of them; or else those of the longest axis.
  void choose_axis() {
    const int64_t least = plan_.is_column_major() ? kColumnMajorRows / 2 : 2;
    for (int i = 0; i < call_.row_rank; ++i) {
      if (axis_ < 0 || call_.row_extent[i] > call_.row_extent[axis_]) axis_ = i;
    }
    each_with_rows(call_, [&](const View& view, const TensorSpec& spec) {
      if (!is_strided(call_, view, spec)) return;
      for (int i = 0; i < call_.row_rank; ++i) {
        if (view.stride[i] == 1 && call_.row_extent[i] >= least) axis_ = i;
      }
    });
  }

  static int run_task(Frame* frame, int first, void* closure) {
    const Tiles& self = *static_cast<const Tiles*>(closure);
    for (int i = first; i < first + frame->iterations; ++i)
      self.run_tile(self.first_ + i, frame->scratch);
    return 0;
  }

  // Narrows a copy of the call to one tile, where that lies in the caller's memory.
  void select(Call& tile, int64_t index) const {
    const auto narrow = [&](int axis, int64_t first, int64_t count) {
      each_with_rows(tile, [&](View& view, const TensorSpec&) {
        if (view.data != nullptr) view.data += first * view.stride[axis] * bytes_of(view.element);
      });
      set_row_extent(tile, axis, std::min(count, tile.row_extent[axis] - first));
    };
    const int64_t col = index % across_ * cols_, row = index / across_ % down_ * rows_;
    if (across_ > 1) slice_rows(tile, col, std::min(cols_, length_ - col));
    index /= across_ * down_;
    for (int i = call_.row_rank - 1; i >= 0; --i) {
      i == axis_ ? narrow(i, row, rows_) : narrow(i, index % call_.row_extent[i], 1);
      if (i != axis_) index /= call_.row_extent[i];
    }
  }

  // Of the copy of a tile. One whose rows are all the same needs only the first.
  Strided layout(char* data, bool repeats, int64_t rows, int64_t cols) const {
    if (plan_.is_column_major()) return {data, 1, round_up(rows, kColumnMajorRows)};
    const int64_t width = in_whole_vectors(cols, plan_);
    return {data, repeats ? 0 : width + (width < kLeastPadded ? 0 : kPadding), 1};
  }

  void run_tile(int64_t index, char* scratch) const {
    Call tile = call_;
    select(tile, index);
    struct Copy {
      Strided own, staged;
      int64_t rows, cols;
    };
    std::array<Copy, kMaxTensors> copies;
    const Signature& signature = call_.signature;
    const int64_t rows = axis_ < 0 ? 1 : tile.row_extent[axis_];
    char* next = scratch + plan_.shared_bytes + plan_.task_bytes;
    for (int t = 0; t < signature.tensors.count; ++t) {
      const TensorSpec& spec = signature.tensors[t];
      View& view = tile.views[t];
      Copy& copy = copies[t] = {};
      if (!is_copied(call_, t, plan_, axis_, rows)) continue;
      const int64_t cols = row_length(view), down = axis_ < 0 ? 0 : view.stride[axis_];
      copy = {{view.data, down, view.stride[view.rank - 1]},
              layout(next, down == 0, rows, cols),
              down == 0 && !plan_.is_column_major() ? 1 : rows,
              cols};
      if (spec.role != Role::output || !plan_.stores_all()) {
        // The spare lanes get numbers that are quick to compute with.
        if (plan_.is_column_major() && rows % kColumnMajorRows != 0)
          std::memset(next, 0, cols * copy.staged.col_stride * bytes_of(view.element));
        copy_block(copy.staged, copy.own, copy.rows, cols, bytes_of(view.element));
      } else if (spec.like != kNone && spec.like < t && copies[spec.like].rows == copy.rows &&
                 copies[spec.like].staged.row_stride == copy.staged.row_stride &&
                 call_.views[spec.like].element == view.element) {
        // In place, the tile takes half as much of the cache.
        copy.staged = copies[spec.like].staged;
      }
      next += tile_bytes(call_.views[t], plan_);
      view.data = copy.staged.data;
      view.stride[view.rank - 1] = copy.staged.col_stride;
      if (axis_ >= 0) view.stride[axis_] = copy.staged.row_stride;
    }
    if (plan_.is_column_major()) set_row_extent(tile, axis_, round_up(rows, kColumnMajorRows));
    if (plan_.is_pointwise() && call_.signature.derived.count == 0) lengthen_rows(tile);
    TileHost host(scratch, scratch + plan_.shared_bytes, packed_);
    runtime::run(tile, kernel_, host);
    for (int t = 0; t < signature.tensors.count; ++t) {
      const Copy& copy = copies[t];
      if (copy.rows > 0 && signature.tensors[t].role != Role::input)
        copy_block(copy.own, copy.staged, copy.rows, copy.cols, bytes_of(call_.views[t].element));
    }
  }

  Call call_;
  Kernel kernel_;
  Plan plan_;
  char* packed_ = nullptr;
  int axis_ = -1;  // behind `...`, along which a tile has its rows
  int64_t length_, rows_, cols_, across_, down_, count_, first_ = 0;
};

}  // namespace

bool needs_staging(const Call& call) {
  bool found = false;
  each_with_rows(call, [&](const View& view, const TensorSpec& spec) {
    found |= is_strided(call, view, spec);
  });
  return found;
}

int64_t most_staging_bytes(const Call& call, const Plan& plan) {
  int64_t bytes = 0;
  each_with_rows(call, [&](const View& view, const TensorSpec& spec) {
    if (plan.is_column_major() || is_staged(call.signature, spec)) bytes += tile_bytes(view, plan);
  });
  return bytes;
}

void run_in_tiles(const Call& call, Kernel kernel, const Plan& plan, CpuHost& host) {
  Tiles(call, kernel, plan).run(host);
}

}  // namespace halyard::runtime
