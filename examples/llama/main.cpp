// Continues each line of token ids on standard input, greedily. chat.py puts a tokenizer in front.
#include <chrono>
#include <iostream>
#include <iterator>
#include <memory>
#include <sstream>

#include "model.h"
#ifdef LLAMA_CUDA
#include "cuda_device.h"
#endif

namespace {

constexpr const char* kUsage =
    "usage: llama CHECKPOINT [--dtype f32|f16|bf16] [--device cpu|cuda] [--threads N]\n"
    "             [--context TOKENS] [--steps TOKENS] [--stop 'ID...']";

std::vector<int64_t> numbers_in(const std::string& text) {
  std::istringstream words(text);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; !(words >> std::ws).eof(); numbers.push_back(number))
    require(static_cast<bool>(words >> number), "'" + text + "' is not whole numbers");
  return numbers;
}

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
#ifdef LLAMA_CUDA
  if (name == "cuda") return std::make_unique<Cuda>();
#endif
  require(name == "cpu", name == "cuda" ? "build with -DLLAMA_CUDA=ON" : kUsage);
  return std::make_unique<Cpu>(threads);
}

void run(const std::vector<std::string>& words) {
  std::map<std::string, std::string> flags = {{"--dtype", "bf16"}, {"--device", "cpu"},
                                              {"--threads", "0"},  {"--context", "2048"},
                                              {"--steps", "256"},  {"--stop", ""}};
  require(words.size() % 2 == 1 && !words[0].starts_with("-"), kUsage);
  for (size_t i = 1; i < words.size(); i += 2) {
    require(flags.contains(words[i]), kUsage);
    flags[words[i]] = words[i + 1];
  }
  const auto count = [&](const std::string& flag, int least) {
    const std::vector<int64_t> given = numbers_in(flags[flag]);
    require(given.size() == 1 && given[0] >= least && given[0] <= 1 << 20,
            flag + " is out of range");
    return given[0];
  };
  const std::map<std::string, DLDataType> types = {{"f32", kF32}, {"f16", kF16}, {"bf16", kBf16}};
  require(types.contains(flags["--dtype"]), kUsage);
  const int64_t context = count("--context", 1), steps = count("--steps", 1);
  const std::vector<int64_t> stop = numbers_in(flags["--stop"]);

  const std::unique_ptr<Device> device = open_device(flags["--device"], count("--threads", 0));
  Model model(Checkpoint(words[0]), *device, types.at(flags["--dtype"]), context);
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<int64_t> prompt = numbers_in(line);
    require(!prompt.empty(), "a prompt has no tokens");
    const auto now = std::chrono::steady_clock::now;
    const auto start = now();
    model.clear();
    int64_t token = model.extend(prompt), decoded = 0;
    const auto first = now();
    const int64_t most = std::min(steps - 1, context - std::ssize(prompt));
    for (; std::ranges::count(stop, token) == 0; ++decoded) {
      std::cout << token << ' ' << std::flush;
      if (decoded == most) break;
      token = model.extend({&token, 1});
    }
    const std::chrono::duration<double> reading = first - start, writing = now() - first;
    std::cout << '\n' << std::flush;
    std::cerr << "read " << prompt.size() << " tokens in " << reading.count() << " s, and decoded "
              << decoded << " in " << writing.count() << " s\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "llama: " << error.what() << '\n';
    return 1;
  }
}
