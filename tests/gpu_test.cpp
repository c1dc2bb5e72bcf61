// Embedding on GPUs, through the drivers' own APIs: streams, contexts, graphs and refusals.
#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "tests/support/library.h"

namespace halyard::test::gpu_test {
namespace {

using testing::HasSubstr;

// A problem whose tensors are on a device.
struct Job {
  Job(Device& device, Problem p, DType dtype = f32)
      : problem(std::move(p)),
        library(Library::of(problem.op, gpu_config(device.backend, dtype))),
        arguments(library.prepare(problem, Layout::against_start)),
        resident(device, arguments.tensors) {
    arguments.context = resident.context(library.workspace(arguments));
  }
  Job(Device& device, const std::string& op) : Job(device, problem_of_size(op, f32, 5, 256)) {}

  halyard_status call() const { return library.call(arguments); }

  // NAME_warm_up or NAME_release.
  halyard_status manage(const std::string& function, Backend backend) const {
    using Function = halyard_status (*)(const halyard_context*, int32_t);
    return reinterpret_cast<Function>(library.function(function))(&arguments.context,
                                                                  info(backend).device_type);
  }

  std::string fault(const Tensors& expected) const {
    resident.download();
    std::string faults;
    for (const auto& [name, values] : expected) {
      faults += mismatch(arguments.tensors.at(name)->values(), values);
      if (!arguments.tensors.at(name)->surroundings_intact()) faults += "wrote outside";
    }
    return faults;
  }
  std::string fault() const { return fault(reference(problem)); }
  std::string call_and_check() const {
    return call() == HALYARD_OK ? fault() : library.last_error();
  }

  bool wrote_nothing() const {
    resident.download();
    return std::ranges::all_of(library.outputs(), [&](const std::string& name) {
      return std::ranges::all_of(arguments.tensors.at(name)->values().data,
                                 [](double v) { return std::isnan(v); });
    });
  }

  void expect_refusal(const std::string& message, halyard_status status = HALYARD_INVALID) const {
    EXPECT_EQ(call(), status) << message;
    EXPECT_THAT(library.last_error(), HasSubstr(message));
    EXPECT_TRUE(wrote_nothing()) << message;
  }

  Problem problem;
  const Library& library;
  Arguments arguments;
  Resident resident;
};

class Gpu : public OnGpu {
 protected:
  static Device& device() { return device_of(GetParam()); }
};

TEST_P(Gpu, TakesALargeNumberOfRowsOrTokens) {
  constexpr int64_t kRows = 66000;
  std::mt19937 rng(1);
  Problem rope{"rope", {{"x", random_values({kRows, 1, 8}, f32, rng)}}};
  for (const char* table : {"cos", "sin"}) rope.inputs[table] = random_values({kRows, 4}, f32, rng);
  EXPECT_EQ(Job(device(), rope).call_and_check(), "");
  EXPECT_EQ(Job(device(), problem_of_size("rmsnorm", f32, kRows, 4)).call_and_check(), "");
}

TEST_P(Gpu, TakesALargeTensorOfMoreThan2To31Elements) {
  constexpr int64_t kStride = (int64_t{1} << 30) + 8, kWidth = 64, kBytes = 2 * kWidth;
  std::shared_ptr<void> memory;
  try {
    memory = device().allocate((4 * kStride) + kBytes);
  } catch (const std::exception& e) {
    GTEST_SKIP() << e.what();
  }
  Job job(device(), problem_of_size("rmsnorm", bf16, 3, kWidth), bf16);
  const Stored &x = *job.arguments.tensors["x"], &y = *job.arguments.tensors["y"];
  for (int row = 0; row < 3; ++row)
    device().upload(memory.get(), 2 * row * kStride, x.pages().begin() + (row * kBytes), kBytes);
  for (const char* name : {"x", "y"}) {
    job.arguments[name].data = memory.get();
    job.arguments[name].strides[0] = kStride;
  }
  ASSERT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  y.tensor.strides[0] = kWidth;
  for (int row = 0; row < 3; ++row)
    device().download(y.pages().begin() + (row * kBytes), memory.get(), 2 * row * kStride, kBytes);
  EXPECT_EQ(mismatch(y.values(), reference(job.problem)["y"]), "");
}

TEST_P(Gpu, APositionOutOfRangeMakesItsTokenNaN) {
  for (const int64_t width : {128, 6}) {
    std::mt19937 rng(1);
    Problem problem{
        "rope",
        {{"x", random_values({5, 2, width}, f32, rng)}, {"positions", Values({5}, DType::i64)}}};
    for (const char* table : {"cos", "sin"})
      problem.inputs[table] = random_values({3, width / 2}, f32, rng);
    Tensors expected = reference(problem);
    std::fill_n(expected["y"].data.begin() + (2 * width), 6 * width, NAN);
    problem.inputs["positions"].data = {0, 3, -1, 0x1p32, 0};
    const Job job(device(), problem);
    ASSERT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
    EXPECT_EQ(job.fault(expected), "");
  }
}

TEST_P(Gpu, ASlotOutOfRangeIsSkipped) {
  Problem problem = problem_of_size("cache_write", f32, 4, 128);
  problem.inputs["slots"].data = {-1, 2, -1, -1};
  const Tensors expected = reference(problem);
  problem.inputs["slots"].data = {7, 2, 0x1p32, 1e9};
  const Job job(device(), problem);
  ASSERT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  EXPECT_EQ(job.fault(expected), "");
}

TEST_P(Gpu, ThreadsWorkAtOnceInTheirOwnContextsAndInOne) {
  constexpr int kThreads = 4;
  const std::array own = {Device::open(GetParam()), Device::open(GetParam())};
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i)
    jobs.push_back(
        std::make_unique<Job>(*own[i % 2], problem_of_size("rmsnorm_bwd", f32, 3 + i, 64)));
  {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (const auto& job : jobs) {
      threads.emplace_back([&] {
        for (int i = 0; i < 10; ++i)
          EXPECT_EQ(job->call(), HALYARD_OK) << job->library.last_error();
      });
    }
  }
  for (const auto& job : jobs) EXPECT_EQ(job->fault(), "");
  for (const auto& job : jobs) EXPECT_EQ(job->manage("release", GetParam()), HALYARD_OK);
}

TEST_P(Gpu, WorksAfterAReleaseAndInAContextThatReplacesAnother) {
  for (int i = 0; i < 3; ++i) {
    const auto own = Device::open(GetParam());
    const Job job(*own, "rmsnorm");
    EXPECT_EQ(job.call_and_check(), "");
    EXPECT_EQ(job.manage("release", GetParam()), HALYARD_OK);
    job.resident.upload();
    EXPECT_EQ(job.call_and_check(), "");
  }
}

TEST_P(Gpu, RefusesWhatTheCpuDoes) {
  Job job(device(), "rmsnorm");
  const DLTensor x = job.arguments["x"];
  job.arguments["x"].data = job.arguments["y"].data;
  job.arguments["x"].byte_offset = 16;
  job.expect_refusal("y overlaps x without being the same view of it");
  job.arguments["x"] = x;
  job.arguments["x"].byte_offset = 2;
  job.expect_refusal("x is not aligned to its 4-byte type");
  job.arguments["x"].data = nullptr;
  job.expect_refusal("x has null data");
  job.arguments["x"] = x;
  job.arguments["weight"].device.device_type = kDLCPU;
  job.expect_refusal("weight is on DLPack device type 1, and x on type");
}

TEST_P(Gpu, RefusesATensorThatRunsOffItsMemory) {
  Job job(device(), "rmsnorm");
  job.arguments["y"].strides[0] = INT32_MAX;
  const halyard_status status = job.call();
  job.arguments["y"].strides[0] = 256;
  EXPECT_EQ(status, HALYARD_INVALID);
  EXPECT_THAT(job.library.last_error(),
              HasSubstr(GetParam() == Backend::cuda ? "y ends outside CUDA memory"
                                                    : "of a buffer that has"));
  EXPECT_TRUE(job.wrote_nothing());
}

TEST_P(Gpu, AllocatesNoWorkspace) {
  Job job(device(), "rmsnorm_bwd");
  EXPECT_EQ(job.arguments.context.workspace_size, 5 * 256 * sizeof(float));
  --job.arguments.context.workspace_size;
  job.expect_refusal("the workspace has 5119 bytes, and this call needs 5120");
  job.arguments.context.workspace = nullptr;
  job.expect_refusal("needs a workspace of 5120 bytes on the GPU");
}

// Only the kernel can see what the memory holds.
TEST_P(Gpu, WeightsThatWerePackedForAnotherShapeGiveNaN) {
  const Job other(device(), problem_of_size("linear_quantized", f32, 1, 512));
  const size_t bytes = other.library.packed_size(other.arguments);
  const std::shared_ptr<void> memory = device().allocate(bytes);
  EXPECT_EQ(other.library.pack(other.arguments, memory.get(), bytes - 1), HALYARD_INVALID);
  ASSERT_EQ(other.library.pack(other.arguments, memory.get(), bytes), HALYARD_OK);
  Job job(device(), problem_of_size("linear_quantized", f32, 1, 256));
  ASSERT_EQ(job.call_and_check(), "");
  job.arguments.packed = memory.get();
  ASSERT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  EXPECT_TRUE(job.wrote_nothing());
  job.arguments["y"].data = memory.get();
  EXPECT_EQ(job.call(), HALYARD_INVALID);
  EXPECT_THAT(job.library.last_error(), HasSubstr("packed overlaps y"));
}

ON_EACH_GPU(Gpu);

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(Backend::cuda);
    device = Device::open(Backend::cuda);
    stream = device->context.cuda_stream;
    device->must("cuCtxPushCurrent_v2", device->driver_context);
  }
  void TearDown() override {
    void* popped = nullptr;
    if (device) device->call("cuCtxPopCurrent_v2", &popped);
  }

  std::shared_ptr<Device> device;
  void* stream = nullptr;
};

// A capture fails if anything allocates, copies or waits.
TEST_F(Cuda, AfterAWarmUpEveryOperatorCanBeCapturedAndReplayed) {
  for (const std::string& op : kGpuOperators) {
    const Job job(*device, op);
    ASSERT_EQ(job.manage("warm_up", Backend::cuda), HALYARD_OK) << job.library.last_error();
    void *graph = nullptr, *replay = nullptr;
    device->must("cuStreamBeginCapture_v2", stream, 0);
    EXPECT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
    device->must("cuStreamEndCapture", stream, &graph);
    device->must("cuGraphInstantiateWithFlags", &replay, graph, uint64_t{0});
    EXPECT_NE(job.fault(), "") << op << " ran outside the graph";
    device->must("cuGraphLaunch", replay, stream);
    EXPECT_EQ(job.fault(), "") << op;
    device->must("cuGraphExecDestroy", replay);
    device->must("cuGraphDestroy", graph);
  }
}

TEST_F(Cuda, UsesTheStreamThatItIsGivenOrTheDefaultOne) {
  for (const bool given : {true, false}) {
    Job job(*device, "gate_add");
    void* other = nullptr;
    if (given) device->must("cuStreamCreate", &other, 1);
    job.arguments.context.cuda_stream = other;
    EXPECT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
    device->must("cuStreamSynchronize", other);
    EXPECT_EQ(job.fault(), "");
  }
}

TEST_F(Cuda, LeavesTheCurrentContextAsItWas) {
  const auto other = Device::open(Backend::cuda);
  EXPECT_EQ(Job(*other, "gate_add").call_and_check(), "");
  void* current = nullptr;
  device->must("cuCtxGetCurrent", &current);
  EXPECT_EQ(current, device->driver_context);
}

TEST_F(Cuda, NeedsAStreamOrACurrentContext) {
  Job job(*device, "gate_add");
  job.arguments.context.cuda_stream = nullptr;
  std::jthread([&] { job.expect_refusal("this thread has no current CUDA context"); }).join();
}

TEST_F(Cuda, SurvivesAResetOfThePrimaryContext) {
  const Library& library = Library::of("gate_add", gpu_config(Backend::cuda, f32));
  const Problem problem{
      "gate_add", {{"x", {{1}, f32, {3}}}, {"gate", {{1}, f32, {3}}}, {"branch", {{1}, f32, {3}}}}};
  for (int i = 0; i < 2; ++i) {
    void *primary = nullptr, *memory = nullptr;
    float value = 3;
    device->must("cuDevicePrimaryCtxRetain", &primary, 0);
    device->must("cuCtxPushCurrent_v2", primary);
    device->must("cuMemAlloc_v2", &memory, 2 * sizeof value);
    device->must("cuMemcpyHtoD_v2", memory, &value, sizeof value);
    const Arguments arguments = library.prepare(problem);
    for (const auto& [name, stored] : arguments.tensors) {
      stored->tensor.data = memory;
      stored->tensor.byte_offset = name == "y" ? sizeof value : 0;
      stored->tensor.device = {kDLCUDA, 0};
    }
    EXPECT_EQ(library.call(arguments), HALYARD_OK) << library.last_error();
    device->must("cuMemcpyDtoH_v2", &value, static_cast<char*>(memory) + sizeof value,
                 sizeof value);
    EXPECT_EQ(value, 12);
    device->must("cuCtxPopCurrent_v2", &primary);
    device->must("cuDevicePrimaryCtxRelease_v2", 0);
  }
}

TEST_F(Cuda, RefusesAHostPointer) {
  Job job(*device, "rmsnorm_bwd");
  void* const workspace = job.arguments.context.workspace;
  std::vector<char> host(job.arguments.context.workspace_size);
  job.arguments.context.workspace = host.data();
  job.expect_refusal("the workspace is not CUDA memory");
  job.arguments.context.workspace = workspace;
  job.arguments["x"].data = job.arguments.tensors["x"]->pages().begin();
  job.expect_refusal("rmsnorm_bwd: x is not CUDA memory");

  void* graph = nullptr;
  device->must("cuStreamBeginCapture_v2", stream, 0);
  EXPECT_EQ(job.call(), HALYARD_INVALID);
  device->must("cuStreamEndCapture", stream, &graph);
}

TEST_F(Cuda, TakesMemoryThatAGraphAllocates) {
  Job job(*device, "rmsnorm_bwd");
  halyard_context& context = job.arguments.context;
  ASSERT_EQ(job.manage("warm_up", Backend::cuda), HALYARD_OK);
  void *graph = nullptr, *replay = nullptr;
  device->must("cuStreamBeginCapture_v2", stream, 0);
  device->must("cuMemAllocAsync", &context.workspace, context.workspace_size, stream);
  EXPECT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  device->must("cuMemFreeAsync", context.workspace, stream);
  device->must("cuStreamEndCapture", stream, &graph);
  device->must("cuGraphInstantiateWithFlags", &replay, graph, uint64_t{0});
  device->must("cuGraphLaunch", replay, stream);
  EXPECT_EQ(job.fault(), "");
}

// The default stream may not be used while a stream that waits for it is being captured.
TEST_F(Cuda, AFailedLaunchGivesAStatus) {
  Job job(*device, "gate_add");
  ASSERT_EQ(job.manage("warm_up", Backend::cuda), HALYARD_OK);
  void *blocking = nullptr, *graph = nullptr;
  device->must("cuStreamCreate", &blocking, 0);
  device->must("cuStreamBeginCapture_v2", blocking, 0);
  job.arguments.context.cuda_stream = nullptr;
  EXPECT_EQ(job.call(), HALYARD_DEVICE_FAILED);
  EXPECT_THAT(job.library.last_error(), HasSubstr("failed with CUDA_ERROR_STREAM_CAPTURE"));
  device->call("cuStreamEndCapture", blocking, &graph);
  job.arguments.context.cuda_stream = stream;
  EXPECT_EQ(job.call_and_check(), "");
}

class Opencl : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(Backend::opencl);
    device = &device_of(Backend::opencl);
  }

  template <class... Arguments>
  std::shared_ptr<void> create(const char* function, const char* release,
                               Arguments... arguments) const {
    int error = 0;
    void* made = device->call<void*>(function, arguments..., &error);
    EXPECT_EQ(error, 0) << function;
    return {made, [=, this](void* object) { device->call(release, object); }};
  }

  Device* device = nullptr;
};

TEST_F(Opencl, NeedsAQueueOfTheBuffersContext) {
  Job job(*device, "gate_add");
  job.arguments.context.opencl_queue = nullptr;
  job.expect_refusal("context.opencl_queue is not set");
  const auto other = Device::open(Backend::opencl);
  job.arguments.context = other->context;
  job.expect_refusal("x belongs to another OpenCL context than the queue");
}

TEST_F(Opencl, HeedsABuffersAccessFlags) {
  constexpr uint64_t kWriteOnly = 2, kReadOnly = 4;
  const auto buffer = [&](uint64_t flags) {
    return create("clCreateBuffer", "clReleaseMemObject", device->driver_context, flags,
                  size_t{1} << 16, nullptr);
  };
  const auto write_only = buffer(kWriteOnly), read_only = buffer(kReadOnly);
  Job job(*device, "rmsnorm_bwd");
  job.arguments.context.workspace = write_only.get();
  job.expect_refusal("the workspace is in a write-only buffer");
  job.arguments["dx"].data = read_only.get();
  job.expect_refusal("dx is in a read-only buffer");
}

TEST_F(Opencl, SeesThroughSubBuffers) {
  constexpr unsigned kRegion = 0x1220;
  Job job(*device, "gate_add");
  void* const x = job.arguments["x"].data;
  const std::array<size_t, 2> whole = {0, 5120}, later = {1024, 5120};
  const auto part = [&](void* of, const auto& region) {
    return create("clCreateSubBuffer", "clReleaseMemObject", of, uint64_t{0}, kRegion,
                  region.data());
  };
  const auto shifted = part(job.arguments["y"].data, later), same = part(x, whole);
  job.arguments["x"].data = shifted.get();
  job.expect_refusal("y overlaps x");
  job.arguments["x"].data = same.get();
  EXPECT_EQ(job.call_and_check(), "");
  // OpenCL leaves it undefined to write a buffer while its own sub-buffer is read.
  job.arguments["y"].data = x;
  EXPECT_EQ(job.call(), HALYARD_INVALID);
  EXPECT_THAT(job.library.last_error(), HasSubstr("a buffer and its sub-buffer"));
}

TEST_F(Opencl, OrdersItsOwnLaunchesInAQueueThatIsOutOfOrder) {
  constexpr unsigned kQueueDevice = 0x1091;
  constexpr uint64_t kOutOfOrder = 1;
  void* id = nullptr;
  device->must("clGetCommandQueueInfo", device->context.opencl_queue, kQueueDevice, sizeof id, &id,
               nullptr);
  const auto queue = create("clCreateCommandQueue", "clReleaseCommandQueue", device->driver_context,
                            id, kOutOfOrder);
  Job job(*device, "rmsnorm_bwd");
  job.arguments.context.opencl_queue = queue.get();
  EXPECT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  device->must("clFinish", queue.get());
  EXPECT_EQ(job.fault(), "");
}

TEST_F(Opencl, ReturnsBeforeItsWorkRuns) {
  const Job job(*device, "gate_add");
  ASSERT_EQ(job.manage("warm_up", Backend::opencl), HALYARD_OK);
  const auto gate = create("clCreateUserEvent", "clReleaseEvent", device->driver_context);
  void* event = gate.get();
  device->must("clEnqueueBarrierWithWaitList", device->context.opencl_queue, 1, &event, nullptr);
  EXPECT_EQ(job.call(), HALYARD_OK) << job.library.last_error();
  device->must("clSetUserEventStatus", event, 0);
  EXPECT_EQ(job.fault(), "");
}

}  // namespace
}  // namespace halyard::test::gpu_test
