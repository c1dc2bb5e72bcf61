#include "generators/internal/manifest/yaml.h"

#include <yaml-cpp/depthguard.h>

#include <sstream>

namespace halyard::internal {
namespace {

constexpr int kMaxMergeDepth = 8;

}  // namespace

Field::Field(const YAML::Node& node, std::string subject, int line,
             std::shared_ptr<Document> document)
    : subject(std::move(subject)), line(line), node_(node), document_(std::move(document)) {
  // An alias to a long scalar costs as much as several nodes.
  document_->visits += 1 + (node.IsScalar() ? node.Scalar().size() / 16 : 0);
  if (document_->visits > kMaxNodes) throw TooManyNodes{line};
}

std::optional<Field> Field::load(std::string_view bytes, std::string subject, Faults& faults) {
  try {
    std::istringstream text(decode_text(bytes));
    // Load() would pass over whatever follows the first document.
    const YAML::Node root = YAML::Load(text);
    Field field(root, std::move(subject), 1, std::make_shared<Document>(Document{faults}));
    const std::string whole = text.str();
    const size_t next = whole.find("\n---", std::max(root.Mark().pos, 0));
    if (next != std::string::npos && !trimmed(whole.substr(next + 4)).empty())
      faults.add(2 + static_cast<int>(std::count(whole.data(), whole.data() + next, '\n')),
                 "a second YAML document starts here, and a manifest has one");
    return field;
  } catch (const YAML::DeepRecursion& e) {
    faults.add(e.mark.line + 1, "it is nested too deep");
  } catch (const YAML::Exception& e) {
    faults.add(e.mark.line + 1, "not valid YAML: " + quote(e.msg));
  } catch (const Error& e) {
    faults.add(1, e.what());
  }
  return {};
}

Field Field::child(const YAML::Node& node, const YAML::Node& place, const std::string& key) const {
  const std::string shown = quote(key);
  Field made(node,
             key.empty()
                 ? subject
                 : subject + (subject.empty() ? "" : ": ") + shown.substr(1, shown.size() - 2),
             place.Mark().is_null() ? line : place.Mark().line + 1, document_);
  made.name = key;
  return made;
}

std::string Field::text() const {
  if (!node_.IsScalar()) fail("expected a word or a number");
  return node_.Scalar();
}

std::vector<Field> Field::items() const {
  if (!is_list()) fail("expected a list");
  std::vector<Field> all;
  for (const YAML::Node& item : node_) all.push_back(child(item, item, ""));
  return all;
}

void Field::add_members(const YAML::Node& node, int depth, std::set<std::string>& seen,
                        std::vector<Field>& all) const {
  if (!node.IsMap()) fail("expected a mapping of keys to values");
  if (depth > kMaxMergeDepth) fail("<< is nested more than {} deep", kMaxMergeDepth);
  std::vector<Field> merged;
  for (const auto& pair : node) {
    const Field member = child(pair.second, pair.first, child(pair.first, pair.first, "").text());
    if (member.name == "<<") {
      for (const Field& other : member.is_list() ? member.items() : std::vector{member})
        merged.push_back(other);
    } else if (seen.insert(member.name).second) {
      all.push_back(member);
    } else if (depth == 0) {
      member.fault("it is given twice");
    }
  }
  for (const Field& other : merged) add_members(other.node_, depth + 1, seen, all);
}

std::vector<Field> Field::members() const {
  std::set<std::string> seen;
  std::vector<Field> all;
  add_members(node_, 0, seen, all);
  return all;
}

void Field::fault(const std::string& message) const {
  ++document_->failures;
  document_->faults.add(line, subject.empty() ? message : subject + ": " + message);
}

bool Field::attempt(const std::function<void()>& f) const {
  const size_t before = document_->failures;
  try {
    f();
  } catch (const Error& e) {
    fault(e.what());
  }
  return document_->failures == before;
}

bool Field::read(const std::vector<Key>& keys,
                 const std::function<void(const Field&)>& other) const {
  return attempt([&] {
    std::set<std::string> given;
    for (const Field& member : members()) {
      member.attempt([&] {
        const int k = index_of(keys, lower_case(member.name));
        if (k < 0 && other) return other(member);
        if (k < 0) throw Error(unknown("key", member.name, names_of(keys)));
        if (!given.insert(keys[k].name).second) fail("it is given twice");
        keys[k].read(member);
      });
    }
    for (const Key& key : keys) {
      if (key.required && !given.contains(key.name)) fault(key.name + " is missing");
    }
  });
}

void Field::each(const std::function<void(const Field&)>& f) const {
  if (is_null()) return;
  for (const Field& item : items()) item.attempt([&] { f(item); });
}

}  // namespace halyard::internal
