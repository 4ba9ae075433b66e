// The scripts that divide words by spaces. In Chinese, any run of characters is a whole word.
const LETTER = String.raw`[\p{Script=Latin}\p{Script=Greek}\p{Script=Cyrillic}\p{N}\p{M}]`;
const isLetter = (text) => new RegExp(LETTER, "u").test(text);

// A pattern for each word, or phrase in quotes. All must be found.
function patternsOf(query, whole) {
  const terms = [...query.normalize().matchAll(/["“]([^"”]+)["”]|[^\s"“”]+/g)].map((found) => (found[1] ?? found[0]).trim());
  return terms.filter(Boolean).map((term) => {
    const literal = term.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
    const before = whole && isLetter(term.at(0)) ? `(?<!${LETTER})` : "";
    const after = whole && isLetter(term.at(-1)) ? `(?!${LETTER})` : "";
    return new RegExp(before + literal + after, "iu");
  });
}

// All that was asked and replied, for each question. Prompts are left out, since their wording is in every question.
async function searchTexts(group) {
  const texts = [];
  for (let start = 0; start < group.questions.length; start += report.chunk) {
    const chunk = await unpack(`steps-${report.groups.indexOf(group)}-${start / report.chunk}`);
    group.questions.slice(start, start + report.chunk).forEach(({ extra, ...question }, at) => {
      const said = chunk.flatMap((run, number) => {
        const { whole, rationale, steps } = run[at];
        return [group.runs[number].answers[start + at].text, whole, rationale, ...steps.map((step) => step.reply)];
      });
      texts.push([...Object.values(question), ...Object.values(extra), ...said].join("\n").normalize());
    });
  }
  return texts;
}

// Marks what the patterns find below `root`, except in what is not searched, and returns the marks.
function markMatches(root, patterns) {
  if (!patterns.length) return [];
  const any = new RegExp(`(${patterns.map((pattern) => pattern.source).join("|")})`, "iu");
  const [walker, nodes] = [document.createTreeWalker(root, NodeFilter.SHOW_TEXT), []];
  while (walker.nextNode()) if (!walker.currentNode.parentNode.closest(".step details, .mark, .soft, b")) nodes.push(walker.currentNode);
  for (const node of nodes) node.replaceWith(...node.data.normalize().split(any).map((part, at) => (at % 2 ? el("mark", {}, part) : part)));
  return [...root.querySelectorAll("mark")];
}
