const section = (title, note, ...content) =>
  el("section", {}, el("h2", {}, title), note && el("p", { class: "soft" }, note), ...content);
const scoreCell = (row) => (row ? withInterval(fixed(row.score), row.score_low, row.score_high) : "–");

function scoreTable(report, group) {
  const rows = report.scores.filter((row) => row.dataset === group.name);
  const find = (run, metric) => rows.find((row) => row.label === run.label && row.metric === metric);
  const metrics = [...new Set([report.metric, ...rows.map((row) => row.metric)])].slice(1);
  const body = group.runs.map((run) => {
    const main = find(run, report.metric);
    const usage = find(run, "f1");
    const tokens = usage.calls == null ? null : (usage.input_tokens + usage.output_tokens) / usage.n;
    return [
      el("span", { title: run.name }, run.label),
      scoreCell(main),
      main?.delta == null ? "–" : withInterval((main.delta > 0 ? "+" : "") + fixed(main.delta), main.low, main.high),
      main?.p != null && main.p < 0.001 ? "<0.001" : fixed(main?.p, 3),
      ...metrics.map((metric) => scoreCell(find(run, metric))),
      fixed(usage.answer_words),
      fixed(usage.calls_per_question),
      fixed(tokens, 0),
      usage.cost == null ? "unknown" : `$${fixed(usage.cost, usage.cost > 0 && usage.cost < 1 ? 4 : 2)}`,
      usage.n_failed,
      report.judge ? usage.n_unjudged : "–",
    ];
  });
  const titles = metrics.map((metric) =>
    metric === "paper_recall" ? `paper_recall (floor ${fixed(rows[0].paper_recall_floor)})` : metric);
  const usage = ["words per answer", "calls per question", "tokens per question", "cost", "failed", "unjudged"];
  const note = `${group.questions.length} questions. Judge: ${report.judge ?? "none"}. The 95% intervals are clustered by image, and p is corrected for the number of comparisons.`;
  return section("Scores", note, table(["Run", report.metric, "against the first", "p", ...titles, ...usage], body));
}

function datasetTable(report) {
  const rows = report.scores.filter((row) => row.metric === report.metric);
  const [labels, datasets] = ["label", "dataset"].map((key) => [...new Set(rows.map((row) => row[key]))]);
  const cell = (label, dataset) => scoreCell(rows.find((row) => row.label === label && row.dataset === dataset));
  const body = labels.map((label) => [label, ...datasets.map((dataset) => cell(label, dataset))]);
  return datasets.length > 1 && section(`${report.metric} by dataset`, "", table(["Run", ...datasets], body));
}

function breakdownTables(report, group) {
  return Object.entries(group.breakdowns).map(([column, values]) => {
    const cell = (score) => (score ? withInterval(fixed(score[0]), score[1], score[2]) : "–");
    const body = group.runs.map((run, index) => [run.label, ...values.map((value) => cell(value.scores[index]))]);
    return section(`${report.metric} by ${column}`, "", table(["Run", ...values.map(({ value, n }) => `${value} (${n})`)], body));
  });
}

function specialistTable(group) {
  const runs = group.runs.filter((run) => Object.keys(run.specialists).length);
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.specialists)))];
  const body = runs.map((run) => [run.label, ...names.map((name) => `${fixed(run.specialists[name] ?? 0, 0)}%`)]);
  return runs.length > 0 && section("Specialists", "The share of questions on which each was consulted.", table(["Run", ...names], body));
}

// Returns whether there are scores.
function showScores(report, group) {
  const rows = report.scores.filter((row) => row.dataset === group.name);
  const counted = rows.filter((row) => row.metric === report.metric && row.calls != null);
  const confident = group.runs.filter((run) => run.coverage.length);
  const parts = rows.length === 0 ? [section("Scores", "These questions have no references, so they are not scored.")] : [
    scoreTable(report, group),
    el("div", { class: "plots" },
      counted.length > 0 && section(`${report.metric} against calls`, "", ...scoreAgainstCalls(counted, report.metric)),
      confident.length > 0 && section(`${report.metric} against the share answered`, "", ...scoreAgainstCoverage(confident, report.metric))),
    datasetTable(report),
    ...breakdownTables(report, group),
  ];
  byId("scores").replaceChildren(...[...parts, specialistTable(group)].filter(Boolean));
  return rows.length > 0;
}
