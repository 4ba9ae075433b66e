const COLUMN_NAMES = { image: "Image", question: "Question", answer: "Right answer", context: "History", options: "Options", id: "Id", mask: "Mask" };
const MEANINGS = [["", "not chosen"], ["yes", "present"], ["no", "absent"], ["skip", "leave them out"]];
const RESULT_NAMES = { "report.html": "Report", "diagnostic.html": "Diagnostic tables", "audit.html": "Audit" };

const between = ([low, high], text) => (text(low) === text(high) ? text(low) : `${text(low)} to ${text(high)}`);
const dollars = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;
function duration(seconds) {
  if (seconds < 90) return count(Math.ceil(seconds), "second");
  return seconds < 5400 ? count(Math.round(seconds / 60), "minute") : count(Math.round(seconds / 3600), "hour");
}

function dataView(data) {
  const patients = data.patients ? count(data.patients, "patient") : "no known patient";
  const rows = data.rows.map((row) => el("div", {},
    row.problem ? problem(row.problem) : picturesView(row.pictures.map((own) => ({ pictures: [own] })), "This row's image"),
    el("p", {}, row.question), fact("Options", row.options), fact("Right answer", row.reference), fact("History", row.context),
    el("small", {}, [row.image, row.patient && `patient ${row.patient}`].filter(Boolean).join(" · "))));
  const unlisted = data.unusable - new Set(data.reasons.map(([row]) => row)).size;
  return [
    el("p", { id: "counts" }, `${count(data.questions, "question")} on ${count(data.images, "exam")} of ${patients}. `,
      `${data.references.toLocaleString("en")} have a right answer. Intervals are grouped by ${data.grouped_by}.`),
    data.notes.map((note) => el("p", { class: "soft" }, note)),
    data.unusable > 0 && el("div", { id: "unusable", class: "problem unusable" },
      el("b", {}, `${count(data.unusable, "row")} cannot be used, and will be left out:`),
      data.reasons.map(([row, reason]) => el("p", {}, `Row ${row}: ${reason}`)), unlisted > 0 && `And ${unlisted} more.`),
    el("div", { class: "rows" }, rows),
  ];
}

function estimateText({ questions, calls, cost, seconds, measured, notices }) {
  const time = `${between(seconds, duration)} (${measured ? "at the pace of the last study" : "a guess: a small sample measures it"})`;
  return `${count(questions, "question")} for each method. Still to do: ${between(calls, (own) => own.toLocaleString("en"))} calls to the models.\n` +
    `Time: about ${time}.\nCost: ${cost ? (cost[1] ? `about ${between(cost, dollars)}` : "none") : "the price is unknown"}.\n${notices.join(" ")}`;
}

function progressView({ doing, runs, calls, cost, seconds }) {
  return [
    el("p", {}, el("b", {}, `${doing}… `), `${count(calls, "call")} in ${duration(seconds)}`, cost > 0 && `, for ${dollars(cost)}`,
      ". You can close this window: the study goes on."),
    runs.map(([method, value, max]) => el("label", {}, `${method}: ${value} of ${max} asked`, el("progress", { value, max }))),
  ];
}

function resultsView({ id, results, commands }) {
  const href = (name) => `api/studies/${id}/results/${encodeURIComponent(name)}`;
  const pages = Object.keys(RESULT_NAMES).filter((name) => results.includes(name));
  const sheets = results.filter((name) => !pages.includes(name));
  return [
    el("h2", {}, "Results"),
    el("p", { class: "actions" }, "Download:",
      [...pages, ...sheets].map((name) => el("a", { href: href(name), download: name }, RESULT_NAMES[name] ?? name.replace(/answers-(.*)\.xlsx/, "Answers of $1 (Excel)")))),
    pages.map((name) => [el("h3", {}, RESULT_NAMES[name]), el("iframe", { src: href(name), title: RESULT_NAMES[name] })]),
    el("h3", {}, "The commands that repeat this study, in the folder where the server runs"), el("pre", { id: "command" }, commands.join("\n")),
  ];
}

class StudyPage {
  // Steps run one after another, and Start waits for all of them.
  queue = Promise.resolve();
  waiting = 0;

  start() {
    for (const kind of ["sheet", "images"]) dropZone(byId(kind), (files) => this.next(() => this.take(kind, files)));
    byId("studies").onchange = () => this.next(((id) => () => this.open(id))(byId("studies").value));
    byId("new-study").onclick = () => this.next(() => this.open(""));
    byId("delete-study").onclick = () => confirm("Delete this study from the server, with its sheet, images, answers and reports?") &&
      this.next(() => this.call("DELETE", "").then(() => this.open("")));
    byId("confirm").onclick = () => this.choose(((columns) => () => ({ columns }))(this.found.columns));
    byId("start").onclick = () => this.next(async () => this.show(await this.call("POST", "/start")));
    byId("halt").onclick = async () => this.show(await this.call("POST", "/stop"));
    this.next(async () => this.open((await api("GET", "studies"))[0]?.id));
    this.follow();
  }

  call(method, action, body) {
    return api(method, `studies/${this.study.id}${action}`, body);
  }

  next(step) {
    this.waiting++;
    this.enable();
    this.queue = this.queue.then(() => {
      byId("study-message").replaceChildren(el("p", { role: "status" }, "Working…"));
      return step();
    }).then(() => this.found?.problem, (error) => error.message).then((message) => {
      byId("study-message").replaceChildren(message ? problem(message) : "");
      this.waiting--;
      this.enable();
    });
  }

  async follow() {
    for (;;) {
      await pause(700);
      const study = this.study;
      const status = study?.state === "running" && await this.call("GET", "").catch(() => null);
      if (status && study === this.study) await this.show(status);
    }
  }

  async open(id) {
    await this.show(id ? await api("GET", `studies/${id}`) : null);
    await this.understand();
  }

  async take(kind, files) {
    if (!this.study) await this.show(await api("POST", "studies"));
    const id = await upload(`studies/${this.study.id}/${kind}`, await files, byId("study-message"));
    await this.show(await this.call("POST", `/${kind}/uploads/${id}`));
    await this.understand();
  }

  // `changes` makes new choices of the present ones.
  choose(changes) {
    this.next(async () => {
      this.found = null;
      await this.show(await this.call("POST", "/choices", { ...this.study.choices, ...changes(this.study.choices) }));
      if (this.waiting === 1) await this.understand();
    });
  }

  async show(study) {
    const before = this.study;
    this.study = study;
    byId("sheet-name").textContent = study?.sheet ?? "";
    byId("image-count").textContent = study?.image_files ? count(study.image_files, "file") : "";
    const stopped = study?.state === "stopped" && el("p", {}, "The study is stopped. What it has answered is kept.");
    byId("progress").replaceChildren(el("div", {}, study?.progress && progressView(study.progress), stopped, study?.remarks.map(problem)));
    byId("start").textContent = { stopped: "Go on", finished: "Start again" }[study?.state] ?? "Start";
    this.enable();
    if (before && before.id === study?.id && before.state === study.state && before.sheet === study.sheet) return;
    byId("results").replaceChildren(el("div", {}, study?.state === "finished" && resultsView(study)));
    if (before?.state === "running") byId("estimate").textContent = "";
    const listed = (await api("GET", "studies")).map(({ id, sheet, created, state }) => [id, `${sheet ?? "no sheet"} · ${created} · ${state}`]);
    offer(byId("studies"), [["", "A new study"], ...listed], this.study?.id ?? "");
  }

  async understand() {
    this.found = null;
    const complete = Boolean(this.study?.sheet && this.study.image_files);
    byId("understanding").hidden = !complete;
    const found = complete ? await this.call("GET", "/understanding").catch((error) => ({ problem: error.message })) : {};
    byId("planning").hidden = !found.data;
    if (!complete) return;
    const focused = document.activeElement.name;
    this.found = found;
    this.showControls(found, this.study.choices);
    byId("confirm").hidden = !found.problem?.includes("or confirm them");
    byId("understood").replaceChildren(el("div", {}, found.data && dataView(found.data)));
    byId("estimate").textContent = found.estimate ? estimateText(found.estimate) : "";
    if (focused) document.getElementsByName(focused)[0]?.focus();
  }

  showControls({ kind, headings, columns, findings, patient }, choices) {
    const labelled = (name, control, change) => {
      control.onchange = () => this.choose(((value) => (now) => change(value, now))(control.type === "checkbox" ? control.checked : control.value));
      control.name ||= name;
      return control.type === "checkbox" ? el("label", {}, control, " ", name) : el("label", {}, name, control);
    };
    const select = (name, options, value, change) => labelled(name, offer(el("select", { "aria-label": name }), options, value ?? ""), change);
    const text = (name, key, attributes) =>
      labelled(name, el("input", { value: choices[key] ?? "", ...attributes }), (value) => ({ [key]: value.trim() || null }));
    const box = (name, checked) => Object.assign(el("input", { type: "checkbox", name }), { checked });
    const ticks = (key, all, chosen, name = String) => el("div", { class: "ticks" }, all.map((own) =>
      labelled(name(own), box(`${key} ${own}`, chosen.includes(own)), (ticked, now) =>
        ({ [key]: [...(now[key] ?? chosen).filter((other) => other !== own), ...(ticked ? [own] : [])] }))));
    const options = (none) => [["", none], ...(headings ?? []).map((own) => [own, own])];
    // A sheet can have several columns of images or options, and one more can be added for an image.
    const mapped = Object.entries(columns ?? {}).flatMap(([name, own]) => [...own, ...(name === "image" || !own.length ? [""] : [])].map((heading, at) =>
      select(COLUMN_NAMES[name] + (at ? ` ${at + 1}` : ""), options("none"), heading, (value, now) =>
        ({ columns: { ...now.columns, [name]: Object.assign([...(now.columns[name] ?? own)], { [at]: value }).filter(Boolean) } }))));
    byId("columns").replaceChildren(...(headings ? [
      select("Each row is", [["file", "a question"], ["labels", "an exam"]], kind, (value) => ({ kind: value })),
      ...mapped,
      select("Patient or group", options(patient?.[0] ?? "from the DICOM files"), choices.cluster, (value) => ({ cluster: value || null })),
      select("Subgroups by", options("none"), choices.subgroup, (value) => ({ subgroup: value || null })),
    ] : []));
    byId("findings").replaceChildren(el("div", {}, kind === "labels" && [
      el("h3", {}, "Findings to ask about"), ticks("findings", headings.filter((own) => !Object.values(columns).flat().includes(own)), findings),
      el("div", { class: "fields" }, [["Uncertain labels mean", "uncertain"], ["Blank labels mean", "blank"]].map(([name, key]) =>
        select(name, MEANINGS, choices[key], (value) => ({ [key]: value || null })))),
    ]));
    byId("reading").open ||= !headings;
    byId("further").replaceChildren(text("Worksheet", "sheet"), text("Encoding", "encoding", { placeholder: "such as cp1252" }),
      text("CT window", "window", { list: "windows" }), text("Series, where an exam has several", "series", { placeholder: "a number, or largest" }));
    const usual = [...new Set(["direct", setup.methods[0], "mccot", "blind"])];
    const rare = setup.methods.filter((own) => !usual.includes(own));
    const more = el("details", {}, el("summary", {}, "Further methods"), ticks("methods", rare, choices.methods, methodName));
    more.open = byId("methods").querySelector("details")?.open || rare.some((own) => choices.methods.includes(own));
    byId("methods").replaceChildren(ticks("methods", usual, choices.methods, methodName), more,
      el("p", { class: "soft" }, choices.methods.length > 1 && `The others are compared with ${choices.methods[0]}.`),
      el("p", {}, labelled("Confidence from samples: ask several times, for ROC curves from a model that gives no probabilities", box("samples", choices.samples), (samples) => ({ samples }))),
      el("p", {}, labelled("Audit: ask again with changed images and wording, to see what the score rests on", box("audit", choices.audit), (audit) => ({ audit }))));
    byId("size").replaceChildren(text("Sample size, in questions", "limit", { type: "number", min: 1, placeholder: "all" }));
  }

  enable() {
    const running = this.study?.state === "running";
    byId("setup").disabled = running;
    byId("start").disabled = running || this.waiting > 0 || !this.found?.estimate;
    byId("halt").disabled = !running;
    byId("delete-study").disabled = running || !this.study;
  }
}
new StudyPage().start();
