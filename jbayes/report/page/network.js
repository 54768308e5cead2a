// The charts of the network as a whole.

function bandColour(k, count) {
  if (k === count - 1) return RED;
  if (k === 0) return "var(--green)";
  return `color-mix(in srgb, var(--amber), var(--red) ${(70 * (k - 1)) / (count - 2)}%)`;
}

function drawOutlook({ years, bands }, prefix) {
  const holder = byId(`${prefix}shares-chart`);
  const every = Math.ceil((38 * years.length) / (Chart.widthIn(holder) - 50));
  const axis = {
    xTitle: data.byAge ? "Years ahead" : "Year",
    xLabels: years.map((year, k) => [k, year]).filter(([k]) => k % every === 0),
    x: [-0.5, years.length - 0.5],
    ySuffix: "%",
  };
  const shares = new Chart(holder, { ...axis, y: [0, 100], yTitle: `Share of the ${data.whole} in each condition` });
  years.forEach((year, k) => {
    let top = 100;
    bands.forEach(({ name, share }, band) => {
      const tip = `${year}: ${fixed(share[k], 1)}% ${name}`;
      const size = shares.bar(k, top - share[k], top, bandColour(band, bands.length), name, tip);
      const style = band === bands.length - 1 ? "on-dark" : "on-light";
      const middle = shares.y(top - share[k] / 2) + 4;
      if (size.width > 20 && size.height > 13) shares.text(shares.x(k), middle, fixed(share[k]), "middle", style);
      top -= share[k];
    });
  });

  const [worst, steps, side] = [bands.at(-1), years.map((_, k) => k), byId(`${prefix}worst-share-chart`)];
  const y = [0, Math.min(100, Math.max(5, 1.1 * Math.max(...worst.q95, ...(worst.do_nothing_share ?? []))))];
  const growth = new Chart(side, { ...axis, y, yTitle: `Share of the ${data.whole} ${side.dataset.state}` });
  growth.band(steps, worst.q05, worst.q95, "#b3362c30", "90% range");
  growth.line(steps, worst.share, RED, "Expected");
  if (worst.do_nothing_share) growth.line(steps, worst.do_nothing_share, GREY, "With no works", "dash");
}

function drawLives() {
  const chart = new Chart(byId("life-chart"), {
    x: [-0.5, data.lives.length - 0.5],
    y: [0, 1.12 * Math.max(...data.lives.map(({ share }) => share))],
    xLabels: data.lives.map(({ label }, k) => [k, label]),
    xTitle: "Years until the limit",
    yTitle: data.whole === "length" ? "Share of the length, and number of sections" : "Share and number of sections",
    ySuffix: "%",
    height: 260,
  });
  data.lives.forEach(({ share, sections: count }, k) => {
    chart.bar(k, 0, share, k ? BLUE : RED, null, `${fixed(share, 1)}%`);
    chart.text(chart.x(k), chart.y(share) - 5, fixed(count), "middle", "on-light");
  });
}

function drawBacktest() {
  const all = data.backtest.by_year;
  const ample = all.filter((row) => row.visits >= 30); // the share of a handful is mostly chance
  const rows = ample.length ? ample : all;
  const years = rows.map((row) => row.years_ahead);
  const axis = { x: [0.5, years.at(-1) + 0.5], xTitle: "Years since the section's last survey", height: 230 };
  const series = (chart, values, colour, label) => {
    chart.line(years, values, colour, label);
    rows.forEach((row, k) => chart.dot(years[k], values[k], colour, null, `${row.visits} visits`));
  };
  const held = rows.map((row) => 100 * row.cover90);
  const y = [Math.min(50, ...held), 100];
  const cover = new Chart(byId("cover-chart"), { ...axis, y, yTitle: "Readings in their 90% range", ySuffix: "%" });
  series(cover, held, BLUE, "This forecast");
  cover.line(axis.x, [90, 90], GREY, "The aim", "dash");

  const [ours, rival] = [rows.map((row) => row.mae), rows.map((row) => row.rival_mae)];
  const top = 1.1 * Math.max(...ours, ...rival) || 1;
  const miss = new Chart(byId("miss-chart"), { ...axis, y: [0, top], yTitle: `Average miss in ${data.measure}` });
  series(miss, ours, BLUE, "This forecast");
  series(miss, rival, GREY, `Best simple rule: ${data.backtest.rival.method}`);
}

function drawNetwork() {
  drawOutlook(data.outlook, "");
  if (data.plan) drawOutlook(data.plan, "plan-");
  drawLives();
  if (data.backtest) drawBacktest();
}
