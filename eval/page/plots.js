const COLOURS = ["#2f74d0", "#d9731a", "#2a9461", "#c2457a", "#8659c9", "#1898a8", "#9a7b16", "#cf4436",
  "#4d5bb0", "#6b8e23", "#a0522d", "#b13fb8", "#607080"];
// A run has one number and one colour in every table, plot and dataset.
const runNumber = (label) => report.labels.indexOf(label) + 1;
const colour = (label) => COLOURS[(runNumber(label) - 1) % COLOURS.length];
const badge = (label) => el("b", { class: "badge", style: `background:${colour(label)}` }, runNumber(label));
const runName = (label) => el("span", {}, badge(label), label);

// Axes from 0. Returns the plot, and the functions that place a value in it.
function axes(xTitle, xMax, yTitle, yMax) {
  const x = (value) => 52 + (value / xMax) * 570;
  const y = (value) => 276 - (value / yMax) * 262;
  const plot = shape("svg", { viewBox: "0 0 640 320", role: "img", "aria-label": `${yTitle} against ${xTitle}` });
  for (let tick = 0; tick <= 5; tick++) {
    const [across, up] = [(xMax * tick) / 5, (yMax * tick) / 5];
    plot.append(
      shape("line", { class: "grid", x1: x(0), x2: x(xMax), y1: y(up), y2: y(up) }),
      shape("text", { x: x(0) - 8, y: y(up) + 4, "text-anchor": "end" }, up),
      shape("text", { x: x(across), y: 294, "text-anchor": "middle" }, across),
    );
  }
  plot.append(
    shape("text", { x: 337, y: 314, "text-anchor": "middle" }, xTitle),
    shape("text", { transform: "translate(14 145) rotate(-90)", "text-anchor": "middle" }, yTitle),
  );
  return [plot, x, y];
}

const legend = (rows) =>
  el("p", { class: "legend" }, rows.map((row) => el("span", {}, badge(row.label), row.label, el("small", {}, ` n=${size(row.n_scored, row)}`))));

function scoreAgainstCalls(rows, metric) {
  const roundUp = (values, step) => Math.max(step, Math.ceil(Math.max(...values) / step) * step);
  const mostCalls = roundUp(rows.map((row) => row.calls_per_question + 0.5), 5);
  const [plot, x, y] = axes("calls per question", mostCalls, metric, roundUp(rows.map((row) => row.score_high ?? row.score), 25));
  for (const row of rows) {
    // Methods with equally many calls stand side by side.
    const alike = rows.filter((other) => Math.abs(other.calls_per_question - row.calls_per_question) < 0.05);
    const cx = x(row.calls_per_question) + (alike.indexOf(row) - (alike.length - 1) / 2) * 12;
    plot.append(shape("g", {},
      shape("title", {}, `${row.label}: ${fixed(row.score)} with ${fixed(row.calls_per_question)} calls`),
      row.score_low != null && shape("line", { x1: cx, x2: cx, y1: y(row.score_low), y2: y(row.score_high), stroke: colour(row.label) }),
      shape("circle", { cx, cy: y(row.score), r: 8, fill: colour(row.label) }),
      shape("text", { x: cx, y: y(row.score) + 3.5, "text-anchor": "middle", style: "fill:#fff;font-size:10px" }, runNumber(row.label)),
    ));
  }
  return [plot, legend(rows)];
}
