#include "runtime/resources.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstring>

#include "runtime/cpu.h"
#include "runtime/pool.h"

namespace halyard::runtime {
namespace {

// A thread must have this many values to compute, a few microseconds' worth, to repay its start.
constexpr double kWorkPerThread = 65536;

// The smallest halyard_context that was ever released.
constexpr size_t kFirstContextSize = offsetof(halyard_context, workspace_size) + sizeof(size_t);

// One parallel loop. Each task has its own part of the iterations, the same from call to call, and
// takes half of what is left of it at a time. Then it helps with the others' parts.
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
  bool streaming;
  Part* parts;
  std::fenv_t environment;  // the caller's rounding and flushing, so that any thread gives its bits

  static void run_task(void* self, int32_t task) {
    const auto& loop = *static_cast<SharedLoop*>(self);
    Frame frame{loop.host, loop.scratch + (task * loop.task_bytes)};
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&loop.environment);
    for (int i = 0; i < loop.threads; ++i) {
      Part& part = loop.parts[(task + i) % loop.threads];
      const std::atomic_ref next(part.next);
      for (int begin = next.load(); begin < part.end;) {
        const int stop = begin + ((part.end - begin + 1) / 2);
        if (!next.compare_exchange_weak(begin, stop)) continue;
        for (; begin < stop; ++begin) loop.body(&frame, begin, loop.closure);
      }
    }
    if (loop.streaming) fence_streaming_stores();
    std::fesetenv(&own);
  }
};

}  // namespace

Resources::Resources(const Call& call, const halyard_context* context, bool query)
    : call_(call), query_(query) {
  if (context == nullptr) return;
  if (context->size < kFirstContextSize) {
    status_ = call.error()
                  .add("context.size is %zu: start from HALYARD_CONTEXT_INIT", context->size)
                  .invalid();
  } else if (context->threads < 0) {
    status_ = call.error().add("context.threads is %d", context->threads).invalid();
  } else {
    std::memcpy(&context_, context, std::min(context->size, sizeof context_));
  }
}

Verdict Resources::plan(Frame& frame, const Plan& plan) {
  // Every part of a call has the same plan.
  if (verdict_ == Verdict::stop) {
    status_ = provide(plan);
    if (status_ != HALYARD_OK || query_) return Verdict::stop;
    // An output that will not stay in the cache beside its input may as well go around it. In
    // place, the lines are in the cache already.
    const double stored = static_cast<double>(plan.stored_bytes) * parts_;
    const bool large = stored >= 0.375 * static_cast<double>(this_cpu().cache_bytes);
    verdict_ = large && !call_.in_place ? Verdict::run_streaming : Verdict::run;
  }
  frame.scratch = shared_;
  return verdict_;
}

halyard_status Resources::provide(const Plan& plan) {
  if (*plan.refusal != '\0') return call_.error().add("%s", plan.refusal).unsupported();

  const int most =
      std::min(context_.threads > 0 ? context_.threads : this_cpu().threads, kMaxThreads);
  const double useful = static_cast<double>(plan.work) / kWorkPerThread;
  threads_ = useful >= most ? most : std::max(static_cast<int>(useful), 1);
  if (plan.shared_bytes == 0 && plan.task_bytes == 0) return HALYARD_OK;

  task_bytes_ = plan.task_bytes;
  const size_t bytes = plan.shared_bytes + (threads_ * task_bytes_) + kScratchAlignment;
  workspace_bytes_ = bytes;
  if (query_) return HALYARD_OK;

  void* memory = context_.workspace;
  if (memory != nullptr && context_.workspace_size < bytes) {
    return call_.error()
        .add("the workspace has %zu bytes, and this call needs %zu", context_.workspace_size, bytes)
        .invalid();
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
  if (threads <= 1) {
    Frame frame{this, tasks_};
    for (int i = min; i < min + extent; ++i) body(&frame, i, closure);
    return;
  }
  std::array<SharedLoop::Part, kMaxThreads> parts;
  const auto boundary = [&](int64_t i) { return min + static_cast<int>(i * extent / threads); };
  for (int i = 0; i < threads; ++i) parts[i] = {boundary(i), boundary(i + 1)};
  SharedLoop loop{this, body, closure, threads, tasks_, task_bytes_, streaming(), parts.data(), {}};
  std::fegetenv(&loop.environment);
  const auto run = context_.parallel_for != nullptr ? context_.parallel_for : pool_parallel_for;
  run(context_.parallel_for_user, threads, SharedLoop::run_task, &loop);
}

}  // namespace halyard::runtime
