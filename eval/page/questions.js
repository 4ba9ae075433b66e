const PAGE_SIZE = 50;
// Right is a grade of 3 or 4 or, with no judge, an F1 of at least 50. An unjudged answer is neither right nor wrong.
const isRight = (answer) => answer.score != null && answer.score >= 50;
const isWrong = (answer) => answer.score != null && answer.score < 50;
const FILTERS = {
  "all": () => true,
  "A right, B wrong": (a, b) => isRight(a) && isWrong(b),
  "A wrong, B right": (a, b) => isWrong(a) && isRight(b),
  "A right": isRight,
  "A wrong": isWrong,
  "all wrong": (a, b, all) => all.every(isWrong),
  "failed": (a, b, all) => all.some((answer) => answer.error),
  "unjudged": (a, b, all) => all.some((answer) => answer.score == null),
};

function mark(answer, label = "") {
  const sign = answer.error ? "failed" : isRight(answer) ? "✓" : isWrong(answer) ? "✗" : "";
  return el("span", { class: isRight(answer) ? "right" : "wrong" }, sign && `${label}${sign} `);
}

const picture = (number) =>
  el("img", { alt: "The image that the model was shown", src: `data:image/jpeg;base64,${byId(`image-${number}`).textContent}` });

function stepView(step) {
  const flags = ["cached", "truncated", "shortened"].filter((flag) => step[flag]);
  const facts = [step.role, `${step.input_tokens} in, ${step.output_tokens} out`, `${fixed(step.seconds)} s`, ...flags];
  return el("div", { class: step.role === "mllm" ? "step mllm" : "step" },
    el("b", {}, step.specialist ? `${step.stage} (${step.specialist}) ` : `${step.stage} `),
    el("small", {}, facts.join(" · ")),
    step.outcome !== "ok" && el("span", { class: "wrong" }, ` ${step.outcome}`),
    el("pre", {}, step.reply),
    step.note && el("p", { class: "soft" }, step.note),
    el("details", {}, el("summary", {}, "Prompt"), el("pre", {}, step.prompt)));
}

function answerView(run, answer, { steps, verdict }, mainPicture, open) {
  const facts = [answer.grade != null && `grade ${answer.grade}`, answer.confidence != null && `confidence ${fixed(answer.confidence, 2)}`];
  const view = el("details", { class: "answer" },
    el("summary", {}, mark(answer), el("b", {}, `${run.label}: `), answer.error ?? answer.answer, " ", el("small", {}, facts.filter(Boolean).join(" · "))),
    answer.picture != null && answer.picture !== mainPicture && picture(answer.picture),
    steps.map(stepView),
    verdict && el("p", { class: "soft" }, `Judge: ${verdict}`));
  view.open = open;
  return view;
}

class QuestionBrowser {
  constructor(report) {
    this.report = report;
    setOptions(byId("filter"), Object.keys(FILTERS));
    for (const id of ["search", "filter", "run-a", "run-b"]) byId(id).addEventListener("input", () => this.filter());
    byId("previous").addEventListener("click", () => this.showPage(this.page - 1));
    byId("next").addEventListener("click", () => this.showPage(this.page + 1));
  }

  open(number) {
    this.number = number;
    this.group = this.report.groups[number];
    this.texts = this.group.questions.map((question, index) => {
      const answers = this.answers(index).map((answer) => answer.error ?? answer.answer);
      const own = [question.id, question.image, question.question, question.reference, ...Object.values(question.extra)];
      return [...own, ...answers].join("\n").toLowerCase();
    });
    for (const id of ["run-a", "run-b"]) setOptions(byId(id), this.group.runs.map((run) => run.label));
    byId("run-b").value = this.group.runs.length - 1;
    this.filter();
  }

  answers(index) {
    return this.group.runs.map((run) => run.answers[index]);
  }

  filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const keeps = Object.values(FILTERS)[byId("filter").value];
    this.matches = [...this.texts.keys()].filter((index) => {
      const all = this.answers(index);
      return keeps(all[byId("run-a").value], all[byId("run-b").value], all) && words.every((word) => this.texts[index].includes(word));
    });
    byId("count").textContent = `${this.matches.length} of ${this.texts.length} questions`;
    this.showPage(0);
  }

  showPage(page) {
    const pages = Math.max(1, Math.ceil(this.matches.length / PAGE_SIZE));
    this.page = page;
    byId("page").textContent = `${page + 1} of ${pages}`;
    byId("previous").disabled = page === 0;
    byId("next").disabled = page === pages - 1;
    const shown = this.matches.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    byId("list").replaceChildren(...shown.map((index) => el("li", {}, this.listEntry(index))));
    this.select(shown[0]);
  }

  listEntry(index) {
    const { question, reference } = this.group.questions[index];
    const all = this.answers(index);
    const marks = all.length > 1 ? [mark(all[byId("run-a").value], "A "), mark(all[byId("run-b").value], "B ")] : [mark(all[0])];
    const button = el("button", { "data-index": index }, question.slice(0, 160), el("small", {}, marks, reference?.slice(0, 80)));
    button.addEventListener("click", () => this.select(index));
    return button;
  }

  async select(index) {
    const request = (this.request = {});
    for (const button of byId("list").querySelectorAll("button")) button.setAttribute("aria-pressed", Number(button.dataset.index) === index);
    if (index === undefined) return byId("detail").replaceChildren("No question matches.");
    const chunk = await unpack(`steps-${this.number}-${Math.floor(index / this.report.chunk)}`);
    if (request !== this.request) return;
    const stored = chunk.map((run) => run[index % this.report.chunk]);
    const question = this.group.questions[index];
    const all = this.answers(index);
    const own = Math.max(0, all.findIndex((answer) => answer.picture != null && !answer.swapped));
    const { scan } = stored[own];
    const facts = [["Reference", question.reference], ["History", question.context], ...Object.entries(question.extra), ["Id", question.id],
      ["Image", all[own].swapped ? `another question's, in place of ${question.image}` : question.image],
      ["Shown", scan && `frame ${scan.frame} of ${scan.frames}, window: ${scan.window}`]];
    byId("detail").replaceChildren(
      el("div", { class: "case" },
        all[own].picture == null ? el("p", { class: "soft" }, "The image is not in this report.") : picture(all[own].picture),
        el("div", {}, el("h2", {}, question.question),
          facts.filter(([, value]) => value).map(([name, value]) => el("p", {}, el("span", { class: "soft" }, `${name}: `), value)))),
      ...this.group.runs.map((run, at) => answerView(run, all[at], stored[at], all[own].picture, at === Number(byId("run-b").value))));
  }
}
