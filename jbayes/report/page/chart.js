// Axes, marks and a legend, in SVG.

const [BLUE, RED, GREY] = ["var(--blue)", "var(--red)", "#8a95a3"];
const PAPER_WIDTH = 400; // of a chart on half a page

function ticks(low, high, most, least = 0) {
  const rough = Math.max((high - low) / most, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, k) => +((first + k) * step).toPrecision(12));
}

function padded(values, share = 0.06) {
  const known = values.filter(Number.isFinite);
  const [low, high] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
  const margin = share * (high - low || Math.abs(high) || 1);
  return [low >= 0 ? Math.max(low - margin, 0) : low - margin, high + margin];
}

class Chart {
  static onPaper = false;

  static widthIn(holder) {
    return Chart.onPaper ? PAPER_WIDTH : Math.max(holder.clientWidth, 300);
  }

  // xLabels, as [position, text] pairs, take the place of numbered ticks.
  constructor(holder, { x, y, xTitle, yTitle, xLabels, ySuffix = "", height = 290 }) {
    const width = Chart.widthIn(holder);
    const [left, right, top, bottom] = [52, width - 14, 30, height - 40];
    Object.assign(this, { top, bottom });
    this.x = (value) => left + ((value - x[0]) / (x[1] - x[0])) * (right - left);
    this.y = (value) => bottom - ((value - y[0]) / (y[1] - y[0])) * (bottom - top);
    this.svg = make("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yTitle} by ${xTitle}` });
    this.legend = make("div", { class: "legend" });
    this.keyed = new Set();
    holder.replaceChildren(this.svg, this.legend);
    for (const value of ticks(...y, 8)) {
      this.add("line", { x1: left, x2: right, y1: this.y(value), y2: this.y(value), stroke: "var(--rule)" });
      this.text(left - 7, this.y(value) + 4, value.toLocaleString("en", { maximumFractionDigits: 9 }) + ySuffix, "end");
    }
    for (const [value, label] of xLabels ?? ticks(...x, width / 60, 1).map((tick) => [tick, tick])) {
      this.text(this.x(value), bottom + 17, label);
    }
    this.text((left + right) / 2, height - 5, xTitle);
    this.text(0, 12, yTitle, "start", "title");
  }

  add(tag, attributes, tip) {
    return this.svg.appendChild(make(tag, attributes, ...(tip ? [make("title", {}, tip)] : [])));
  }

  text(x, y, words, anchor = "middle", style = "") {
    this.svg.append(make("text", { x, y, "text-anchor": anchor, class: style }, words));
  }

  key(label, colour, shape = "") {
    if (!label || this.keyed.has(label)) return;
    this.keyed.add(label);
    const mark = make("i", { class: shape });
    mark.style[["", "dot"].includes(shape) ? "background" : "color"] = colour;
    this.legend.append(make("span", {}, mark, label));
  }

  trace(xs, ys) {
    return xs.map((x, k) => `${this.x(x).toFixed(1)},${this.y(ys[k]).toFixed(1)}`);
  }

  line(xs, ys, colour, label, shape = "line") {
    this.stroke("M" + this.trace(xs, ys).join("L"), colour, label, shape);
  }

  upright(x, colour, label, shape) {
    this.stroke(`M${this.x(x)},${this.top}V${this.bottom}`, colour, label, shape);
  }

  stroke(d, colour, label, shape) {
    const dashes = { line: "none", dash: "6 4", dots: "2 3" }[shape];
    this.add("path", { d, fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": dashes }, label);
    this.key(label, colour, shape);
  }

  band(xs, lows, highs, colour, label) {
    const outline = [...this.trace(xs, lows), ...this.trace(xs, highs).reverse()];
    this.add("path", { d: `M${outline.join("L")}Z`, fill: colour });
    this.key(label, colour);
  }

  dot(x, y, colour, label, tip) {
    this.add("circle", { cx: this.x(x), cy: this.y(y), r: 3.5, fill: colour }, tip);
    this.key(label, colour, "dot");
  }

  bar(x, from, to, colour, label, tip) {
    const [left, top] = [this.x(x - 0.42), this.y(to)];
    const size = { width: this.x(x + 0.42) - left, height: this.y(from) - top };
    this.add("rect", { x: left, y: top, ...size, fill: colour }, tip);
    this.key(label, colour);
    return size;
  }
}
