// What the example needs of the system. Every path is in UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

inline std::filesystem::path native(const std::string& path) {
  return std::u8string(path.begin(), path.end());
}

// Those after the program's name.
std::vector<std::string> arguments_of(int argc, char** argv);

// The file stays mapped until the program ends.
std::string_view map_file(const std::string& path, size_t size);
// Lets go of the memory that reading these bytes of a mapped file has taken. They can still be
// read.
void release_pages(std::string_view bytes);

// It is never freed.
void* allocate_pages(size_t bytes);
