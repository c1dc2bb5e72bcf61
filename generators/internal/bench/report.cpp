#include "generators/internal/bench/report.h"

#include "generators/internal/measure/child.h"

namespace halyard::internal {
namespace {

// From the first quartile to the third, as a share of the median.
double spread(const Samples& samples) {
  return (quantile(samples, 0.75) - quantile(samples, 0.25)) / median(samples);
}

std::string billions(double value) {
  return fmt::format("{:.{}f}", value / 1e9, value < 1e10 ? 1 : 0);
}

Json json_of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::none: return nullptr;
    case Value::Kind::boolean: return value.truth();
    case Value::Kind::integer: return value.integer();
    case Value::Kind::real: return value.number();
    case Value::Kind::string: return value.string();
    default: break;
  }
  Json items = Json::array();
  for (const Value& item : value.items()) items.push_back(json_of(item));
  return items;
}

Json json_of(const Row& row) {
  Json tensors = Json::object(), params = Json::object();
  const runtime::Signature& signature = row.problem.signature;
  for (int t = 0; t < signature.tensors.count; ++t) {
    if (const auto& tensor = row.problem.tensors[t])
      tensors[signature.text(signature.tensors[t].name)] = {{"dtype", name_of(tensor->dtype)},
                                                            {"shape", tensor->shape}};
  }
  for (const auto& [name, value] : row.params) params[name] = json_of(value);
  return {{"op", row.op},
          {"family", row.family},
          {"label", row.label},
          {"dtype", name_of(row.dtype)},
          {"tensors", tensors},
          {"params", params},
          {"packed", row.problem.packed},
          {"flops", row.cost.flops},
          {"bytes", row.cost.bytes}};
}

}  // namespace

bool Report::fits_in_cache(const Row& row) const {
  // A call may touch only some of a tensor, such as a table.
  return std::min(row.cost.bytes, row.problem.bytes()) <= static_cast<double>(device.cache_bytes);
}

double Report::bandwidth(const Row& row) const {
  return fits_in_cache(row) ? ceilings.cache_bytes : ceilings.memory_bytes;
}

double Report::share(const Measured& m) const {
  const Cost& cost = m.row.cost;
  return std::max(cost.flops / ceilings.flops, cost.bytes / bandwidth(m.row)) / median(m.samples);
}

std::string Report::machine_text() const {
  return fmt::format(
      "{} ({}): {} GFLOP/s in f32, {} GB/s from memory, {} GB/s from its {:.0f} MiB of cache",
      device.name, target, billions(ceilings.flops), billions(ceilings.memory_bytes),
      billions(ceilings.cache_bytes), static_cast<double>(device.cache_bytes) / (1 << 20));
}

std::vector<std::string> Report::headings() const {
  std::vector<std::string> all = {"operator", "workload", "type",     "median",   "spread",
                                  "GB/s",     "GFLOP/s",  "roofline", "bound by", "in cache"};
  if (std::ranges::any_of(rows, [](const Measured& m) { return m.gain > 0; }))
    all.emplace_back("tuned");
  return all;
}

std::vector<std::string> Report::cells(const Measured& m) const {
  const Row& row = m.row;
  std::vector<std::string> all = {row.op, row.label, name_of(row.dtype), "failed"};
  if (!m.samples.empty()) {
    const double seconds = median(m.samples);
    const bool by_arithmetic = row.cost.flops / ceilings.flops > row.cost.bytes / bandwidth(row);
    all.back() = duration_text(seconds);
    all.insert(all.end(),
               {fmt::format("{:.1f}%", 100 * spread(m.samples)), billions(row.cost.bytes / seconds),
                billions(row.cost.flops / seconds), fmt::format("{:.0f}%", 100 * share(m)),
                by_arithmetic ? "flops" : "bytes", fits_in_cache(row) ? "yes" : "no"});
    if (m.gain > 0) all.push_back(fmt::format("{:.2f}x", m.gain));
  }
  all.resize(headings().size(), "-");
  return all;
}

std::string table_text(const std::vector<std::vector<std::string>>& lines) {
  std::vector<size_t> widths(lines[0].size());
  for (const auto& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::string text;
  for (const auto& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      text += i < kTextColumns ? fmt::format("{:<{}}", line[i], widths[i])
                               : fmt::format("{:>{}}", line[i], widths[i]);
      text += i + 1 < line.size() ? "  " : "\n";
    }
  }
  return text;
}

std::string json_text(const Report& report) {
  Json json = {{"version", 1}};
  if (!report.target.empty()) {
    json.update({{"target", report.target},
                 {"device", report.device.name},
                 {"cache_bytes", report.device.cache_bytes},
                 {"peak_gflops", report.ceilings.flops / 1e9},
                 {"memory_gbps", report.ceilings.memory_bytes / 1e9},
                 {"cache_gbps", report.ceilings.cache_bytes / 1e9}});
  }
  for (const Measured& m : report.rows) {
    Json row = json_of(m.row);
    if (!m.fault.empty()) row["fault"] = m.fault;
    if (m.gain > 0) row["gain"] = m.gain;
    if (!m.samples.empty()) {
      const double seconds = median(m.samples);
      row.update({{"seconds", seconds},
                  {"spread", spread(m.samples)},
                  {"gbps", m.row.cost.bytes / seconds / 1e9},
                  {"gflops", m.row.cost.flops / seconds / 1e9},
                  {"roofline_share", report.share(m)},
                  {"in_cache", report.fits_in_cache(m.row)},
                  {"samples", m.samples}});
    }
    json["rows"].push_back(row);
  }
  return to_text(json, 1) + "\n";
}

}  // namespace halyard::internal
