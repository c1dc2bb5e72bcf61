// Ranks the sentences again whenever the question or one of them changes.
import { loadEmbedder, similarity } from "./embedder.mjs";

const [query, sentences, ranking, status] = ["query", "sentences", "ranking", "status"].map((id) =>
  document.getElementById(id),
);

function row({ text, score }) {
  const item = document.createElement("li");
  const part = (tag, properties) => Object.assign(document.createElement(tag), properties);
  item.append(
    part("span", { textContent: score.toFixed(2) }),
    part("meter", { value: score }),
    part("span", { textContent: text }),
  );
  return item;
}

try {
  const embed = await loadEmbedder();
  // Only the text that has changed is embedded again.
  let known = new Map();
  const rank = () => {
    const start = performance.now();
    const lines = sentences.value.split("\n").filter((line) => line.trim() !== "");
    known = new Map([query.value, ...lines].map((text) => [text, known.get(text) ?? embed(text)]));
    const scored = lines.map((text) => ({
      text,
      score: similarity(known.get(query.value), known.get(text)),
    }));
    ranking.replaceChildren(...scored.sort((a, b) => b.score - a.score).map(row));
    status.textContent = `Ranked in ${Math.round(performance.now() - start)} ms.`;
  };
  for (const field of [query, sentences]) field.addEventListener("input", rank);
  rank();
} catch (error) {
  status.textContent = `The model did not load: ${error.message}`;
}
