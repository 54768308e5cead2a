// A view is all that a reader has chosen. The address holds it after its #, so a link, a reload and Back restore it.

// With no section, the search or else the list's first row decides. With no page, the section does.
const FIRST_VIEW = { section: null, search: "", family: null, order: "name", hidePast: false, page: null, at: null };
const PARTS = [...document.querySelectorAll("body > section")].map((part) => part.id);

function viewOf(hash) {
  const text = hash.slice(1);
  if (PARTS.includes(text)) return { ...FIRST_VIEW, at: text };
  const given = new URLSearchParams(text);
  const among = (name, choices) => (choices.includes(given.get(name)) ? given.get(name) : FIRST_VIEW[name]);
  return {
    section: given.get("section"),
    search: given.get("search") ?? "",
    family: among("family", sections.family?.labels ?? []),
    order: among("order", Object.keys(ORDERS)),
    hidePast: given.get("hidePast") === "true",
    page: /^[1-9]\d*$/.test(given.get("page")) ? +given.get("page") : null,
    at: among("at", PARTS),
  };
}

function addressOf(view) {
  const chosen = Object.entries(view).filter(([name, value]) => value !== FIRST_VIEW[name]);
  return `#${new URLSearchParams(chosen)}`;
}
