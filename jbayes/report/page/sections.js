// The lists of sections, the search, and one section's chart. Only a page of rows is ever in the document.

const sections = data.sections;
const PAGE = 12;
const DAY = 86400000;
const STATUS = {
  mostly_prior: "The network has few repeat visits, so this rests largely on built-in priors.",
  not_converged: "The search for the network's priors did not converge.",
  curve_failed: "The named curve could not be fitted, so this is the default model's forecast.",
  treated_since_visit: "It was treated after its last survey, so it starts as other roads did after treatment.",
  no_readings: "It has no reading, so this is the forecast for any road in the network.",
};

const digits = { minimumFractionDigits: data.digits, maximumFractionDigits: data.digits };
const amount = (value) => (value === null ? "none" : value.toLocaleString("en", digits));
const day = (time) => (time === null ? "never" : data.dated ? new Date(time * DAY).toISOString().slice(0, 10) : `${time}`);
const year = (time) => (data.dated ? 1970 + time / 365.2425 : time);
const span = ({ starts }, s) => Array.from({ length: starts[s + 1] - starts[s] }, (_, k) => starts[s] + k);

function years(life) {
  if (life >= data.horizon) return `over ${data.horizon}`;
  return life < 0.1 ? "under 0.1" : life.toFixed(life < 9.95 ? 1 : 0);
}

function lifeInWords(s) {
  if (sections.past[s]) return "Already past the limit.";
  const [low, middle, high] = ["q05", "q50", "q95"].map((name) => sections.life[name][s]);
  if (low >= data.horizon) return `Remaining life: over ${data.horizon} years.`;
  return `Remaining life: ${years(middle)} years (90% range: ${years(low)} to ${years(high)}).`;
}

function row(tag, cells) {
  return make("tr", {}, ...cells.map((cell, k) => make(tag, k ? {} : { class: "text" }, cell)));
}

function list(table, members, onChoice) {
  const titles = [byId("matches").dataset.key, "Last survey", "Reading", "Estimate", "Life, years"];
  const rows = members.map((s) => {
    const life = sections.past[s] ? "past limit" : years(sections.life.q50[s]);
    const values = [sections.lastValue[s], sections.condition[s]].map(amount);
    const line = row("td", [make("button", {}, sections.names[s]), day(sections.lastDate[s]), ...values, life]);
    line.dataset.section = s;
    line.addEventListener("click", () => onChoice(s));
    return line;
  });
  table.replaceChildren(make("thead", {}, row("th", titles)), make("tbody", {}, ...rows));
}

function drawSection(s) {
  const { readings, repairs, fan } = sections;
  const [visits, works, steps] = [span(readings, s), span(repairs, s), fan.date.length / sections.names.length];
  const own = (name) => fan[name].slice(s * steps, (s + 1) * steps);
  const ahead = own("date").map(year);
  const times = [...visits.map((k) => year(readings.date[k])), ...works.map((k) => year(repairs.date[k])), ...ahead];
  const x = padded(times, 0.03);
  const chart = new Chart(byId("section-chart"), {
    x,
    y: padded([...visits.map((k) => readings.value[k]), ...own("q05"), ...own("q95"), data.limit]),
    xTitle: data.byAge ? "Age" : "Year",
    yTitle: data.measure,
    height: 330,
  });
  chart.key(visits.length && "Reading", "var(--ink)", "dot");
  chart.key("Median forecast", BLUE, "line");
  chart.band(ahead, own("q05"), own("q95"), "#d6e4f5", "90% range");
  chart.band(ahead, own("q25"), own("q75"), "#9fbfe5", "50% range");
  chart.line(ahead, own("q50"), BLUE, "Median forecast");
  chart.line(x, [data.limit, data.limit], RED, "Limit", "dash");
  const work = (k) => (repairs.found[k] ? "Unrecorded repair" : ["Treatment", repairs.type[k] ?? []].flat().join(": "));
  for (const k of works) chart.upright(year(repairs.date[k]), "var(--green)", work(k), repairs.found[k] ? "dots" : "line");
  for (const k of visits) {
    const tip = `${day(readings.date[k])}: ${amount(readings.value[k])}`;
    chart.dot(year(readings.date[k]), readings.value[k], "var(--ink)", "Reading", tip);
  }
  byId("section-name").textContent = `Section ${sections.names[s]}` + (sections.family ? ` (${sections.family[s]})` : "");
  byId("section-words").textContent = `${lifeInWords(s)} ${STATUS[sections.status[s]] ?? ""}`;
  const history = [
    ...works.map((k) => [repairs.date[k], work(k)]),
    ...visits.map((k) => [readings.date[k], amount(readings.value[k])]),
  ].sort(([a], [b]) => a - b);
  byId("section-table").replaceChildren(
    row("th", [data.byAge ? "Age" : "Date", "Reading", "Median forecast", "90% range"]),
    ...history.map(([time, event]) => row("td", [day(time), event, "", ""])),
    ...own("date").map((time, k) => {
      const [low, middle, high] = ["q05", "q50", "q95"].map((name) => amount(own(name)[k]));
      return row("td", [day(time), "", middle, `${low} to ${high}`]);
    }),
  );
}

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s/]+/g, " ").trim();
const keys = sections.names.map(plain);
const haystack = sections.family ? keys.map((key, s) => `${key} ${plain(sections.family[s])}`) : keys;
const collator = new Intl.Collator("en", { numeric: true });
const worstFirst = (a, b) => data.sign * (sections.condition[b] - sections.condition[a]);
const ORDERS = {
  name: (a, b) => collator.compare(sections.names[a], sections.names[b]),
  worst: worstFirst,
  life: (a, b) => sections.life.q50[a] - sections.life.q50[b] || worstFirst(a, b),
};
const view = { sorted: {}, matches: [], first: 0, chosen: 0 };

function choose(s) {
  view.chosen = s;
  for (const line of byId("matches").tBodies[0].rows) line.classList.toggle("chosen", +line.dataset.section === s);
  drawSection(s);
}

function turnTo(first) {
  const shown = view.matches.slice(first, first + PAGE);
  view.first = first;
  list(byId("matches"), shown, choose);
  const [from, to, all] = [first + 1, first + shown.length, view.matches.length].map((n) => n.toLocaleString("en"));
  byId("count").textContent = shown.length ? `${from} to ${to} of ${all}` : "No section matches.";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= view.matches.length;
  byId("section").hidden = !shown.length;
  if (shown.length) choose(shown[0]);
}

function search() {
  const [query, order] = [plain(byId("search").value), byId("order").value];
  view.sorted[order] ??= keys.map((_, s) => s).sort(ORDERS[order]);
  const words = query.split(" ");
  const found = view.sorted[order].filter((s) => words.every((word) => haystack[s].includes(word)));
  view.matches = [...found.filter((s) => keys[s] === query), ...found.filter((s) => keys[s] !== query)];
  turnTo(0);
}

function reveal(s) {
  byId("search").value = "";
  search();
  turnTo(PAGE * Math.floor(view.matches.indexOf(s) / PAGE));
  choose(s);
  byId("find").scrollIntoView();
}

for (const [name, members] of Object.entries(data.rankings)) {
  const table = byId(`${name}-table`);
  if (members.length) list(table, members, reveal);
  else table.replaceWith(make("p", {}, `No section is expected to pass it within ${data.horizon} years.`));
}
byId("search").addEventListener("input", search);
byId("order").addEventListener("change", search);
byId("previous").addEventListener("click", () => turnTo(view.first - PAGE));
byId("next").addEventListener("click", () => turnTo(view.first + PAGE));
addEventListener("resize", () => drawSection(view.chosen));
search();
