// The page's whole state is in its address, so that a link, a reload and Back all lead to the same view.
const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  link(changes) {
    const entries = Object.entries({ ...this.read(), ...changes }).filter(([, value]) => value);
    return `#${new URLSearchParams(entries)}`;
  },

  amend(changes) {
    history.replaceState(history.state, "", this.link(changes));
    this.shown = location.hash;
  },

  go(changes) {
    if (this.link(changes) !== this.link({})) history.pushState(null, "", this.link(changes));
    render();
  },
};

// Options are known by their text, which means the same in a later report.
function choose(select, labels, chosen, fallback = labels[0]) {
  if (JSON.stringify([...select.options].map((option) => option.value)) !== JSON.stringify(labels)) {
    select.replaceChildren(...labels.map((label) => el("option", { value: label }, label)));
  }
  select.value = labels.includes(chosen) ? chosen : fallback;
  return select.selectedIndex;
}
