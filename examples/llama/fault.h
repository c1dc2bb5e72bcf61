#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

inline void require(bool condition, const std::string& fault) {
  if (!condition) throw std::runtime_error(fault);
}

// Just after a call that sets errno if it fails.
inline void require_reading(bool succeeded, const std::string& path) {
  if (const int cause = errno; !succeeded)
    throw std::system_error(cause, std::generic_category(), "cannot read " + path);
}
