// The page follows one view: controls change it, and `show` alone sets the controls, the list and the section from it.

const TITLE = document.title;
const families = sections.family ? [...sections.family.labels].sort(collator.compare) : [];
let view, shown;
let typing = false; // a search is one step back, not a step a letter

function show(next) {
  [view, shown] = [next, resolved(next)];
  const { matches, first, open } = shown;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  byId("order").value = view.order;
  byId("family").selectedIndex = families.indexOf(view.family) + 1;
  byId("hide-past").checked = view.hidePast;

  const members = matches.slice(first, first + PAGE);
  list(byId("matches"), members, openSection);
  byId("matches").querySelector(`[data-section="${open}"]`)?.classList.add("chosen");
  byId("filters").textContent = listInWords(view);
  const range = `${fixed(first + 1)} to ${fixed(first + members.length)} of ${fixed(matches.length)}`;
  byId("count").textContent = members.length ? range : "No section matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= matches.length;

  byId("notice").textContent = notice(view, shown);
  byId("section").hidden = open < 0;
  if (open >= 0) showSection(open);
  document.title = view.section !== null && open >= 0 ? `${view.section} – ${TITLE}` : TITLE;
}

// Takes the eye and the keyboard to what the view is about.
function arrive() {
  const hasSection = view.at === null && view.section !== null;
  const part = byId(view.at ?? "find");
  const target = hasSection ? byId(shown.open < 0 ? "notice" : "section-name") : part.querySelector("h2");
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  const { top } = target.getBoundingClientRect();
  const isInSight = top >= 0 && top < innerHeight / 2; // as it is beside the list, which should then stay still
  if (!hasSection) part.scrollIntoView();
  else if (!isInSight) byId("opened").scrollIntoView();
}

function record(address, isNewStep) {
  try {
    history[isNewStep ? "pushState" : "replaceState"]("seen", "", address);
  } catch {
    // A sandboxed preview may refuse a new address. The page still works there.
  }
}

function go(next, isTyped = false) {
  record(addressOf(next), addressOf(next) !== addressOf(view) && !(isTyped && typing));
  typing = isTyped;
  show(next);
}

function visit(next) {
  go(next);
  arrive();
}

const openSection = (section) => visit({ ...view, section, page: null, at: null });

// A changed list starts at its top. That needs saying only where an open section would decide the page.
function relist(change, isTyped = false) {
  const next = { ...view, ...change, at: null };
  go({ ...next, page: next.section === null ? null : 1 }, isTyped);
}

function turn(pages, button, other) {
  go({ ...view, page: shown.first / PAGE + 1 + pages, at: null });
  if (button.disabled) other.focus();
}

// The browser itself scrolls back to a step that was seen before.
function follow() {
  const isNew = history.state === null;
  const focused = document.activeElement;
  typing = false;
  show(viewOf(location.hash));
  if (isNew && addressOf(view) !== "#") arrive();
  else if (!focused.isConnected) byId("section-name").focus({ preventScroll: true });
  record(location.href, false);
}

function redraw() {
  drawNetwork();
  if (shown.open >= 0) drawHistory(shown.open);
}

// Paper cannot be unfolded, and its charts must not depend on the width of the window.
function setPrinting(isPrinting) {
  for (const part of document.querySelectorAll(isPrinting ? "details:not([open])" : "details.unfolded")) {
    part.open = part.classList.toggle("unfolded", isPrinting);
  }
  Chart.onPaper = isPrinting;
  redraw();
}

byId("family").append(...families.map((family) => make("option", {}, family)));
byId("family").hidden = families.length < 2;
byId("search").addEventListener("input", ({ target }) => relist({ search: target.value, section: null }, true));
byId("search").addEventListener("keydown", ({ key }) => {
  if (key === "Enter" && shown.open >= 0) openSection(sections.names[shown.open]);
});
byId("order").addEventListener("change", ({ target }) => relist({ order: target.value }));
byId("family").addEventListener("change", ({ target }) => relist({ family: families[target.selectedIndex - 1] ?? null }));
byId("hide-past").addEventListener("change", ({ target }) => relist({ hidePast: target.checked }));
byId("previous").addEventListener("click", ({ target }) => turn(-1, target, byId("next")));
byId("next").addEventListener("click", ({ target }) => turn(1, target, byId("previous")));
byId("to-list").addEventListener("click", () => {
  (document.querySelector("#matches .chosen button") ?? byId("search")).focus();
});
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const asked = viewOf(link.hash);
    visit(asked.at === null ? asked : { ...view, at: asked.at }); // moving about the page keeps the open section
  });
}
addEventListener("popstate", follow);
addEventListener("resize", redraw);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));

drawNetwork();
listRankings((section) => visit({ ...FIRST_VIEW, order: view.order, section }));
follow();
