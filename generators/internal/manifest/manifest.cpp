#include "generators/internal/manifest/manifest.h"

#include <ranges>

#include "generators/internal/manifest/yaml.h"

namespace halyard::internal {
namespace {

constexpr int kVersion = 1;
constexpr bool kOptional = false;

bool read_bool(const Field& field) { return parse_bool("it", field.text()); }

// "float32", "{float16, bfloat16}", "float16 | bfloat16", or a list. Without quotes, YAML
// takes the second for a mapping.
std::vector<DType> read_dtypes(const Field& field) {
  std::vector<DType> all;
  const auto add = [&](std::string_view word) {
    const DType dtype = parse_dtype(word);
    if (std::ranges::count(all, dtype) == 0) all.push_back(dtype);
  };
  if (field.is_list()) {
    for (const Field& item : field.items()) add(item.text());
  } else if (field.is_mapping()) {
    for (const Field& member : field.members()) add(member.name);
  } else {
    std::string text(trimmed(field.text()));
    if (text.starts_with('{') && text.ends_with('}')) text = text.substr(1, text.size() - 2);
    std::ranges::replace(text, '|', ',');
    for (const auto word : std::views::split(text, ',')) add({word.begin(), word.end()});
  }
  if (all.empty()) fail("it names no type");
  return all;
}

// Without quotes, YAML takes "[M, N]" for a list.
std::string flat_text(const Field& field) {
  if (!field.is_list()) return field.text();
  std::vector<std::string> words;
  for (const Field& item : field.items()) words.push_back(item.text());
  return fmt::format("[{}]", fmt::join(words, ", "));
}

Formula read_formula(const Field& field) {
  const std::string text = flat_text(field);
  return {text, within(quote(text), [&] { return Expression::parse(text); }), field.line};
}

Setting read_setting(const Field& field) {
  return field.is_null() || flat_text(field) == "None" ? "" : flat_text(field);
}

std::string read_name(const Field& field) {
  std::string name = field.text();
  check_name("the", name);
  return name;
}

std::vector<TensorEntry> read_tensors(const Field& list) {
  std::vector<TensorEntry> all;
  list.each([&](const Field& field) {
    TensorEntry& t = all.emplace_back();
    t.line = field.line;
    field.read({{"name", [&](const Field& f) { t.name = read_name(f); }},
                {"dtype", [&](const Field& f) { t.dtypes = {read_dtypes(f), f.line}; }},
                {"shape", [&](const Field& f) { t.shape = read_formula(f); }},
                {"optional", [&](const Field& f) { t.optional = read_bool(f); }, kOptional}});
    if (!t.name.empty() && &all[index_of(all, t.name)] != &t) fail("{} is given twice", t.name);
  });
  return all;
}

std::vector<ParamEntry> read_params(const Field& list) {
  std::vector<ParamEntry> all;
  list.each([&](const Field& field) {
    ParamEntry& p = all.emplace_back();
    p.line = field.line;
    field.read(
        {{"name", [&](const Field& f) { p.name = read_name(f); }},
         {"type", [&](const Field& f) { p.type = {lower_case(f.text()), f.line}; }},
         {"default", [&](const Field& f) { p.fallback = {read_setting(f), f.line}; }, kOptional}});
    if (!p.name.empty() && &all[index_of(all, p.name)] != &p) fail("{} is given twice", p.name);
  });
  return all;
}

std::vector<int64_t> read_shape(const Field& field) {
  std::vector<int64_t> shape;
  for (const Field& item : field.items()) {
    shape.push_back(parse_int("an extent", item.text()));
    if (shape.back() < 0) fail("an extent is {}", shape.back());
  }
  if (shape.size() > runtime::kMaxRank) fail("a tensor has at most {} axes", runtime::kMaxRank);
  return shape;
}

std::optional<Workload> read_workload(const Field& field) {
  Workload w;
  w.line = field.line;
  const auto read_label = [&](const Field& f) {
    w.label = f.text();
    if (quote(w.label).size() != w.label.size() + 2)
      fail("a label has at most 200 bytes, and no control characters");
  };
  const auto read_other = [&](const Field& f) {
    const std::string key = lower_case(f.name);
    const std::string tensor = f.name.substr(0, f.name.rfind('_'));
    if (key.ends_with("_shape")) {
      w.shapes[tensor] = read_shape(f);
    } else if (key.ends_with("_dtype")) {
      w.tensor_dtypes[tensor] = parse_dtype(f.text());
    } else {
      w.params[f.name] = read_setting(f);
    }
  };
  const bool sound =
      field.read({{"label", read_label, kOptional},
                  {"dtypes", [&](const Field& f) { w.dtypes = read_dtypes(f); }},
                  {"packed", [&](const Field& f) { w.packed = read_bool(f); }, kOptional}},
                 read_other);
  return sound ? std::optional(w) : std::nullopt;
}

void read_signature(const Field& field, Entry& e) {
  std::optional<Field> rules;
  e.has_signature =
      field.read({{"inputs", [&](const Field& f) { e.inputs = read_tensors(f); }},
                  {"outputs", [&](const Field& f) { e.outputs = read_tensors(f); }},
                  {"params", [&](const Field& f) { e.params = read_params(f); }, kOptional},
                  {"shape_rules", [&](const Field& f) { rules.emplace(f); }, kOptional}});
  if (!rules) return;
  rules->attempt(
      [&] { rules->each([&](const Field& f) { e.shape_rules.push_back(read_formula(f)); }); });
}

void read_workloads(const Field& list, Entry& e) {
  if (list.is_null() || list.items().empty()) fail("there are none");
  std::set<std::pair<std::string, DType>> labels;
  list.each([&](const Field& field) {
    const std::optional<Workload> workload = read_workload(field);
    if (!workload) return;
    e.workloads.push_back(*workload);
    for (const DType dtype : workload->dtypes) {
      if (!workload->label.empty() && !labels.emplace(workload->label, dtype).second)
        fail("the label {} is used twice", quote(workload->label));
    }
  });
}

void read_roofline(const Field& field, Entry& e) {
  const bool sound =
      field.read({{"flops", [&](const Field& f) { e.flops = read_formula(f); }, kOptional},
                  {"bytes", [&](const Field& f) { e.bytes = read_formula(f); }, kOptional},
                  {"func", [&](const Field& f) { e.func = {f.text(), f.line}; }, kOptional}});
  if (sound && (e.func ? e.flops || e.bytes : !e.flops || !e.bytes))
    fail("expected either flops and bytes, or func");
}

Entry read_entry(const Field& field) {
  Entry e;
  e.name = field.name;
  e.line = field.line;
  const auto read_path = [&](const Field& f) { e.sources.push_back({f.text(), f.line}); };
  const auto read_source = [&](const Field& f) {
    f.read({{"kernel", read_path, kOptional},
            {"op", read_path, kOptional},
            {"test", read_path, kOptional},
            {"bench", read_path, kOptional}});
  };
  field.read({{"family", [&](const Field& f) { e.family = f.text(); }},
              {"signature", [&](const Field& f) { read_signature(f, e); }},
              {"workloads", [&](const Field& f) { read_workloads(f, e); }},
              {"roofline", [&](const Field& f) { read_roofline(f, e); }},
              {"source", read_source}});
  return e;
}

// TileOPs has since dropped `ops`, and has given its entries other keys and forms.
bool has_newer_schema(const Field& root) {
  const auto has = [](const Field& field, std::string_view key) {
    return field.is_mapping() && std::ranges::any_of(field.members(), [&](const Field& member) {
             return lower_case(member.name) == key;
           });
  };
  const auto is_newer_entry = [&](const Field& entry) {
    return has(entry, "ref_api") || (has(entry, "status") && has(entry, "signature"));
  };
  return std::ranges::any_of(root.members(), [&](const Field& member) {
    if (lower_case(member.name) != "ops") return has(member, "signature");
    return member.is_mapping() && std::ranges::any_of(member.members(), is_newer_entry);
  });
}

void read_document(std::string_view bytes, Faults& faults,
                   const std::function<void(const Field&)>& read) {
  if (bytes.size() > kMaxManifestBytes)
    return faults.add(1, fmt::format("it is larger than {} bytes", kMaxManifestBytes));
  try {
    if (const std::optional<Field> root = Field::load(bytes, "", faults))
      root->attempt([&] { read(*root); });
  } catch (const TooManyNodes& e) {
    faults.add(e.line, fmt::format("with its aliases, it has more than {} values", kMaxNodes));
  }
}

}  // namespace

void Faults::add(int line, const std::string& message, bool is_warning) {
  all_.emplace(line, is_warning, message);
}

size_t Faults::errors() const {
  return std::ranges::count_if(all_, [](const auto& fault) { return !std::get<bool>(fault); });
}

std::string Faults::text(bool with_warnings) const {
  std::string text;
  for (const auto& [line, is_warning, message] : all_) {
    if (is_warning && !with_warnings) continue;
    text += fmt::format("{}:{}: {}: {}\n", file_, line, is_warning ? "warning" : "error", message);
  }
  return text;
}

std::string Entry::op() const {
  return name.ends_with("_fwd") ? name.substr(0, name.size() - 4) : name;
}

Manifest parse_manifest(std::string_view bytes, Faults& faults) {
  Manifest manifest;
  const auto read_ops = [&](const Field& ops) {
    manifest.line = ops.line;
    Field unnamed = ops;
    unnamed.subject.clear();
    for (const Field& field : unnamed.members()) {
      if (field.attempt([&] { check_name("an entry's", field.name); }))
        manifest.entries.push_back(read_entry(field));
    }
  };
  read_document(bytes, faults, [&](const Field& root) {
    // Nothing else of a later version need make sense.
    for (const Field& member : root.members()) {
      if (lower_case(member.name) == "version" && parse_int("version", member.text()) != kVersion)
        return member.fault(fmt::format("this release reads version {}", kVersion));
    }
    if (has_newer_schema(root)) {
      return faults.add(1,
                        "this is TileOPs' newer schema, which Halyard does not read. It reads "
                        "the first one, in which the entries are under `ops`, and tensors and "
                        "parameters are lists: "
                        "see docs/manifest.md");
    }
    root.read({{"version", [](const Field&) {}, kOptional},
               {"project", [&](const Field& f) { manifest.project = f.text(); }, kOptional},
               {"ops", read_ops}});
  });
  return manifest;
}

std::optional<Workload> parse_workload(std::string_view text, Faults& faults) {
  std::optional<Workload> workload;
  read_document(text, faults, [&](const Field& root) { workload = read_workload(root); });
  return workload;
}

}  // namespace halyard::internal
