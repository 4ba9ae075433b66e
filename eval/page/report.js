const report = await unpack("index");
const browser = new QuestionBrowser();

function render() {
  const state = address.read();
  address.shown = location.hash;
  const group = report.groups[choose(byId("dataset"), report.groups.map(({ name }) => name), state.dataset)];
  const chosen = state.tab === "questions" || (state.tab !== "scores" && (state.id || !isScored(group))) ? "questions" : "scores";
  for (const tab of ["scores", "questions"]) {
    byId(tab).hidden = tab !== chosen;
    byId(`tab-${tab}`).setAttribute("aria-pressed", tab === chosen);
  }
  const helped = group.rows.some((row) => !row.zero_shot) && "A run marked not zero-shot draws on solved cases.";
  byId("notes").replaceChildren(...[...group.notes, helped].filter(Boolean).map((note) => el("p", { class: "note" }, note)));
  if (chosen === "scores") showScores(group, state);
  else browser.show(group, state);
}

for (const tab of ["scores", "questions"]) byId(`tab-${tab}`).onclick = () => address.go({ tab });
byId("dataset").onchange = () => address.go({ dataset: byId("dataset").value, id: "" });
addEventListener("popstate", () => location.hash !== address.shown && render());
render();
