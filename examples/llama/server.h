// Continuous batching: each step has a token of every sequence that is decoding, and as much of the
// waiting prompts as there is room for. A sequence takes pages of the cache as it grows.
#pragma once

#include <chrono>
#include <list>
#include <ostream>
#include <random>

#include "model.h"

struct Sequence {
  using Time = std::chrono::steady_clock::time_point;

  std::vector<int64_t> tokens;  // the prompt, and then the answer so far
  int64_t prompt_length = std::ssize(tokens), cached = 0, steps = 0;
  std::vector<int64_t> pages = {};
  std::mt19937_64 random = {};
  bool is_done = false;
  Time started = std::chrono::steady_clock::now(), prompt_read = {}, finished = {};
};

class Server {
 public:
  struct Options {
    int64_t steps;  // the most tokens in an answer
    std::vector<int64_t> stop;
    uint64_t seed;
    std::ostream* logits;  // if not null, it gets those that follow each token
  };

  Server(Model& model, const BatchLimits& limits, Options options)
      : model_(model), limits_(limits), options_(std::move(options)) {
    for (int64_t page = limits.pages(); page-- > 0;) free_pages_.push_back(page);
  }

  bool has_room() const {
    return std::ranges::count(sequences, false, &Sequence::is_done) < limits_.sequences;
  }

  // Each prompt has its own random numbers, so they do not depend on what it is served with.
  void add(std::vector<int64_t> prompt) {
    require(!prompt.empty(), "a prompt has no tokens");
    require(std::ssize(prompt) <= limits_.context, "the text is longer than --context");
    require(std::ranges::all_of(prompt,
                                [&](int64_t id) { return id >= 0 && id < model_.vocabulary(); }),
            "a token is not in the vocabulary");
    std::seed_seq seeds{options_.seed, prompts_++};
    sequences.push_back({std::move(prompt)});
    sequences.back().random.seed(seeds);
  }

  void step() {
    Batch batch;
    std::vector<Sequence*>
        owners;  // of the wanted rows, or null for a row that is only for its logits
    for (const bool decoding : {true, false}) {
      for (Sequence& s : sequences) {
        if (!s.is_done && (s.steps > 0) == decoding) append(s, batch, owners);
      }
    }
    const std::vector<int64_t> drawn = model_.step(batch);
    if (options_.logits != nullptr) {
      const std::vector<char> bytes = model_.logits(std::ssize(drawn));
      require(options_.logits->write(bytes.data(), std::ssize(bytes)).flush().good(),
              "cannot write the logits");
    }
    for (size_t i = 0; i < drawn.size(); ++i) {
      if (owners[i] != nullptr) accept(*owners[i], drawn[i]);
    }
  }

  // In the order of their prompts. The caller removes those that are done.
  std::list<Sequence> sequences;

 private:
  void append(Sequence& s, Batch& batch, std::vector<Sequence*>& owners) {
    const int64_t length = std::ssize(s.tokens),
                  end = std::min(length, s.cached + limits_.tokens - std::ssize(batch.ids));
    if (end == s.cached) return;
    for (; s.cached < end; ++s.cached) {
      if (s.cached % kPage == 0) s.pages.push_back(free_pages_.back()), free_pages_.pop_back();
      const bool is_last = s.cached + 1 == length;
      if (is_last || options_.logits != nullptr) {
        batch.wanted.push_back(std::ssize(batch.ids));
        batch.uniform.push_back(is_last ? static_cast<float>(s.random() >> 40) * 0x1p-24f : 0);
        owners.push_back(is_last ? &s : nullptr);
      }
      batch.ids.push_back(s.tokens[s.cached]);
      batch.positions.push_back(s.cached);
      batch.slots.push_back((s.pages.back() * kPage) + (s.cached % kPage));
    }
    batch.kv_len.push_back(end);
    batch.q_start.push_back(std::ssize(batch.ids));
    batch.pages.push_back(s.pages);
  }

  void accept(Sequence& s, int64_t token) {
    s.finished = std::chrono::steady_clock::now();
    if (s.steps++ == 0) s.prompt_read = s.finished;
    const bool stops = std::ranges::count(options_.stop, token) > 0;
    if (!stops) s.tokens.push_back(token);
    s.is_done = stops || s.steps == options_.steps || s.cached == limits_.context;
    if (s.is_done) free_pages_.insert(free_pages_.end(), s.pages.rbegin(), s.pages.rend());
  }

  Model& model_;
  BatchLimits limits_;
  Options options_;
  std::vector<int64_t> free_pages_;
  uint64_t prompts_ = 0;
};
