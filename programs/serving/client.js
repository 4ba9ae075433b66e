// Talks to the server. A request that gets no reply is sent again, so that a dropped connection only delays it.
const OWN_PAGE = { "X-Requested-With": "MC-CoT" };
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const problem = (text) => el("p", { class: "problem", role: "alert" }, text);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function exchange(method, path, body, onProgress) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, `api/${path}`);
    const json = body !== undefined && !(body instanceof Blob);
    for (const header of Object.entries({ ...OWN_PAGE, ...(json && { "Content-Type": "application/json" }) })) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded }) => onProgress?.(loaded);
    request.onloadend = () => resolve(request);
    request.send(json ? JSON.stringify(body) : body);
  });
}

async function api(method, path, body, onProgress) {
  for (;;) {
    const { status, responseText } = await exchange(method, path, body, onProgress);
    const lost = [0, 502, 503, 504].includes(status);
    if (lost && body instanceof Blob) {
      await body.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error(`${body.name} cannot be read. Choose it again.`)));
    }
    byId("offline").hidden = !lost;
    if (lost) {
      await pause(1000);
      continue;
    }
    const reply = responseText ? JSON.parse(responseText) : null;
    if (status >= 400) throw Object.assign(new Error(reply.detail), { status });
    return reply;
  }
}

// Sends `files`, pairs of a name and a File, to what `owner` names. Returns the upload's id.
async function upload(owner, files, view) {
  const total = files.reduce((sum, [, file]) => sum + file.size, 0);
  const bar = el("progress", { max: total || 1, value: 0, "aria-label": "Upload" });
  view.replaceChildren(el("p", { role: "status" }, `Sending ${count(files.length, "file")}…`), bar);
  const { id, wanted } = await api("POST", `${owner}/uploads`, files.map(([name, { size }]) => ({ name, size })));
  await Promise.all(Array.from({ length: 3 }, async () => {
    for (let number = wanted.pop(); number !== undefined; number = wanted.pop()) {
      let sent = 0;
      await api("PUT", `${owner}/uploads/${id}/${number}`, files[number][1], (loaded) => {
        bar.value += loaded - sent;
        sent = loaded;
      });
    }
  }));
  return id;
}

async function filesIn(entry) {
  if (entry.isFile) return [[entry.fullPath, await new Promise((...settle) => entry.file(...settle))]];
  const [reader, entries] = [entry.createReader(), []];
  // A folder is read a hundred entries at a time.
  for (let more; (more = await new Promise((...settle) => reader.readEntries(...settle))).length;) entries.push(...more);
  return (await Promise.all(entries.map(filesIn))).flat();
}

// `take` gets a promise of the files that are dropped or chosen, at once, since listing a folder takes time.
function dropZone(zone, take) {
  const named = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);
  for (const input of zone.querySelectorAll("input")) {
    input.onchange = () => {
      if (input.files.length) take(Promise.resolve(named(input.files)));
      input.value = "";
    };
  }
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer: { items, files } }) => {
    zone.classList.remove("over");
    if (!files.length || zone.closest(":disabled")) return;
    const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    take(entries.length ? Promise.all(entries.map(filesIn)).then((found) => found.flat()) : Promise.resolve(named(files)));
  };
}
// A file that misses a zone would replace the page.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());

const METHODS = {
  mccot: "specialists look, then conclude", direct: "the vision model answers at once", blind: "a control, without the image",
  mccot_adaptive: "specialists only when in doubt", mccot_cases: "with similar solved cases", nearest_cases: "similar solved cases vote",
  mccot_mllm_summary: "the vision model concludes", mccot_no_caption: "without a first description", mccot_no_guide: "without guidance",
  mccot_no_anatomy: "without the anatomist", mccot_no_pathology: "without the pathologist", mccot_no_radiology: "without the radiologist",
  cantor_med: "the vision model plays each specialist", ccot: "lists the structures first", ddcot: "splits the task up",
  debate: "three readers debate", fccot: "checks its draft for errors", idealgpt: "probes further in rounds",
  iicot: "an expert's guidance first", mmcot: "reasons, then answers", plan_solve: "plans, then answers",
  qd_caption: "answers from a description", qvix: "explores the image first", self_consistency: "the majority of several answers",
  visual_cot: "zooms in, then answers",
};
const methodName = (method) => (METHODS[method] ? `${method}: ${METHODS[method]}` : method);

// `options` are pairs of a value and its text.
function offer(select, options, value = options[0]?.[0]) {
  select.replaceChildren(...options.map(([own, text]) => el("option", { value: own }, text)));
  select.value = value ?? "";
  return select;
}

const setup = await api("GET", "setup");
byId("destinations").textContent = setup.destinations;
