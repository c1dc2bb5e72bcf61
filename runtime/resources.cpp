#include "runtime/resources.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "runtime/bands.h"
#include "runtime/cpu.h"
#include "runtime/packed.h"
#include "runtime/pool.h"
#include "runtime/reshape.h"
#include "runtime/staging.h"

namespace halyard::runtime {
namespace {

// A thread must have this many values to compute, a few microseconds' worth, to repay its start.
constexpr double kWorkPerThread = 65536;
// With fewer, a call is over in about the time that a sleeping thread takes to wake.
constexpr double kBriefWork = 1 << 20;

// One parallel loop. Each task has its own part of the iterations, the same from call to call, and
// takes half of what is left of it at a time. Then it helps with the others' parts, unless the call
// is brief: moving their data from cache to cache would then cost more than waiting.
struct SharedLoop {
  struct alignas(64) Part {
    int next, end;
  };

  Host* host;
  LoopBody body;
  void* closure;
  int threads;
  char* scratch;
  int64_t task_bytes;
  bool streaming, brief;
  Part* parts;
  uint64_t controls;  // the caller's, so that any thread gives its bits

  static void run_task(void* self, int32_t task) {
    const auto& loop = *static_cast<SharedLoop*>(self);
    Frame frame{loop.host, loop.scratch + (task * loop.task_bytes), nullptr};
    const uint64_t own = float_controls();
    if (own != loop.controls) set_float_controls(loop.controls);
    for (int i = 0; i < (loop.brief ? 1 : loop.threads); ++i) {
      Part& part = loop.parts[(task + i) % loop.threads];
      const std::atomic_ref next(part.next);
      for (int begin = next.load(); begin < part.end;) {
        const int stop = begin + ((part.end - begin + 1) / 2);
        if (!next.compare_exchange_weak(begin, stop)) continue;
        frame.iterations = stop - begin;
        loop.body(&frame, std::exchange(begin, stop), loop.closure);
      }
    }
    if (loop.streaming) fence_streaming_stores();
    if (own != loop.controls) set_float_controls(own);
  }
};

// A cache line that gets both streaming and ordinary stores is written to memory several times, and
// a row's tail has ordinary ones.
bool stores_whole_lines(const Call& call) {
  constexpr int64_t kWidestVector = 32, kLongRow = 8192;
  return std::all_of(call.signature.stores.begin(), call.signature.stores.end(), [&](Id t) {
    const View& view = call.views[t];
    int axis = view.rank - 1;
    while (axis > 0 && view.extent[axis] == 1) --axis;
    return axis < 0 || view.extent[axis] % kWidestVector == 0 || view.extent[axis] >= kLongRow;
  });
}

class Resources final : public CpuHost {
 public:
  // With `query`, the kernel is stopped as soon as it has said what it needs.
  Resources(const Call& call, const halyard_context& context, bool query)
      : call_(call), context_(context), query_(query) {}
  ~Resources() {
    if (streaming()) fence_streaming_stores();
    if (without_pool_) note_call_without_pool();
    if (allocated_ != nullptr) free(allocated_);
  }
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;

  Verdict plan(Frame& frame, const Plan& plan) override;
  void parallel_for(LoopBody body, int min, int extent, void* closure) override;

  size_t workspace_bytes() const { return workspace_bytes_; }

  // If set, the kernel only packs its constant, to this address.
  char* pack_into = nullptr;
  // The kernel was stopped, since it takes only tiles that are laid out for it.
  bool wants_tiles = false;

 private:
  halyard_status provide(const Plan& plan);
  bool streaming() const { return verdict_ == Verdict::run_streaming; }

  const Call& call_;
  const halyard_context& context_;
  bool query_;
  Verdict verdict_ = Verdict::stop;
  int threads_ = 1;
  bool brief_ = false, without_pool_ = false;
  size_t workspace_bytes_ = 0;
  int64_t task_bytes_ = 0;
  char* shared_ = nullptr;
  char* tasks_ = nullptr;
  char* packed_ = nullptr;
  void* allocated_ = nullptr;
  std::array<char, 8192> small_;
};

Verdict Resources::plan(Frame& frame, const Plan& plan) {
  if (plan.is_column_major() && !query_) {
    wants_tiles = true;
    return Verdict::stop;
  }
  // Every part of a call has the same plan.
  if (verdict_ == Verdict::stop) {
    status = provide(plan);
    if (status != HALYARD_OK || query_) return Verdict::stop;
    // An output that will not stay in the cache beside its input may as well go around it. In
    // place, the lines are in the cache already.
    const double stored = static_cast<double>(plan.stored_bytes) * static_cast<double>(parts);
    const bool large = stored >= 0.5 * static_cast<double>(this_cpu().cache_bytes);
    verdict_ = large && !call_.in_place && stores_whole_lines(call_) ? Verdict::run_streaming
                                                                     : Verdict::run;
  }
  frame.scratch = shared_;
  frame.packed = pack_into != nullptr ? pack_into : packed_;
  return pack_into != nullptr ? Verdict::pack : verdict_;
}

halyard_status Resources::provide(const Plan& plan) {
  if (*plan.refusal != '\0') return call_.error().add("%s", plan.refusal).unsupported();

  const int most =
      std::min(context_.threads > 0 ? context_.threads : this_cpu().threads, kMaxThreads);
  // A value that goes to memory takes longer than one that stays in a register.
  const double cost = static_cast<double>(plan.work) + static_cast<double>(plan.stored_bytes);
  const double useful = cost / kWorkPerThread;
  threads_ = useful >= most ? most : std::max(static_cast<int>(useful), 1);
  brief_ = static_cast<double>(plan.work) * static_cast<double>(parts) < kBriefWork;
  if (pack_into != nullptr) return HALYARD_OK;
  if (call_.packed != nullptr && !query_) HALYARD_TRY(open_packed(call_, plan, packed_));
  if (plan.shared_bytes == 0 && plan.task_bytes == 0) return HALYARD_OK;

  task_bytes_ = plan.task_bytes;
  const size_t bytes = to_size(plan.shared_bytes + (threads_ * task_bytes_) + kScratchAlignment);
  workspace_bytes_ = bytes;
  if (query_) return HALYARD_OK;

  void* memory = context_.workspace;
  if (memory != nullptr) {
    HALYARD_TRY(check_workspace_size(call_, context_, bytes));
    HALYARD_TRY(check_apart(call_, "the workspace", reinterpret_cast<uintptr_t>(memory), bytes));
  }
  if (memory == nullptr)
    memory = bytes <= small_.size() ? small_.data() : allocated_ = malloc(bytes);
  if (memory == nullptr) {
    call_.error().add("could not allocate %zu bytes of scratch memory", bytes);
    return HALYARD_NO_MEMORY;
  }
  shared_ = static_cast<char*>(memory) + (-reinterpret_cast<uintptr_t>(memory) % kScratchAlignment);
  tasks_ = shared_ + plan.shared_bytes;
  return HALYARD_OK;
}

void Resources::parallel_for(LoopBody body, int min, int extent, void* closure) {
  const int threads = std::min(threads_, extent);
  if (threads > 1 && brief_ && context_.parallel_for == nullptr && pool_is_too_slow())
    without_pool_ = true;
  if (threads <= 1 || without_pool_) {
    Frame frame{this, tasks_, nullptr, extent};
    if (extent > 0) body(&frame, min, closure);
    return;
  }
  std::array<SharedLoop::Part, kMaxThreads> shares;
  const auto boundary = [&](int64_t i) { return min + static_cast<int>(i * extent / threads); };
  for (int i = 0; i < threads; ++i) shares[i] = {boundary(i), boundary(i + 1)};
  SharedLoop loop{this,        body,        closure, threads,       tasks_,
                  task_bytes_, streaming(), brief_,  shares.data(), float_controls()};
  const auto run = context_.parallel_for != nullptr ? context_.parallel_for : pool_parallel_for;
  run(context_.parallel_for_user, threads, SharedLoop::run_task, &loop);
}

Plan plan_of(const Call& call, Kernel kernel) {
  struct Listener final : Host {
    Verdict plan(Frame&, const Plan& given) override {
      heard = given;
      return Verdict::stop;
    }
    Plan heard{};
  } listener;
  listener.heard.refusal = "";
  rehearse(call, kernel, listener);
  return listener.heard;
}

// These two are not inlined, so that a call's stack holds only one of them.
[[gnu::noinline]] halyard_status run_as_it_is(const Call& call, Kernel kernel,
                                              const halyard_context& context) {
  Resources resources(call, context, false);
  HALYARD_TRY(run(call, kernel, resources));
  if (resources.wants_tiles) run_in_tiles(call, kernel, plan_of(call, kernel), resources);
  return resources.status;
}

[[gnu::noinline]] halyard_status run_staged(const Call& call, Kernel kernel,
                                            const halyard_context& context) {
  Resources resources(call, context, false);
  run_in_tiles(call, kernel, plan_of(call, kernel), resources);
  return resources.status;
}

[[gnu::noinline]] halyard_status run_reshaped(const Call& call, Kernel kernel,
                                              const halyard_context& context) {
  const Plan known = plan_of(call, kernel);
  if (!known.is_pointwise() || *known.refusal != '\0') return run_as_it_is(call, kernel, context);
  Call pieces = call;
  lengthen_rows(pieces);
  Call rest = pieces;
  const int64_t length = row_length(rest), left = shorten_rows(pieces);
  slice_rows(rest, length - left, left);
  // The caller's workspace is for the shape that it knows of.
  const auto suits = [&](const Call& part) {
    const Plan plan = plan_of(part, kernel);
    return *plan.refusal == '\0' && keeps_its_path(part) && !needs_staging(part) &&
           plan.shared_bytes <= known.shared_bytes && plan.task_bytes == 0;
  };
  if (row_length(pieces) == row_length(call) || !suits(pieces) || (left > 0 && !suits(rest)))
    return run_as_it_is(call, kernel, context);
  HALYARD_TRY(run_as_it_is(pieces, kernel, context));
  return left > 0 ? run_as_it_is(rest, kernel, context) : HALYARD_OK;
}

struct Bands {
  BandSize size;
  int64_t shared_bytes, task_bytes;  // of scratch, for this call and any smaller one
};

// The largest that need no more scratch than the smallest do, and a part of L3.
Bands choose_bands(const Call& call, Kernel kernel, const Plan& whole) {
  constexpr int64_t kSharedBytes = 8 << 20, kTaskBytes = 1 << 20;
  BandSize size = whole_size(call), least = size;
  if (whole.shared_bytes <= kSharedBytes && whole.task_bytes <= kTaskBytes)
    return {size, whole.shared_bytes, whole.task_bytes};
  const auto plan_for = [&](BandSize band) {
    Call part = call;
    select_band(part, 0, 0, band);
    return plan_of(part, kernel);
  };
  // Halving 64 times is enough for two axes.
  for (int i = 0; i < 64; ++i) least = halved(call, least);
  const Plan smallest = plan_for(least);
  const int64_t shared = smallest.shared_bytes + kSharedBytes,
                task = smallest.task_bytes + kTaskBytes;
  for (Plan plan = whole; plan.shared_bytes > shared || plan.task_bytes > task;
       plan = plan_for(size))
    size = halved(call, size);
  return {size, std::min(shared, whole.shared_bytes), std::min(task, whole.task_bytes)};
}

[[gnu::noinline]] halyard_status run_in_bands(const Call& call, Kernel kernel,
                                              const halyard_context& context) {
  const Plan plan = plan_of(call, kernel);
  const BandSize whole = whole_size(call);
  const BandSize size = *plan.refusal != '\0' ? whole : choose_bands(call, kernel, plan).size;
  if (whole.images == 0 || whole.rows == 0) return run_as_it_is(call, kernel, context);
  // The first band is the largest, so any refusal comes before anything is written.
  for (int64_t image = 0; image < whole.images; image += size.images) {
    for (int64_t row = 0; row < whole.rows; row += size.rows) {
      Call band = call;
      select_band(band, image, row, size);
      join_lines(band);
      HALYARD_TRY(run_as_it_is(band, kernel, context));
    }
  }
  return HALYARD_OK;
}

}  // namespace

halyard_status run_on_cpu(const Call& call, Kernel kernel, const halyard_context& context) {
  if (call.signature.window.is_declared != 0) return run_in_bands(call, kernel, context);
  if ((call.key & kStridedKey) == 0 && needs_staging(call))
    return run_staged(call, kernel, context);
  return may_gain_by_reshaping(call) ? run_reshaped(call, kernel, context)
                                     : run_as_it_is(call, kernel, context);
}

halyard_status pack_on_cpu(const Call& call, Kernel kernel, const halyard_context& context,
                           char* values) {
  Resources resources(call, context, false);
  resources.pack_into = values;
  return run_once(call, kernel, resources);
}

halyard_status cpu_workspace(const Call& call, Kernel kernel, const halyard_context& context,
                             size_t& bytes, Strides strides) {
  Resources resources(call, context, true);
  Plan plan = plan_of(call, kernel);
  if (call.signature.window.is_declared != 0) {
    const Bands bands = choose_bands(call, kernel, plan);
    plan.shared_bytes = bands.shared_bytes, plan.task_bytes = bands.task_bytes;
  }
  const int64_t tiles = most_staging_bytes(call, plan);
  if (tiles > 0 && (strides == Strides::any || plan.is_column_major() || needs_staging(call)))
    plan.task_bytes += std::exchange(plan.shared_bytes, 0) + tiles;
  Frame frame{};
  resources.plan(frame, plan);
  bytes = resources.workspace_bytes();
  return resources.status;
}

}  // namespace halyard::runtime
