function showTab() {
  const chosen = location.hash.startsWith("#study") ? "study" : "ask";
  for (const tab of ["ask", "study"]) {
    byId(tab).hidden = tab !== chosen;
    byId(`tab-${tab}`).setAttribute("aria-selected", tab === chosen);
  }
}
for (const tab of ["ask", "study"]) byId(`tab-${tab}`).onclick = () => (location.hash = tab);
addEventListener("hashchange", showTab);
showTab();
