// Elements and tables. Users' words only ever enter the page as text nodes.

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "line", "path", "rect", "circle", "text", "title"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function row(tag, cells) {
  const cell = (content, k) => (content.localName === tag ? content : make(tag, k ? {} : { class: "text" }, content));
  return make("tr", {}, ...cells.map(cell));
}

function fillTable(table, titles, rows) {
  table.replaceChildren(make("thead", {}, row("th", titles)), make("tbody", {}, ...rows));
}
