// Each of our parsers, as a function of any bytes. It may throw an Error, and do nothing worse.
#pragma once

#include <map>
#include <string>

namespace halyard::test {

using Parser = void (*)(const std::string& bytes);
const std::map<std::string, Parser>& parsers();

}  // namespace halyard::test
