// One section: its life, its chart, its chances and its figures.

const STATUS = {
  mostly_prior: "The network has few repeat visits, so this rests largely on built-in priors.",
  not_converged: "The search for the network's priors did not converge.",
  failed_backtest: "The model failed this network's backtest, so allow for more doubt than is shown.",
  curve_failed: "The named curve could not be fitted, so this is the default model's forecast.",
  treated_since_visit: "It was treated after its last survey, so it starts as other roads did after treatment.",
  no_readings: "It has no reading, so this is the forecast for any road in the network.",
};

function fanOf(s, name) {
  const steps = sections.fan.date.length / sections.names.length;
  return [...sections.fan[name].subarray(s * steps, (s + 1) * steps)];
}

function repairInWords(k) {
  const type = label(sections.repairs.type, k);
  return sections.repairs.found[k] ? "Unrecorded repair" : type ? `Treatment: ${type}` : "Treatment";
}

function lifeInWords(s) {
  if (!hasLimit(s)) return "Its type of pavement has no limit for this measure, so it has no remaining life.";
  const start = (data.byAge ? "age " : "") + day(fanOf(s, "date")[0]);
  if (sections.alreadyPast[s]) return `Already past the limit ${data.byAge ? "at" : data.dated ? "on" : "in"} ${start}.`;
  const [low, middle, high] = ["q05", "q50", "q95"].map((name) => sections.life[name][s]);
  const range = low >= data.horizon ? "" : ` (90% range: ${years(low)} to ${years(high)})`;
  const life = `Remaining life: ${years(middle)} years from ${start}${range}.`;
  if (data.byAge || isCapped(s)) return life;
  if (sections.past[s]) return `Probably past the limit since ${sections.year[s]}, unless it was repaired. ${life}`;
  return `Expected to be past the limit by ${sections.year[s]}. ${life}`;
}

function reasonsInWords(s) {
  const { prior_rate, data_rate, rate, weight, readings } = sections.influence;
  const [like, own, result] = [prior_rate, data_rate, rate].map((rates) => fixed(rates[s], data.digits + 1));
  if (readings[s] < 2) return `It has no trend of its own yet, so it worsens as roads like it do: by ${result} a year.`;
  const pace = result === like ? "the same" : rate[s] > prior_rate[s] ? "a faster" : "a slower";
  return (
    `In the next ten years, roads like it should worsen by ${like} a year. Its ${readings[s]} readings have worsened by ` +
    `${own} a year so far, which points to ${pace} pace for a road in its state. They have ${weight[s]}% of the weight, ` +
    `so it should worsen by ${result} a year.`
  );
}

function drawHistory(s) {
  const { readings, repairs } = sections;
  const [visits, works, ahead] = [span(readings, s), span(repairs, s), fanOf(s, "date").map(year)];
  const times = [...visits.map((k) => year(readings.date[k])), ...works.map((k) => year(repairs.date[k])), ...ahead];
  const x = padded(times, 0.03);
  const limits = hasLimit(s) ? [limitOf(s)] : [];
  const chart = new Chart(byId("section-chart"), {
    x,
    y: padded([...visits.map((k) => readings.value[k]), ...fanOf(s, "q05"), ...fanOf(s, "q95"), ...limits]),
    xTitle: data.byAge ? "Age" : "Year",
    yTitle: data.measure,
    height: 310,
  });
  chart.key(visits.length && "Reading", "var(--ink)", "dot");
  chart.key("Median forecast", BLUE, "line");
  chart.band(ahead, fanOf(s, "q05"), fanOf(s, "q95"), "#d6e4f5", "90% range");
  chart.band(ahead, fanOf(s, "q25"), fanOf(s, "q75"), "#9fbfe5", "50% range");
  chart.line(ahead, fanOf(s, "q50"), BLUE, "Median forecast");
  for (const limit of limits) chart.line(x, [limit, limit], RED, "Limit", "dash");
  for (const k of works) {
    chart.upright(year(repairs.date[k]), "var(--green)", repairInWords(k), repairs.found[k] ? "dots" : "line");
  }
  for (const k of visits) {
    const tip = `${day(readings.date[k])}: ${amount(readings.value[k])}`;
    chart.dot(year(readings.date[k]), readings.value[k], "var(--ink)", "Reading", tip);
  }
}

function listChances(s) {
  const cells = data.outlook.years.map((when, ahead) => {
    const cell = make("li", {}, make("span", { class: "faint" }, when), make("strong", {}, odds(chance(s, ahead))));
    cell.style.background = `color-mix(in srgb, var(--tint), #e08a80 ${chance(s, ahead)}%)`;
    return cell;
  });
  byId("section-chances").replaceChildren(...(hasLimit(s) ? cells : [make("li", {}, "No limit")]));
}

function listFigures(s) {
  const { readings, repairs } = sections;
  const history = [
    ...span(repairs, s).map((k) => [repairs.date[k], make("td", { colspan: 3, class: "text" }, repairInWords(k))]),
    ...span(readings, s).map((k) => [readings.date[k], amount(readings.value[k]), "", ""]),
  ].sort(([a], [b]) => a - b);
  const [low, middle, high] = ["q05", "q50", "q95"].map((name) => fanOf(s, name).map(amount));
  const forecast = fanOf(s, "date").map((time, k) => [time, "", middle[k], `${low[k]} to ${high[k]}`]);
  const titles = [data.byAge ? "Age" : data.dated ? "Date" : "Year", "Reading", "Median forecast", "90% range"];
  const rows = [...history, ...forecast].map(([time, ...cells]) => row("td", [day(time), ...cells]));
  fillTable(byId("section-table"), titles, rows);
}

function showSection(s) {
  const family = sections.family ? ` (${label(sections.family, s)})` : "";
  byId("section-name").textContent = `Section ${sections.names[s]}${family}`;
  byId("section-words").textContent = `${lifeInWords(s)} ${STATUS[label(sections.status, s)] ?? ""}`;
  byId("section-reasons").textContent = reasonsInWords(s);
  drawHistory(s);
  listChances(s);
  listFigures(s);
}
