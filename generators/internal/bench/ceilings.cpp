// Measures a machine's ceilings, with operators that do nothing but move bytes or multiply.
#include "dsl/internal/driver/catalog.h"
#include "dsl/math.h"
#include "dsl/op.h"
#include "dsl/schedule.h"
#include "generators/internal/bench/report.h"
#include "generators/internal/tuned.h"

namespace halyard::internal {
namespace {

// Memory gives more to several streams than to one.
constexpr int kStreams = 4;
constexpr int kOperands = 48;
constexpr int64_t kColumns = 1024;

void share_columns(Schedule& s, const Name& stage, const Name& columns) {
  s.gpu_blocks(s.get_loops()[stage]["row"]);
  s.gpu_threads(s.vectorize(columns, s.lanes()), 256);
}

// Reads and writes. In place, a line is fetched only once for both.
CatalogEntry moving(bool in_place) {
  const auto algorithm = [=](Op& op) {
    auto x = in_place ? op.inout("x", "[R, N]") : op.input("x", "[R, N]");
    auto y = in_place ? x : op.output("y", "[R, N]");
    auto [row, col] = op.loops("row", "col");
    op.stage("moved", y)(row, col) = -x(row, col);
  };
  const auto on_cpu = [](Schedule& s) {
    s.prefetch("x", "moved.row");
    s.parallel("moved.row");
    s.vectorize("moved.col", 4 * s.lanes());
    s.stream("moved");
  };
  return {"moving", algorithm, on_cpu, [](Schedule& s) { share_columns(s, "moved", "moved.col"); }};
}

CatalogEntry reading() {
  const auto algorithm = [](Op& op) {
    auto x = op.input("x", fmt::format("[R, {}, K, N]", kStreams));
    auto y = op.output("y", "[R]");
    auto row = op.loop("row");
    auto k = op.reduce("k", "K"), col = op.reduce("col", "N");
    Halide::Expr term = x(row, 0, k, col);
    for (int i = 1; i < kStreams; ++i) term += x(row, i, k, col);
    auto sum = op.stage("sum");
    sum(row) += term;
    y(row) = sum(row);
  };
  const auto on_cpu = [](Schedule& s) {
    s.parallel("y.row");
    s.compute_at("sum", "y.row");
    s.vectorize("sum.col", 4 * s.lanes());
  };
  const auto on_gpu = [](Schedule& s) {
    s.gpu_blocks("y.row");
    s.compute_at("sum", "y.row");
    s.gpu_spread(s.vectorize("sum.col", s.lanes()), 256);
  };
  return {"reading", algorithm, on_cpu, on_gpu};
}

// Many times the same tile of a product, which stays in registers. Its operands stay in the nearest
// cache.
CatalogEntry multiplying(int rows, int cols) {
  const auto algorithm = [=](Op& op) {
    op.param("tiles", required);
    auto x = op.input("x", fmt::format("[K, {}]", kOperands));
    auto y = op.output("y", fmt::format("[tiles, {}, {}]", rows, cols));
    auto [tile, row, col] = op.loops("tile", "row", "col");
    auto k = op.reduce("k", "K");
    auto sum = op.stage("sum");
    sum(tile, row, col) += product(x(k, cols + row), x(k, col));
    y(tile, row, col) = sum(tile, row, col);
  };
  const auto in_registers = [](Schedule& s, const Name& tile) {
    s.compute_at("sum", tile);
    s.reorder("sum.k", "sum.row", "sum.col");
    for (const std::string stage : {"sum", "y"}) {
      s.unroll(stage + ".row");
      s.unroll(s.vectorize(stage + ".col", s.lanes()));
    }
  };
  const auto on_cpu = [=](Schedule& s) {
    s.parallel("y.tile");
    in_registers(s, "y.tile");
  };
  return {"multiplying", algorithm, on_cpu,
          [=](Schedule& s) { in_registers(s, s.gpu_tile("y.tile", 128)[1]); }};
}

// Calls for each second. A ceiling is the best that was seen.
double rate(const CatalogEntry& probe, const std::vector<int64_t>& shape, const Machine& machine,
            const std::map<std::string, Setting>& params = {}) {
  Row row{};
  row.problem = make_problem(probe.interface(), {{"x", {f32, shape}}}, params);
  Subject subject = subject_of(probe, row, machine.backend, 0);
  subject.machine.threads = machine.threads;
  const Candidate built = subject.build(Space::Point(subject.space.knobs.size()));
  if (built.status != Record::Status::ok) fail("{}", built.message);
  return 1 / quantile(race(row.problem, subject.machine, {built.kernel}, {5, 40, 0.3})[0], 0);
}

double peak_flops(const Machine& machine, int64_t threads) {
  // On a CPU, twelve vectors: two units with a latency of four need eight in flight.
  const bool on_cpu = machine.backend == Backend::cpu;
  const int rows = on_cpu ? 6 : 8, cols = on_cpu ? host_target().vector_bytes() / 2 : 8;
  const int64_t tiles = on_cpu ? 512 * threads : 1 << 16, depth = on_cpu ? 128 : 256;
  return static_cast<double>(2 * tiles * rows * cols * depth) *
         rate(multiplying(rows, cols), {depth, kOperands}, machine,
              {{"tiles", std::to_string(tiles)}});
}

double best_bandwidth(int64_t bytes, const Machine& machine) {
  const int64_t rows = std::max<int64_t>(bytes / 4 / kColumns / 128, 1) * 128;
  const auto moved = static_cast<double>(4 * rows * kColumns);
  const int64_t depth = std::clamp<int64_t>(rows / kStreams / 2048, 1, 16);
  return moved *
         std::max({rate(moving(false), {rows / 2, kColumns}, machine),
                   2 * rate(moving(true), {rows, kColumns}, machine),
                   rate(reading(), {rows / kStreams / depth, kStreams, depth, kColumns}, machine)});
}

}  // namespace

Ceilings measure_ceilings(const Machine& machine, const DeviceInfo& device) {
  return within("measuring the ceilings", [&] {
    const bool on_cpu = machine.backend == Backend::cpu;
    const int64_t threads = machine.threads > 0 ? machine.threads : runtime::this_cpu().threads;
    Ceilings ceilings{};
    ceilings.flops = peak_flops(machine, threads);
    ceilings.memory_bytes =
        best_bandwidth(std::max<int64_t>(16 * device.cache_bytes, 1 << 28), machine);
    // A CPU's cores have nearer caches of their own.
    ceilings.cache_bytes =
        std::max({ceilings.memory_bytes, best_bandwidth(device.cache_bytes / 4, machine),
                  on_cpu ? best_bandwidth(threads << 18, machine) : 0});
    return ceilings;
  });
}

}  // namespace halyard::internal
