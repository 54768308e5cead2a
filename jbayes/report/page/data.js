// The report's data, and its numbers as text.

// A list of numbers comes as whole steps of one decimal place, and a list of texts as codes for its labels.
function unpacked(part) {
  if (part === null || typeof part !== "object" || Array.isArray(part)) return part;
  if (part.steps) {
    const [values, scale] = [new Float64Array(part.steps.length), 10 ** part.digits];
    for (let k = 0, total = 0; k < values.length; k++) values[k] = (total += part.steps[k]) / scale;
    return values;
  }
  return Object.fromEntries(Object.entries(part).map(([name, inner]) => [name, unpacked(inner)]));
}

const byId = (id) => document.getElementById(id);
const data = unpacked(JSON.parse(byId("data").textContent));
const sections = data.sections;
const DAY = 86400000;

const label = ({ labels, codes }, k) => labels[codes[k]];
const span = ({ starts }, s) => Array.from({ length: starts[s + 1] - starts[s] }, (_, k) => starts[s] + k);
const chance = (s, ahead) => sections.chances[s * data.outlook.years.length + ahead];
const limitOf = (s) => sections.limits[sections.family?.codes[s] ?? 0];
const hasLimit = (s) => limitOf(s) !== null;
const isCapped = (s) => sections.life.q50[s] >= data.horizon;

// Halves go away from zero, as in a spreadsheet, even where a float holds one as a little less.
function fixed(value, digits = 0) {
  const units = Math.round(+Math.abs(value * 10 ** digits).toPrecision(13));
  const shown = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return ((Math.sign(value) * units) / 10 ** digits + 0).toLocaleString("en", shown);
}

const amount = (value) => fixed(value, data.digits);
const odds = (percent) => (percent < 1 ? "<1%" : percent > 99 ? ">99%" : `${percent}%`);
const day = (time) => (data.dated ? new Date(time * DAY).toISOString().slice(0, 10) : `${time}`);
const year = (time) => (data.dated ? 1970 + time / 365.2425 : time);
const counted = (count, noun) => `${fixed(count)} ${noun}${count === 1 ? "" : "s"}`;

function years(life) {
  if (life >= data.horizon) return `over ${data.horizon}`;
  return life < 0.1 ? "under 0.1" : fixed(life, life < 9.95 ? 1 : 0);
}
