// Continues each line of token ids on standard input. chat.py puts a tokenizer in front.
#include <iostream>
#include <memory>
#include <sstream>

#include "server.h"
#ifdef LLAMA_CUDA
#include "cuda_device.h"
#endif

namespace {

constexpr const char* kUsage =
    "usage: llama CHECKPOINT [--dtype f32|f16|bf16] [--cache f32|f16|bf16] [--device cpu|cuda]\n"
    "             [--threads N] [--context TOKENS] [--steps TOKENS] [--stop 'ID...'] [--parallel "
    "N]\n"
    "             [--temperature T] [--top-k K] [--top-p P] [--min-p P] [--seed N] [--logits FILE]";

// The most tokens of prompts in one step.
constexpr int64_t kChunk = 512;

std::vector<int64_t> numbers_in(const std::string& text) {
  std::istringstream words(text);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; !(words >> std::ws).eof(); numbers.push_back(number))
    require(static_cast<bool>(words >> number), "'" + text + "' is not whole numbers");
  return numbers;
}

class Flags {
 public:
  explicit Flags(const std::vector<std::string>& words) {
    require(words.size() % 2 == 1 && !words[0].starts_with("-"), kUsage);
    for (size_t i = 1; i < words.size(); i += 2) {
      require(words[i].starts_with("--") &&
                  std::string_view(kUsage).find("[" + words[i] + " ") != std::string_view::npos,
              kUsage);
      given_[words[i]] = words[i + 1];
    }
  }

  bool has(const std::string& flag) const { return given_.contains(flag); }
  std::string text(const std::string& flag, const std::string& fallback) const {
    return has(flag) ? given_.at(flag) : fallback;
  }

  template <class T>
  T number(const std::string& flag, T fallback, T least, T most) const {
    if (!has(flag)) return fallback;
    std::istringstream words(given_.at(flag));
    T value{};
    require(words >> value && (words >> std::ws).eof() && value >= least && value <= most,
            flag + " is out of range");
    return value;
  }

  DLDataType type(const std::string& flag, DLDataType fallback) const {
    const std::map<std::string, DLDataType> types = {{"f32", kF32}, {"f16", kF16}, {"bf16", kBf16}};
    require(!has(flag) || types.contains(given_.at(flag)), kUsage);
    return has(flag) ? types.at(given_.at(flag)) : fallback;
  }

 private:
  std::map<std::string, std::string> given_;
};

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
#ifdef LLAMA_CUDA
  if (name == "cuda") return std::make_unique<Cuda>();
#endif
  require(name == "cpu", name == "cuda" ? "build with -DLLAMA_CUDA=ON" : kUsage);
  return std::make_unique<Cpu>(threads);
}

// A GGUF file runs as llama.cpp runs it: in f32, with its cache in f16.
ModelOptions options_for(const Flags& flags, bool is_gguf) {
  ModelOptions options{
      flags.type("--dtype", is_gguf ? kF32 : kBf16), {}, {}, llm_sample_defaults()};
  options.cache_dtype =
      flags.type("--cache", is_gguf && options.dtype == kF32 ? kF16 : options.dtype);
  require(options.dtype == kF32 || options.cache_dtype == options.dtype,
          "--cache can differ from --dtype only if that is f32");
  const auto sequences = flags.number<int64_t>("--parallel", 1, 1, kChunk);
  require(sequences == 1 || !flags.has("--logits"), "--logits cannot go with --parallel");
  options.limits = {sequences, flags.number<int64_t>("--context", 2048, 1, 1 << 20), kChunk,
                    flags.has("--logits") ? kChunk : sequences};
  options.sampling.temperature = flags.number("--temperature", 0.0, 0.0, 1e9);
  options.sampling.top_k = flags.number<int64_t>("--top-k", 0, 0, 1 << 30);
  options.sampling.top_p = flags.number("--top-p", 1.0, 0.0, 1.0);
  options.sampling.min_p = flags.number("--min-p", 0.0, 0.0, 1.0);
  return options;
}

// The answers are in the order of the prompts, and the first one's tokens are written as they come.
void serve(Server& server) {
  int64_t written = 0;
  for (std::string line; true; server.step()) {
    while (!server.sequences.empty()) {
      const Sequence& s = server.sequences.front();
      for (; s.prompt_length + written < std::ssize(s.tokens); ++written)
        std::cout << s.tokens[s.prompt_length + written] << ' ';
      std::cout << (s.is_done ? "\n" : "") << std::flush;
      if (!s.is_done) break;
      const std::chrono::duration<double> reading = s.prompt_read - s.started,
                                          writing = s.finished - s.prompt_read;
      std::cerr << "read " << s.prompt_length << " tokens in " << reading.count()
                << " s, and decoded " << s.steps - 1 << " in " << writing.count() << " s\n";
      server.sequences.pop_front();
      written = 0;
    }
    while (server.has_room() && std::getline(std::cin, line)) server.add(numbers_in(line));
    if (server.sequences.empty()) return;
  }
}

void run(const std::vector<std::string>& words) {
  const Flags flags(words);
  Checkpoint checkpoint(words[0]);
  const ModelOptions options = options_for(flags, checkpoint.is_gguf);
  Server::Options serving{
      flags.number<int64_t>("--steps", 256, 1, 1 << 20),
      flags.has("--stop") ? numbers_in(flags.text("--stop", "")) : checkpoint.stop_ids,
      static_cast<uint64_t>(flags.number<int64_t>("--seed", 0, 0, UINT32_MAX)), nullptr};
  const std::unique_ptr<Device> device =
      open_device(flags.text("--device", "cpu"), flags.number("--threads", 0, 0, 1 << 20));
  Model model(checkpoint, *device, options);
  std::ofstream logits;
  if (const std::string path = flags.text("--logits", ""); flags.has("--logits")) {
    require(!exists(native(path)), path + " exists already");
    logits.open(native(path), std::ios::binary);
    require(logits.good(), "cannot write " + path);
    serving.logits = &logits;
  }
  Server server(model, options.limits, serving);
  serve(server);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(arguments_of(argc, argv));
  } catch (const std::exception& error) {
    std::cerr << "llama: " << error.what() << '\n';
    return 1;
  }
}
