// Reads YAML against a schema, and notes each fault with its line.
#pragma once

#include <yaml-cpp/yaml.h>

#include "generators/internal/manifest/manifest.h"

namespace halyard::internal {

// A node of the document, and what messages call it.
class Field {
 public:
  // None if the text is not YAML.
  static std::optional<Field> load(std::string_view bytes, std::string subject, Faults& faults);

  // Each throws for a node of another kind.
  std::string text() const;
  std::vector<Field> items() const;
  // With those that `<<` merges in. Of a key that is there twice, the first.
  std::vector<Field> members() const;

  bool is_null() const { return node_.IsNull(); }
  bool is_list() const { return node_.IsSequence(); }
  bool is_mapping() const { return node_.IsMap(); }
  void fault(const std::string& message) const;
  // Notes an Error from f as a fault here, and says whether there was none.
  bool attempt(const std::function<void()>& f) const;

  struct Key {
    std::string name;
    std::function<void(const Field&)> read;
    bool required = true;
  };
  // Reads each member of a mapping whose keys are these, in any letter case. With `other`, any
  // other key goes there. Says whether there was no fault.
  bool read(const std::vector<Key>& keys,
            const std::function<void(const Field&)>& other = {}) const;
  // The same for each item of a list, of which null has none.
  void each(const std::function<void(const Field&)>& f) const;

  std::string name;  // its key
  std::string subject;
  int line;

 private:
  struct Document {
    Faults& faults;
    size_t visits = 0, failures = 0;
  };

  Field(const YAML::Node& node, std::string subject, int line, std::shared_ptr<Document> document);
  Field child(const YAML::Node& node, const YAML::Node& place, const std::string& key) const;
  void add_members(const YAML::Node& node, int depth, std::set<std::string>& seen,
                   std::vector<Field>& all) const;

  YAML::Node node_;
  std::shared_ptr<Document> document_;
};

// What reading throws, past every attempt(), when aliases have made a document too large.
struct TooManyNodes {
  int line;
};
constexpr size_t kMaxNodes = 200'000;

}  // namespace halyard::internal
