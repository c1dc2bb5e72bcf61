// What llama.cpp's own programs do not report: its logits, and the time that its sampler takes.
#include <llama.h>

#include <algorithm>
#include <vector>

// Writes the logits that follow each token. Returns 0 if it succeeds.
extern "C" int logits_of(const char* path, bool flash, const llama_token* tokens, int count,
                         float* logits) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_model* model = llama_model_load_from_file(path, llama_model_default_params());
  if (model == nullptr) return 1;
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = count;
  params.n_threads = params.n_threads_batch = 2;
  params.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context* context = llama_init_from_model(model, params);
  llama_batch_ext* batch = llama_batch_ext_init(context);
  for (llama_pos i = 0; i < count; ++i) {
    llama_batch_ext_add_token(batch, 0, tokens[i]);
    llama_batch_ext_set_pos(batch, i, &i);
    llama_batch_ext_set_output_logits(batch, i, true);
  }
  const int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
  const int64_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  if (status == 0) std::copy_n(llama_get_logits(context), count * vocabulary, logits);
  llama_batch_ext_free(batch);
  llama_free(context);
  llama_model_free(model);
  return status;
}

// As llama_sampler_sample() does, but with no context, and with one array for all of the draws.
extern "C" void repeat_sample(int count, const float* logits, int vocabulary, float top_p) {
  llama_sampler* chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
  llama_sampler_chain_add(chain, llama_sampler_init_top_p(top_p, 1));
  llama_sampler_chain_add(chain, llama_sampler_init_dist(0));
  static std::vector<llama_token_data> candidates;
  candidates.resize(vocabulary);
  while (count-- > 0) {
    for (int i = 0; i < vocabulary; ++i) candidates[i] = {i, logits[i], 0};
    llama_token_data_array array = {candidates.data(), candidates.size(), -1, false};
    llama_sampler_apply(chain, &array);
  }
  llama_sampler_free(chain);
}
