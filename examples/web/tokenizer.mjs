// The WordPiece tokenizer of uncased BERT.

const MOST_LETTERS = 100;
// Each punctuation mark, ASCII symbol and Chinese character is a word of its own.
const ALONE =
  /[\p{P}!-\/:-@\[-`{-~\u{3400}-\u{4dbf}\u{4e00}-\u{9fff}\u{f900}-\u{faff}\u{20000}-\u{2fa1f}]/gu;

const wordsOf = (text) =>
  text
    .replace(/[\t\n\r]/g, " ")
    .replace(/[\p{C}\ufffd]/gu, "")
    .toLowerCase()
    .normalize("NFD")
    .replace(/\p{Mn}/gu, "")
    .replace(ALONE, " $& ")
    .match(/\S+/g) ?? [];

// The vocabulary has a token on each line. Gives a function from a text to its ids.
export function makeTokenizer(vocabulary, mostTokens) {
  const ids = new Map(vocabulary.split(/\r?\n/).map((token, id) => [token, id]));

  // Takes the longest known piece each time. A word that cannot be finished is unknown as a whole.
  function piecesOf(word) {
    const letters = [...word],
      pieces = [];
    if (letters.length > MOST_LETTERS) return [ids.get("[UNK]")];
    for (let start = 0, end; start < letters.length; start = end) {
      const piece = () => (start > 0 ? "##" : "") + letters.slice(start, end).join("");
      for (end = letters.length; end > start && !ids.has(piece()); ) end--;
      if (end === start) return [ids.get("[UNK]")];
      pieces.push(ids.get(piece()));
    }
    return pieces;
  }

  return (text) => [
    ids.get("[CLS]"),
    ...wordsOf(text)
      .flatMap(piecesOf)
      .slice(0, mostTokens - 2),
    ids.get("[SEP]"),
  ];
}
