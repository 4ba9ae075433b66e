const PAGE_SIZE = 50;
// A provider's refusal counts as failed too, as it does in metrics.json.
const hasStatus = (answer, status) => answer.status === status || (status === "failed" && answer.failed);
const FILTERS = new Map([
  ["all", () => true],
  ["A right, B wrong", (a, b) => a.right && b.right === false],
  ["A wrong, B right", (a, b) => a.right === false && b.right],
  ["all wrong", (a, b, all) => all.every((answer) => answer.right === false)],
  ...STATUSES.slice(2).map((status) => [status, (a, b, all) => all.some((answer) => hasStatus(answer, status))]),
  ...STATUSES.map((status) => [`A ${status}`, (a) => hasStatus(a, status)]),
]);
const ARROWS = new Map([["ArrowLeft", -1], ["ArrowUp", -1], ["ArrowRight", 1], ["ArrowDown", 1]]);
const isNarrow = () => matchMedia("(max-width: 760px)").matches;

class QuestionBrowser {
  matches = [];
  // The runs whose stages the reader has opened or closed, which stay so until the filter changes.
  unfolded = new Map();

  constructor() {
    for (const [id, key] of [["filter", "show"], ["run-a", "a"], ["run-b", "b"]]) {
      byId(id).onchange = () => this.refilter({ [key]: byId(id).value });
    }
    byId("whole").onchange = () => this.refilter({ words: byId("whole").checked ? "" : "parts" });
    byId("search").oninput = () => {
      const changes = { search: byId("search").value, id: "" };
      // A search is one step for Back, however many letters it has.
      if (address.read().search && changes.search) address.amend(changes);
      this.refilter(changes);
    };
    byId("previous").onclick = () => this.goTo(this.matches[(this.page - 1) * PAGE_SIZE]);
    byId("next").onclick = () => this.goTo(this.matches[(this.page + 1) * PAGE_SIZE]);
    addEventListener("keydown", (event) => {
      const sideways = event.key === "ArrowLeft" || event.key === "ArrowRight";
      const taken = event.target.matches(sideways ? "#search" : "select") || event.shiftKey;
      if (!ARROWS.has(event.key) || taken || byId("questions").hidden || !isPlainKey(event)) return;
      event.preventDefault();
      this.move(ARROWS.get(event.key));
    });
  }

  refilter(changes) {
    this.filtering = true;
    address.go({ ...changes, id: "" });
  }

  goTo(index) {
    if (index !== undefined) address.go({ id: this.group.questions[index].id });
  }

  move(by) {
    this.goTo(this.matches[this.matches.indexOf(this.index) + by]);
  }

  answers(index) {
    return this.group.runs.map((run) => run.answers[index]);
  }

  async show(group, state) {
    const request = (this.request = {});
    const stay = this.filtering || !state.id;
    const labels = group.runs.map((run) => run.label);
    Object.assign(this, { group, filtering: false });
    this.a = choose(byId("run-a"), labels, state.a);
    this.b = choose(byId("run-b"), labels, state.b, labels.at(-1));
    for (const id of ["run-a", "run-b"]) byId(id).parentNode.hidden = labels.length < 2;
    choose(byId("filter"), [...FILTERS.keys()], state.show);
    if (byId("search").value !== (state.search ?? "")) byId("search").value = state.search ?? "";
    byId("whole").checked = state.words !== "parts";
    const key = JSON.stringify([group.name, this.a, this.b, byId("filter").value, state.search, state.words]);
    if (key !== this.key) {
      const patterns = patternsOf(state.search ?? "", byId("whole").checked);
      if (patterns.length) byId("count").textContent = "Searching…";
      this.key = null;
      const texts = patterns.length ? await (group.texts ??= searchTexts(group)) : [];
      if (request !== this.request) return;
      this.filter((index) => patterns.every((pattern) => pattern.test(texts[index])));
      Object.assign(this, { key, patterns, page: null, unfolded: new Map() });
    }
    this.index = state.id ? group.questions.findIndex((question) => question.id === state.id) : this.matches[0];
    this.showList();
    if (!(this.index >= 0)) return byId("detail").replaceChildren(state.id ? `No question has the id ${state.id}.` : "No question matches.");
    address.amend({ id: group.questions[this.index].id });
    const name = `${report.groups.indexOf(group)}-${Math.floor(this.index / report.chunk)}`;
    const chunks = await Promise.all([unpack(`steps-${name}`), unpack(`prompts-${name}`)]);
    if (request !== this.request) return;
    this.showDetail(...chunks.map((chunk) => chunk.map((run) => run[this.index % report.chunk])));
    // On a phone the question is below the list, and is only fetched up when the reader has chosen it.
    const top = byId("detail").getBoundingClientRect().top - (isNarrow() ? 0 : 8);
    if (top < 0 || (isNarrow() && !stay)) scrollBy(0, top);
    byId("detail").querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  filter(found) {
    const keeps = FILTERS.get(byId("filter").value);
    const { questions, runs } = this.group;
    this.matches = [...questions.keys()].filter((index) => {
      const all = this.answers(index);
      return keeps(all[this.a], all[this.b], all) && found(index);
    });
    byId("count").textContent = `${this.matches.length} of ${questions.length} questions`;
    const tally = STATUSES.map((status) => {
      const [count, show] = [runs[this.a].answers.filter((answer) => hasStatus(answer, status)).length, `A ${status}`];
      const pressed = byId("filter").value === show;
      const button = el("button", { "aria-pressed": pressed }, mark(status, `${SIGNS[status] ?? ""} ${status}`.trim()), ` ${count}`);
      button.onclick = () => this.refilter({ show: pressed ? "" : show });
      return count > 0 && button;
    });
    byId("tally").replaceChildren(el("span", {}, runs.length > 1 && "A: ", tally));
    byId("meaning").textContent = meaningOfRight(this.group);
  }

  showList() {
    const list = byId("list");
    const page = Math.floor(Math.max(0, this.matches.indexOf(this.index)) / PAGE_SIZE);
    const focused = list.contains(document.activeElement);
    if (page !== this.page) {
      const pages = Math.ceil(this.matches.length / PAGE_SIZE);
      this.page = page;
      byId("page").textContent = `${page + 1} of ${pages}`;
      byId("page").parentNode.hidden = pages < 2;
      byId("previous").disabled = page === 0;
      byId("next").disabled = page >= pages - 1;
      list.replaceChildren(...this.matches.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map((index) => this.listEntry(index)));
    }
    for (const button of list.querySelectorAll("button")) {
      const chosen = Number(button.dataset.index) === this.index;
      button.setAttribute("aria-pressed", chosen);
      if (!chosen) continue;
      // The list alone scrolls, and no further than it must.
      list.scrollTop = Math.min(button.offsetTop, Math.max(list.scrollTop, button.offsetTop + button.offsetHeight - list.clientHeight));
      if (focused) button.focus({ preventScroll: true });
    }
  }

  listEntry(index) {
    const { id, question, reference } = this.group.questions[index];
    const all = this.answers(index);
    const marks = all.length > 1 ? ["A ", mark(all[this.a].status), " B ", mark(all[this.b].status)] : mark(all[0].status);
    const button = el("button", { "data-index": index },
      el("small", {}, id, " · ", marks), question.slice(0, 160), el("small", {}, reference?.slice(0, 80)));
    button.onclick = () => this.goTo(index);
    return el("li", {}, button);
  }

  showDetail(details, prompts) {
    const question = this.group.questions[this.index];
    const answers = this.group.runs.map(({ label, row, answers }, at) =>
      ({ label, row, ...answers[this.index], ...details[at], prompts: prompts[at] }));
    const lead = leading(answers);
    const place = this.matches.indexOf(this.index);
    const mover = (text, label, by) =>
      Object.assign(el("button", { "aria-label": label, title: `${label} (arrow keys)` }, text), { onclick: () => this.move(by), disabled: this.matches[place + by] === undefined });
    const top = el("p", { class: "moves" }, el("small", {}, `Id ${question.id}`), mover("‹", "Previous question", -1), mover("›", "Next question", 1));
    const views = answers.map((answer, at) => {
      const facts = [answer.grade != null && `grade ${answer.grade}`, answer.confidence != null && `confidence ${fixed(answer.confidence, 2)}`,
        answer.probability != null && `probability of yes ${fixed(answer.probability, 2)}`];
      const summary = el("summary", {},
        badge(answer.row), el("b", {}, `${answer.label}: `), mark(answer.status), " ", answer.text, " ", el("small", {}, facts.filter(Boolean).join(" · ")));
      const view = el("details", { class: "answer" }, summary, workView(answer, lead, question));
      const found = markMatches(view, this.patterns).some((match) => !summary.contains(match));
      view.open = this.unfolded.get(answer.label) ?? (found || this.isSingledOut(answer, at));
      summary.onclick = () => void this.unfolded.set(answer.label, !view.open);
      return view;
    });
    const asked = caseView(question, answers, lead, top);
    markMatches(asked, this.patterns);
    byId("detail").replaceChildren(asked, el("div", { class: "answers" }, views));
  }

  // The run that the filter is about, or else B.
  isSingledOut(answer, at) {
    const filter = byId("filter").value;
    if (STATUSES.includes(filter)) return hasStatus(answer, filter);
    return at === (STATUSES.includes(filter.slice(2)) ? this.a : this.b);
  }
}
