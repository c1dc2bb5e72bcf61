// Sentence embeddings, as Sentence Transformers computes them for this model.
import { load } from "./minilm.mjs";
import { makeTokenizer } from "./tokenizer.mjs";

const MOST_TOKENS = 256;

export const similarity = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);

// Gives a function from a text to a vector of length 1.
export async function loadEmbedder() {
  const [model, vocabulary] = await Promise.all([
    load(),
    fetch(new URL("vocab.txt", import.meta.url)),
  ]);
  if (!vocabulary.ok) throw new Error(`vocab.txt cannot be read: HTTP ${vocabulary.status}`);
  const tokenize = makeTokenizer(await vocabulary.text(), MOST_TOKENS);

  return (text) => {
    const ids = BigInt64Array.from(tokenize(text), BigInt),
      shape = [1, ids.length];
    const { last_hidden_state: states } = model.run({
      input_ids: { data: ids, shape },
      attention_mask: { data: new BigInt64Array(ids.length).fill(1n), shape },
      token_type_ids: { data: new BigInt64Array(ids.length), shape },
    });
    // The mean of the tokens' states points the same way as their sum.
    const sum = new Float32Array(states.shape[2]);
    states.data.forEach((value, i) => (sum[i % sum.length] += value));
    const length = Math.sqrt(similarity(sum, sum));
    return sum.map((value) => value / length);
  };
}
