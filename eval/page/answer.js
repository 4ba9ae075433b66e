const { question, answers } = await unpack("index");
const lead = leading(answers);

function verdictView(answer) {
  const facts = [...answer.models, ...answer.facts];
  return el("div", { class: "verdict" },
    el("b", {}, answer.label), " ", mark(answer.status), el("pre", {}, answer.answer), el("small", {}, facts.join(" · ")));
}

byId("detail").append(
  caseView(question, answers, lead),
  el("div", { class: "answers" },
    el("div", { class: "columns verdicts" }, answers.map(verdictView)),
    el("div", { class: "columns" }, answers.map((answer) =>
      el("details", { class: "answer", ...(!answer.unsure && { open: "" }) }, el("summary", {}, `How ${answer.label} got there`), workView(answer, lead, question))))));
