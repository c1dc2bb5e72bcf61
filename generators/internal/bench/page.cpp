// The report as one page, with no script and nothing to fetch.
#include <cmath>
#include <numbers>

#include "generators/internal/bench/report.h"

namespace halyard::internal {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --faint: #8883; --soft: #888; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1080px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin-bottom: 0; }
svg { width: 100%; }
svg text { fill: currentColor; font-size: 13px; }
.grid { stroke: var(--faint); }
.roof { fill: none; stroke: currentColor; stroke-width: 2; }
.cache { stroke-dasharray: 7 5; stroke-width: 1.25; }
circle { stroke-width: 1.5; opacity: .85; }
a:hover circle { r: 8; }
.note { color: var(--soft); }
.key span { margin-right: 1.2em; white-space: nowrap; }
.rows { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .2em .6em; border-bottom: 1px solid var(--faint); text-align: right; white-space: nowrap; }
th:nth-child(-n+3), td:nth-child(-n+3) { text-align: left; }
tr:target, tr:hover { background: var(--faint); }
)";

// Distinct on white and on black.
constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00",
                                 "#56b4e9", "#8e6bd6", "#a3a300", "#8c6d55", "#808080"};
constexpr double kWidth = 1000, kHeight = 560, kLeft = 64, kRight = 16, kTop = 12, kBottom = 48;

std::string escaped(std::string text) {
  using Change = std::pair<std::string_view, std::string_view>;
  for (const auto& [from, to] :
       {Change("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}})
    replace_all(text, from, to);
  return text;
}

// Logarithmic, over whole powers of ten.
struct Scale {
  Scale(const std::vector<double>& values, double from, double to)
      : low(static_cast<int>(std::floor(std::log10(std::ranges::min(values) / 1.2)))),
        high(static_cast<int>(std::ceil(std::log10(std::ranges::max(values) * 1.2)))),
        from(from),
        to(to) {}

  double operator()(double value) const {
    return std::lerp(from, to, (std::log10(value) - low) / (high - low));
  }

  int low, high;
  double from, to;
};

bool is_plotted(const Measured& m) {
  return !m.samples.empty() && m.row.cost.flops > 0 && m.row.cost.bytes > 0;
}
double intensity(const Measured& m) { return m.row.cost.flops / m.row.cost.bytes; }
double gflops(const Measured& m) { return m.row.cost.flops / median(m.samples) / 1e9; }

std::string axes(const Scale& x, const Scale& y) {
  std::string svg;
  for (int power = x.low; power <= x.high; ++power) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4:g}</text>)",
        x(std::pow(10, power)), y.from, y.to, y.from + 18, std::pow(10, power));
  }
  for (int power = y.low; power <= y.high; ++power) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text x="{3}" y="{0:.1f}" dy="4" text-anchor="end">{4:g}</text>)",
        y(std::pow(10, power)), x.from, x.to, x.from - 8, std::pow(10, power));
  }
  return svg + fmt::format(R"svg(<text x="{}" y="{}" text-anchor="middle">flops for each byte</text>
<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">GFLOP/s</text>)svg",
                           (x.from + x.to) / 2, kHeight - 6, (y.from + y.to) / 2);
}

std::string roof(const Scale& x, const Scale& y, double peak, double bandwidth, const char* name) {
  const double start = std::max(std::pow(10, x.low), std::pow(10, y.low) / bandwidth),
               ridge = peak / bandwidth;
  const double x0 = x(start), y0 = y(start * bandwidth);
  const double degrees = std::atan2(y(peak) - y0, x(ridge) - x0) * 180 / std::numbers::pi;
  return fmt::format(R"svg(<path class="roof {0}" d="M{1:.1f} {2:.1f}L{3:.1f} {4:.1f}H{5}"/>
<text transform="translate({1:.1f} {2:.1f}) rotate({6:.1f})" x="14" y="-7">{0}, {7:.0f} GB/s</text>)svg",
                     name, x0, y0, x(ridge), y(peak), x.to, degrees, bandwidth);
}

std::string plot(const Report& report) {
  const double peak = report.ceilings.flops / 1e9, memory = report.ceilings.memory_bytes / 1e9,
               cache = report.ceilings.cache_bytes / 1e9;
  std::vector<double> across = {peak / cache / 3, peak / memory * 3}, up = {peak, peak / 10};
  std::vector<std::string> families;
  for (const Measured& m : report.rows) {
    if (!is_plotted(m)) continue;
    across.push_back(intensity(m));
    up.push_back(gflops(m));
    if (std::ranges::count(families, m.row.family) == 0) families.push_back(m.row.family);
  }
  const auto colour = [&](const std::string& family) {
    return kColours[(std::ranges::find(families, family) - families.begin()) % kColours.size()];
  };
  const Scale x(across, kLeft, kWidth - kRight), y(up, kHeight - kBottom, kTop);
  std::string html = fmt::format(
      R"(<svg viewBox="0 0 {} {}" role="img" aria-label="The roofline plot">)", kWidth, kHeight);
  html += axes(x, y) + roof(x, y, peak, memory, "memory") + roof(x, y, peak, cache, "cache");
  html += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{:.0f} GFLOP/s</text>)",
                      x.to - 4, y(peak) - 7, peak);
  for (size_t i = 0; i < report.rows.size(); ++i) {
    const Measured& m = report.rows[i];
    if (!is_plotted(m)) continue;
    html += fmt::format(R"(
<a href="#row{}"><circle cx="{:.1f}" cy="{:.1f}" r="4.5" stroke="{}" fill="{}"><title>{}: {}, {:.0f}% of the roofline</title></circle></a>)",
                        i, x(intensity(m)), y(gflops(m)), colour(m.row.family),
                        report.fits_in_cache(m.row) ? "transparent" : colour(m.row.family),
                        escaped(m.row.title()), duration_text(median(m.samples)),
                        100 * report.share(m));
  }
  html += "</svg>\n<p class=\"key\">";
  for (const std::string& family : families)
    html += fmt::format(R"(<span><b style="color: {}">●</b> {}</span> )", colour(family),
                        escaped(family));
  return html + "</p>\n";
}

std::string table(const Report& report) {
  std::string html =
      fmt::format("<tr><th>{}</th></tr>\n", fmt::join(report.headings(), "</th><th>"));
  for (size_t i = 0; i < report.rows.size(); ++i) {
    html += fmt::format("<tr id=\"row{}\">", i);
    for (const std::string& cell : report.cells(report.rows[i]))
      html += "<td>" + escaped(cell) + "</td>";
    html += "</tr>\n";
  }
  return html;
}

}  // namespace

std::string html_text(const Report& report) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Halyard roofline</title>
<style>{}</style>
<h1>Halyard roofline</h1>
<p>{}.</p>
{}<p class="note">A hollow point fits in the cache, and is held against the dashed roof. Point at one to
name it, and click to go to its row. Rows with no arithmetic are only in the table. The spread is from
the first quartile to the third. A row can pass 100% if part of it stays in the cache, if it does less
work than its manifest counts, or if it uses a matrix unit.</p>
<div class="rows"><table>
{}</table></div>
</html>
)",
                     kStyle, escaped(report.machine_text()), plot(report), table(report));
}

}  // namespace halyard::internal
