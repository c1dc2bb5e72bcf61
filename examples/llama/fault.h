#pragma once

#include <stdexcept>
#include <string>

inline void require(bool condition, const std::string& fault) {
  if (!condition) throw std::runtime_error(fault);
}
