const ASK_AGAIN = "The server has deleted this page's scan and answers, after a restart or a long silence. Choose the scan again.";

// The scan on show, and how it is to be seen.
class ScanView {
  pinned = [];

  constructor(page) {
    this.page = page;
    byId("windows").append(...setup.windows.map((value) => el("option", { value })));
    byId("window").value = setup.window ?? "";
    byId("window").onchange = () => page.prepare(() => this.look());
    byId("plane").onchange = () => page.prepare(() => this.look([]));
    byId("series").onchange = () => page.replaceScan(() => this.look([]), false);
    byId("slider").oninput = () => this.scroll(byId("slider").valueAsNumber);
    byId("slice").onchange = () => this.scroll(byId("slice").valueAsNumber);
    byId("pin").onclick = () => page.prepare(() => this.look([...new Set([...this.pinned, this.at])].sort((a, b) => a - b)));
    byId("preview").addEventListener("wheel", (event) => {
      if (byId("scroller").hidden) return;
      event.preventDefault();
      this.scroll(Math.min(this.shown.count, Math.max(1, this.at + Math.sign(event.deltaY))));
    }, { passive: false });
  }

  clear() {
    byId("preview").replaceChildren(el("p", { role: "status" }, "Opening…"));
    byId("window").parentNode.hidden = false;
    for (const part of [byId("scroller"), byId("series").parentNode, byId("plane").parentNode]) part.hidden = true;
  }

  // `source` names a sample or an upload.
  async open(source) {
    const { series } = await this.page.call("POST", "scan", source);
    offer(byId("series"), series).parentNode.hidden = series.length < 2;
    offer(byId("plane"), [["", "as taken"], ...setup.planes.map((own) => [own, own])], setup.plane ?? "");
    this.shown = null;
    await this.look(null);
  }

  // With `pinned` null, the server's settings choose the slices.
  async look(pinned = this.pinned) {
    const value = (id) => byId(id).value.trim() || null;
    const shown = await this.page.call("POST", "view", { window: value("window"), series: value("series"), plane: value("plane"), pinned });
    const at = shown.count === this.shown?.count ? this.at : shown.pinned[0] ?? Math.ceil((shown.count + 1) / 2);
    Object.assign(this, { shown, pinned: shown.pinned, trouble: el("div") });
    this.picture = el("img", { alt: "The slice on show" });
    byId("preview").replaceChildren(el("div", {},
      shown.count > 1 ? el("div", { class: "picture" }, this.picture) : picturesView(shown.images, "The image that the model sees"),
      this.trouble,
      shown.images.map(({ name, about }) => el("p", { class: "soft" }, el("b", {}, name), " ", about)),
      shown.notes.map(problem)));
    byId("plane").parentNode.hidden = !shown.has_planes;
    byId("window").parentNode.hidden = !shown.has_window;
    byId("pin").textContent = `Pin this ${shown.unit}`;
    byId("scroller").hidden = shown.count < 2;
    byId("slider").max = byId("slice").max = shown.count;
    const unpin = (number) => Object.assign(el("button", { "aria-label": `Unpin slice ${number}` }, `${number} ✕`),
      { onclick: () => this.page.prepare(() => this.look(this.pinned.filter((own) => own !== number))) });
    byId("pins").replaceChildren(el("small", {}, this.pinned.length ? `The model sees only these ${shown.unit}s:` : shown.unpinned), ...this.pinned.map(unpin));
    if (shown.count > 1) this.scroll(at);
  }

  scroll(number) {
    const known = Number.isInteger(number) && number >= 1 && number <= this.shown.count;
    this.trouble.replaceChildren(known ? "" : problem(`This scan has ${this.shown.unit}s 1 to ${this.shown.count}. Number ${this.at} is on show.`));
    if (known) this.at = number;
    byId("slider").value = byId("slice").value = this.at;
    this.picture.src = `api/${this.page.path}/slices/${this.shown.id}/${this.at}`;
  }
}

// One method's column. A prompt that is open stays so as stages arrive.
class AttemptView {
  constructor(method) {
    [this.lead, this.stages] = [el("div"), el("div")];
    // The stages give away the guess that a threshold may withhold.
    const work = Object.assign(el("details", {}, el("summary", {}, "How it got there"), this.stages), { open: !setup.has_threshold });
    this.node = el("section", { class: "attempt" }, el("h2", {}, method, " ", el("small", {}, METHODS[method])), this.lead, work);
  }

  show(attempt) {
    attempt.steps.forEach((step, at) => {
      const shown = this.stages.children[at];
      if (!shown) this.stages.append(stepView(step, step.prompt));
      // A survey is one stage, which grows with each picture.
      else if (shown.querySelector("pre").textContent !== step.reply) {
        const grown = stepView(step, step.prompt);
        for (const part of ["small", "pre"]) shown.querySelector(part).replaceWith(grown.querySelector(part));
      }
    });
    if (this.ended) return;
    this.ended = !attempt.working;
    const { working, retry, failure, answer, unsure, facts, images } = attempt;
    this.lead.replaceChildren(el("div", {},
      working && el("p", { class: "working", role: "status" }, retry ? `The model did not reply to try ${retry}. Trying again…` : "Working…"),
      failure && problem(failure),
      answer != null && [
        el("p", { class: unsure ? "answer unsure" : "answer" }, answer), el("small", {}, facts.join(" · ")),
        images.length > 0 && [picturesView(images, "What this answer rested on"), images.map(({ about }) => about && el("p", { class: "soft" }, about))],
      ]));
  }
}

class AskPage {
  // Each rises when its subject is replaced, and replies about the former one are dropped.
  scanNumber = 0;
  askNumber = 0;
  preparing = 0;

  async start() {
    this.scan = new ScanView(this);
    const methods = setup.methods.map((own) => [own, methodName(own)]);
    offer(byId("method"), methods);
    offer(byId("other"), [["", "nothing"], ...methods]);
    byId("samples").append(...Object.keys(setup.samples).map((name) => Object.assign(el("button", {}, name), { onclick: () => this.showSample(name) })));
    dropZone(byId("files"), (files) => this.replaceScan(async () => {
      this.suggest("");
      const number = this.scanNumber;
      const listed = await files;
      const id = number === this.scanNumber && await upload(this.path, listed, byId("preview"));
      if (number === this.scanNumber) await this.scan.open({ upload: id });
    }));
    byId("asking").onsubmit = (event) => {
      event.preventDefault();
      this.ask();
    };
    byId("stop").onclick = () => this.stop();
    byId("save").onclick = () => this.save();
    addEventListener("pagehide", () => fetch(`api/${this.path}`, { method: "DELETE", headers: OWN_PAGE, keepalive: true }));
    await this.connect();
    if (!this.scanNumber) {
      this.showSample(Object.keys(setup.samples)[0]);
      this.isUnchosen = true;
    }
    for (;;) await pause(10_000).then(() => this.call("POST", "alive")).catch(() => {});
  }

  connect() {
    return (this.connected = api("POST", "sessions").then(({ id }) => (this.path = `sessions/${id}`)));
  }

  async call(method, action, body) {
    const [number, path] = [this.scanNumber, this.path];
    const reply = await api(method, `${path}/${action}`, body).catch(async (error) => {
      if (error.status === 410 && path === this.path) await this.restart();
      throw error;
    });
    if (number !== this.scanNumber) throw new Error("It is about another scan.");
    return reply;
  }

  async restart() {
    this.path = null;
    this.connect();
    await this.replaceScan(() => Promise.reject(new Error(ASK_AGAIN)));
  }

  showSample(name) {
    this.replaceScan(() => this.scan.open({ sample: name }));
    this.suggest(setup.samples[name]);
  }

  // A question that was typed stays.
  suggest(question) {
    if (!byId("question").value || Object.values(setup.samples).includes(byId("question").value)) byId("question").value = question;
  }

  // All that belongs to the former scan goes at once. A history that was typed beside the opening sample, and never asked with, is the new scan's.
  replaceScan(open, ofAnotherPatient = true) {
    this.scanNumber++;
    this.stop();
    if (ofAnotherPatient) {
      if (!this.isUnchosen) byId("history").value = "";
      this.isUnchosen = false;
      this.scan.clear();
    }
    this.attempts = null;
    byId("answers").replaceChildren();
    return this.prepare(open);
  }

  // Ask waits until `work` has made the scan ready.
  async prepare(work) {
    const [turn, number] = [++this.preparing, this.scanNumber];
    this.ready = false;
    this.say("");
    try {
      await this.connected;
      await (this.prepared = Promise.allSettled([number === this.preparedFor && this.prepared]).then(work));
      this.ready = turn === this.preparing;
    } catch (error) {
      if (error.status === 410 && number === this.scanNumber) return this.restart();
      if (turn !== this.preparing) return;
      byId("scroller").hidden = true;
      byId("preview").replaceChildren(problem(error.message));
    }
    this.preparedFor = number;
    this.enable();
  }

  async ask() {
    if (byId("submit").disabled) return;
    const [number, value] = [++this.askNumber, (id) => byId(id).value];
    const asked = { number, view: this.scan.shown.id, question: value("question"), history: value("history"), options: value("options"), methods: [value("method"), value("other")].filter(Boolean) };
    Object.assign(this, { working: true, attempts: null, isUnchosen: false });
    byId("answers").replaceChildren();
    this.say("");
    try {
      let state = await this.call("POST", "question", asked);
      const views = state.attempts.map(({ method }) => new AttemptView(method));
      if (number !== this.askNumber) return;
      byId("answers").replaceChildren(el("p", { class: "asked" }, state.asked), el("div", { class: "columns" }, views.map((view) => view.node)));
      for (this.views = views; number === this.askNumber; state = await this.call("GET", "question")) {
        this.attempts = state.attempts;
        views.forEach((view, at) => view.show(state.attempts[at]));
        if (!state.attempts.some((attempt) => attempt.working)) break;
        await pause(250);
      }
    } catch (error) {
      if (number === this.askNumber) this.say(error.message);
    }
    if (number === this.askNumber) this.working = false;
    this.enable();
  }

  // The page is free at once, whatever the server and the model are doing.
  stop() {
    const number = this.askNumber++;
    if (!this.working) return;
    this.working = false;
    this.attempts?.forEach((attempt, at) => this.views[at].show({ ...attempt, working: false, failure: "It was stopped." }));
    exchange("DELETE", `${this.path}/question/${number}`);
    this.enable();
  }

  async save() {
    try {
      const { page } = await this.call("GET", "page");
      el("a", { href: URL.createObjectURL(new Blob([page], { type: "text/html" })), download: "answer.html" }).click();
    } catch (error) {
      this.say(error.message);
    }
  }

  say(message) {
    byId("message").replaceChildren(message && problem(message));
    this.enable();
  }

  enable() {
    byId("submit").disabled = !this.ready || this.working;
    byId("stop").disabled = !this.working;
    byId("save").disabled = this.working || !this.attempts?.some((attempt) => attempt.answer != null);
  }
}
new AskPage().start();
