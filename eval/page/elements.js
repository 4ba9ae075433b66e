// Everything is built as nodes. Strings become text and are never parsed as markup.
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function table(header, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = el("tbody", {}, rows.map((row) => line("td", row)));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, line("th", header)), body));
}

function setOptions(select, labels) {
  select.replaceChildren(...labels.map((label, index) => el("option", { value: index }, label)));
}

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const fixed = (value, places = 1) => (value == null ? "–" : value.toFixed(places));
const withInterval = (text, low, high) => [text, low != null && el("small", {}, `${fixed(low)} to ${fixed(high)}`)];
