// Which sections a view lists and opens, and their rows. Only a page of rows is ever in the document.

const [PAGE, RANKED] = [12, 10];
const ORDERS = { name: "by name", worst: "worst first", life: "soonest past the limit first" };

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s/]+/g, " ").trim();
const keys = sections.names.map(plain);
const familyKeys = sections.family?.labels.map(plain);
const haystack = familyKeys ? keys.map((key, s) => `${key} ${familyKeys[sections.family.codes[s]]}`) : keys;
const collator = new Intl.Collator("en", { numeric: true });
sections.orders.name = keys.map((_, s) => s).sort((a, b) => collator.compare(sections.names[a], sections.names[b]));

function matching({ search, family, order, hidePast }) {
  const query = plain(search);
  const words = query.split(" ");
  const found = sections.orders[order].filter(
    (s) =>
      !(hidePast && sections.past[s]) &&
      (family === null || label(sections.family, s) === family) &&
      words.every((word) => haystack[s].includes(word)),
  );
  return [...found.filter((s) => keys[s] === query), ...found.filter((s) => keys[s] !== query)];
}

// The section that a search names, or -1. Case and accents may differ only where that leaves no doubt.
function named(search) {
  const [exact, query] = [sections.names.indexOf(search.trim()), plain(search)];
  if (exact >= 0) return exact;
  return keys.indexOf(query) === keys.lastIndexOf(query) ? keys.indexOf(query) : -1;
}

// All that follows from a view: the sections that match, the place of the first on its page, and the open one or -1.
function resolved(view) {
  const matches = matching(view);
  const searched = view.search.trim() !== "";
  const asked = view.section !== null ? sections.names.indexOf(view.section) : searched ? named(view.search) : null;
  const page = view.page ?? Math.floor(matches.indexOf(asked) / PAGE) + 1;
  const first = PAGE * Math.max(0, Math.min(page, Math.ceil(matches.length / PAGE)) - 1);
  return { matches, first, open: asked ?? matches[first] ?? -1 };
}

function listInWords({ search, family, order, hidePast }) {
  const filters = [
    family !== null && `whose ${data.familyName} is “${family}”`,
    search.trim() && `that match “${search.trim()}”`,
    hidePast && "that are not already past the limit",
  ].filter(Boolean);
  return `${filters.length ? `Sections ${filters.join(" and ")}` : "All sections"}, ${ORDERS[order]}.`;
}

// Why the open section is not what its reader might take it for, or why there is none.
function notice(view, { matches, open }) {
  if (open >= 0) return matches.includes(open) ? "" : "The search or the filters leave this section out of the list.";
  if (view.section !== null) return `This report has no section named “${view.section}”.`;
  if (!view.search.trim()) return "";
  return `No section is named “${view.search.trim()}”.${matches.length ? " Choose one of the matches in the list." : ""}`;
}

function passingInWords(s) {
  if (sections.alreadyPast[s]) return "already";
  return data.byAge ? years(sections.life.q50[s]) : `${sections.year[s]}${isCapped(s) ? "+" : ""}`;
}

function list(table, members, onChoice) {
  const ahead = data.outlook.years[data.listedYear];
  const titles = data.byAge
    ? ["Last age", "Reading", "Estimate", "Years to limit", `Chance in ${counted(ahead, "year")}`]
    : ["Last survey", "Reading", "Estimate", "Past limit by", `Chance in ${ahead}`];
  const rows = members.map((s) => {
    const [last, { date, value }] = [span(sections.readings, s).at(-1), sections.readings];
    const survey = last === undefined ? ["never", "none"] : [day(date[last]), amount(value[last])];
    const passing = hasLimit(s) ? [passingInWords(s), odds(chance(s, data.listedYear))] : ["no limit", ""];
    const forecast = [amount(sections.condition[s]), ...passing];
    const line = row("td", [make("button", {}, sections.names[s]), ...survey, ...forecast]);
    line.dataset.section = s;
    line.addEventListener("click", () => onChoice(sections.names[s]));
    return line;
  });
  fillTable(table, [data.key, ...titles], rows);
}

function listRankings(onChoice) {
  const isRead = (s) => sections.readings.starts[s + 1] > sections.readings.starts[s];
  const coming = sections.orders.life.filter((s) => isRead(s) && hasLimit(s) && !sections.past[s] && !isCapped(s));
  list(byId("worst-table"), sections.orders.worst.slice(0, RANKED).filter(isRead), onChoice);
  const none = `No other section is expected to pass it within ${counted(data.horizon, "year")}.`;
  if (coming.length) list(byId("next-table"), coming.slice(0, RANKED), onChoice);
  else byId("next-table").replaceWith(make("p", {}, none));
}
