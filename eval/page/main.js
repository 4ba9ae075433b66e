const report = await unpack("index");
const browser = new QuestionBrowser(report);

function showTab(chosen) {
  for (const tab of ["scores", "questions"]) {
    byId(tab).hidden = tab !== chosen;
    byId(`tab-${tab}`).setAttribute("aria-pressed", tab === chosen);
  }
}

function showDataset() {
  const number = Number(byId("dataset").value);
  if (!showScores(report, report.groups[number])) showTab("questions");
  browser.open(number);
}

for (const tab of ["scores", "questions"]) byId(`tab-${tab}`).addEventListener("click", () => showTab(tab));
setOptions(byId("dataset"), report.groups.map((group) => group.name));
byId("dataset").addEventListener("input", showDataset);
showDataset();
