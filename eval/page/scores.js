const STATUSES = ["right", "wrong", "unparsed", "abstained", "refused", "failed", "unjudged", "no reference"];
const MEANINGS = {
  accuracy: "Accuracy is the judge's grade, from 0 for a wrong answer to 100 for a right one.",
  closed_accuracy: "Closed accuracy is the percentage right among closed questions, such as yes or no.",
  choice_accuracy: "Choice accuracy is the percentage of right options.",
  overall_accuracy: "Overall accuracy is the percentage right among all questions.",
  f1: "F1 is the overlap of the answer's words with the reference's, from 0 to 100.",
};
// Where all questions are of one of these kinds, the overlap of words says nothing.
const ONE_KIND = { choice_accuracy: "the right option", closed_accuracy: "the right answer" };
const metricName = (metric) => report.metrics[metric];

function table(header, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = el("tbody", {}, rows.map((row) => line("td", row)));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, line("th", header)), body));
}

const section = (title, note, ...content) =>
  el("section", {}, el("h2", {}, title), note && el("p", { class: "soft" }, note), ...content);
const size = (questions, { repeats }) => (repeats > 1 ? `${questions} × ${repeats}` : `${questions}`);
const figure = (text, low, high, n) =>
  [text, el("small", {}, low == null ? "no interval" : `${fixed(low)} to ${fixed(high)}`), el("small", {}, `n=${n}`)];
// In place of a score that unjudged answers could move by more than a point.
const limits = (least, most) => (least == null ? "–" : [`${fixed(least)} to ${fixed(most)}`, el("small", {}, "some are unjudged")]);
const scoreCell = (row) =>
  (row?.score == null ? limits(row?.score_min, row?.score_max) : figure(fixed(row.score), row.score_low, row.score_high, size(row.n_scored, row)));
const scoreOf = (dataset, label, metric) =>
  report.scores.find((row) => row.dataset === dataset && row.label === label && row.metric === metric);

function meaningOfRight(group) {
  const words = group.judge ? "a grade of 3 or 4 from the judge" : "an F1 of 50 or more, or a right closed answer";
  const choices = group.questions.some((question) => question.options);
  const meaning = ONE_KIND[group.metric] ?? (choices ? `the right option, or else ${words}` : words);
  return `✓ is ${meaning}. These score as wrong: unparsed (no answer could be read from the reply), abstained (it could not tell), ` +
    "refused and failed. A provider's refusal also counts as failed.";
}

function differenceCells(group, row, baseline) {
  const own = new Map(baseline.as_baseline).get(row.label);
  if (row === baseline || own?.delta == null) return [row === baseline ? "baseline" : limits(own?.delta_min, own?.delta_max), "–"];
  const sizes = [row, baseline].map(({ label }) => scoreOf(group.name, label, group.metric).n_scored);
  const paired = sizes.some((n) => n !== own.n_paired) &&
    el("small", { class: "paired" }, `${fixed(own.paired_score)} against ${fixed(own.paired_baseline)} on these`);
  return [
    [figure((own.delta > 0 ? "+" : "") + fixed(own.delta), own.low, own.high, size(own.n_paired, row)), paired],
    own.p != null && own.p < 0.001 ? "<0.001" : fixed(own.p, 3),
  ];
}

function scoreTable(group, state) {
  const select = el("select", { id: "baseline" });
  const baseline = group.rows[choose(select, group.rows.map((row) => row.label), state.baseline)];
  select.onchange = () => {
    address.go({ baseline: select.value });
    byId("baseline").focus();
  };
  const several = group.rows.length > 1;
  const present = new Set(report.scores.filter((row) => row.dataset === group.name).map((row) => row.metric));
  const others = [...new Set([...group.leading, ...(ONE_KIND[group.metric] ? [] : present)])].slice(1).filter((metric) => present.has(metric));
  const floors = { paper_recall: `floor ${fixed(baseline.paper_recall_floor)}`, choice_accuracy: `chance ${fixed(baseline.choice_chance)}` };
  const title = (metric) => el("span", { title: metric }, metricName(metric), floors[metric] && ` (${floors[metric]})`);
  const body = group.rows.map((row) => {
    const cell = (metric) => scoreCell(scoreOf(group.name, row.label, metric));
    return [runName(row.label), cell(group.metric), ...(several ? differenceCells(group, row, baseline) : []), ...others.map(cell)];
  });
  const header = ["Run", title(group.metric), ...(several ? ["against the baseline", "p"] : []), ...others.map(title)];
  const grid = table(header, body);
  const note = [
    `${group.n} questions. Judge: ${group.judge ?? "none"}. Scoring rules: version ${group.rules}.`, MEANINGS[group.metric],
    `Under each figure are its 95% interval, clustered by ${group.clustered_by}, and the n questions behind it.`,
    several && "p is corrected for the number of runs set against the baseline.",
    grid.querySelector(".paired") && "Where answers are unjudged, a difference rests on the questions that both runs have a score for.",
    group.rows.some((row) => row.repeats > 1) && "Repeats are averaged, and n is questions × repeats. Intervals cover both.",
  ];
  return section("Scores", note.filter(Boolean).join(" "), several && el("p", {}, el("label", {}, "Baseline ", select)), grid);
}

function answerTable(group) {
  const body = group.rows.map((row) => {
    const counts = STATUSES.map((status) => {
      const href = address.link({ tab: "questions", show: `A ${status}`, a: row.label, id: "", search: "" });
      return row.counts[status] && row.repeats === 1 ? el("a", { href }, row.counts[status]) : row.counts[status] ?? 0;
    });
    const tokens = row.calls == null ? null : (row.input_tokens + row.output_tokens) / row.n;
    const cost = row.cost == null ? "unknown" : `$${fixed(row.cost, row.cost > 0 && row.cost < 1 ? 4 : 2)}`;
    return [runName(row.label), size(row.n, row), ...counts, fixed(row.answer_words), fixed(row.calls_per_question), fixed(tokens, 0), cost];
  });
  const marks = STATUSES.map((status) => `${SIGNS[status] ?? ""} ${status}`.trim());
  const header = ["Run", "n", ...marks, "words per answer", "calls per question", "tokens per question", "cost"];
  return section("Answers", meaningOfRight(group), table(header, body));
}

function datasetTable(metric) {
  const rows = report.scores.filter((row) => row.metric === metric);
  const [labels, datasets] = ["label", "dataset"].map((key) => [...new Set(rows.map((row) => row[key]))]);
  const body = labels.map((label) => [runName(label), ...datasets.map((dataset) => scoreCell(scoreOf(dataset, label, metric)))]);
  return datasets.length > 1 && section(`${metricName(metric)} by dataset`, "", table(["Run", ...datasets], body));
}

function breakdownTables(group) {
  const notes = new Map(group.left_out);
  const tables = group.breakdowns.map(([column, parts]) => {
    const body = parts.map(({ value, n, scores, n_scored, limits: bounds }) => [
      `${value} (${n})`,
      ...scores.map((score, at) => (score ? figure(fixed(score[0]), score[1], score[2], size(n_scored[at], group.rows[at])) : limits(...(bounds[at] ?? [])))),
    ]);
    const note = notes.get(column);
    notes.delete(column);
    return section(`${metricName(group.metric)} by ${column}`, note, table([column, ...group.rows.map((row) => runName(row.label))], body));
  });
  return [tables, notes.size > 0 && section("Columns left out of the breakdowns", "", [...notes].map(([column, note]) => fact(column, note)))];
}

function specialistTable(group) {
  const rows = group.rows.filter((row) => Object.keys(row.specialists).length);
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.specialists)))];
  const body = rows.map((row) => [runName(row.label), size(row.n, row), ...names.map((name) => `${fixed(row.specialists[name] ?? 0, 0)}%`)]);
  return rows.length > 0 && section("Specialists", "The share of questions on which each was consulted.", table(["Run", "n", ...names], body));
}

const isScored = (group) => report.scores.some((row) => row.dataset === group.name);

function showScores(group, state) {
  const { metric } = group;
  const rows = group.rows.map((row) => ({ ...row, ...scoreOf(group.name, row.label, metric) })).filter((row) => row.score != null);
  const counted = rows.filter((row) => row.calls != null);
  const curves = group.figures.map(([title, svg]) =>
    section(title, "", el("img", { class: "figure", alt: title, src: `data:image/svg+xml,${encodeURIComponent(svg)}` })));
  const parts = !isScored(group) ? [section("Scores", "These questions have no references, so they are not scored."), answerTable(group)] : [
    scoreTable(group, state),
    answerTable(group),
    el("div", { class: "plots" },
      counted.length > 1 && section(`${metricName(metric)} against calls to the models`, "", scoreAgainstCalls(counted, metricName(metric)))),
    el("div", { class: "figures" }, curves),
    datasetTable(metric),
    breakdownTables(group),
  ];
  byId("scores").replaceChildren(el("div", {}, parts, specialistTable(group)));
}
