const { review, items } = await unpack("index");
const DOUBLE_CLICK_MS = 400;
let at = 0;
let clicked = -Infinity;

function say(text) {
  byId("message").textContent = text;
  byId("message").hidden = !text;
}

// An entry for each answer, so that two tabs cannot undo each other's work.
const kept = {
  fallback: new Map(),
  get(name) {
    try {
      return this.fallback.get(name) ?? JSON.parse(localStorage.getItem(`${review}/${name}`));
    } catch {
      return null;
    }
  },
  set(name, value) {
    try {
      localStorage.setItem(`${review}/${name}`, JSON.stringify(value));
    } catch {
      this.fallback.set(name, value);
      byId("unkept").hidden = false;
    }
  },
};
const workOn = (item) => kept.get(item.code) ?? {};
const change = (changes) => kept.set(items[at].code, { ...workOn(items[at]), ...changes });

function show(index) {
  at = Math.min(items.length - 1, Math.max(0, index));
  kept.set("place", at);
  const item = items[at];
  const work = workOn(item);
  const graded = items.filter((own) => workOn(own).grade).length;
  byId("progress").textContent = `${graded} of ${items.length} graded`;
  byId("place").textContent = `Answer ${at + 1} of ${items.length}`;
  byId("images").replaceChildren(...picturesView(item.images, "The question's image"));
  byId("question").textContent = item.question;
  byId("facts").replaceChildren(el("div", {}, fact("History", item.context), fact("Options", item.options),
    fact("Reference", item.reference ?? "none"), fact("Also right", item.alternatives)));
  byId("answer").textContent = item.answer;
  byId("answer").scrollTop = 0;
  for (const button of byId("scale").children) button.setAttribute("aria-pressed", Number(button.dataset.grade) === work.grade);
  byId("disputed").checked = Boolean(work.disputed);
  byId("comment").value = work.comment ?? "";
  byId("grader").value = kept.get("grader") ?? "";
  byId("previous").disabled = at === 0;
  byId("next").disabled = at === items.length - 1;
  byId("ungraded").disabled = graded === items.length;
  const last = at === items.length - 1 && work.grade && `That was the last answer. ${items.length - graded} before it have no grade yet.`;
  say(graded === items.length ? "All answers are graded. Save the CSV file, and send it back." : last || "");
}

function grade(value) {
  change({ grade: value });
  show(at + 1);
  scrollTo(0, 0);
}

// Text that a spreadsheet would take for a formula gets a leading apostrophe. The byte-order mark is for Excel.
function save() {
  const grader = byId("grader").value.trim();
  const cell = (value) => `"${String(value ?? "").replace(/^(?=[\t\r]|\s*[=+\-@＝＋－＠])/, "'").replaceAll('"', '""')}"`;
  const rows = items.map((item) => {
    const work = workOn(item);
    return [item.code, grader, work.grade, work.disputed ? "yes" : "no", work.comment, item.question, item.reference, item.answer];
  });
  const header = ["item", "grader", "grade", "reference_wrong", "comment", "question", "reference", "answer"];
  const text = [header.join(","), ...rows.map((row) => row.map(cell).join(","))].join("\r\n");
  const href = URL.createObjectURL(new Blob([`\ufeff${text}\r\n`], { type: "text/csv" }));
  const name = ["grades", review, ...(grader.match(/[\p{L}\p{N}]+/gu) ?? [])].join("-");
  el("a", { href, download: `${name}.csv` }).click();
}

// The next answer appears under the same button, so neither a second click nor Space may grade it unseen.
for (const button of byId("scale").children) {
  button.onclick = ({ detail, timeStamp }) => {
    button.blur();
    if (detail < 2 && timeStamp - clicked > DOUBLE_CLICK_MS) grade(Number(button.dataset.grade));
    clicked = timeStamp;
  };
}
byId("disputed").onchange = () => change({ disputed: byId("disputed").checked });
byId("comment").oninput = () => change({ comment: byId("comment").value });
byId("grader").oninput = () => kept.set("grader", byId("grader").value);
byId("previous").onclick = () => show(at - 1);
byId("next").onclick = () => show(at + 1);
byId("ungraded").onclick = () => {
  const open = [...items.keys()].filter((index) => !workOn(items[index]).grade);
  show(open.find((index) => index > at) ?? open[0]);
};
byId("save").onclick = save;
byId("clear").onclick = () => {
  if (!confirm("Delete your name and all grades and comments from this browser? Saved CSV files stay.")) return;
  for (const name of ["grader", ...items.map((item) => item.code)]) kept.set(name, null);
  show(0);
};
addEventListener("keydown", (event) => {
  if (!isPlainKey(event)) return;
  if (event.target.matches("#comment, #grader")) {
    if (event.key === "Escape" || (event.key === "Enter" && !event.shiftKey && !event.isComposing)) {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  // A key that is held down must not grade answers unseen.
  if (/^[1-4]$/.test(event.key) && !event.repeat) grade(Number(event.key));
  if (event.key === "ArrowLeft" || event.key === "ArrowRight") show(at + (event.key === "ArrowLeft" ? -1 : 1));
});
show(kept.get("place") ?? 0);
