// The elements that several views are made of.
const ROW = 20;
const PAGE_ROWS = 50;
const DRAWN_TAGS = ["svg", "g", "path", "rect", "text", "title"];
const $ = (id) => document.getElementById(id);

// Text only ever enters the page as text nodes.
function make(tag, attributes, ...children) {
  const namespace = DRAWN_TAGS.includes(tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

const faint = (text) => make("span", { class: "faint" }, text);
const note = (...children) => make("p", { class: "faint" }, ...children);
const button = (title, isOn, onclick) => make("button", { "aria-pressed": isOn, onclick }, title);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

// A link to the present place, with these changes.
function link(title, changes) {
  const onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(changes);
  };
  return make("a", { href: addressOf({ ...here, ...changes }), onclick }, title);
}

// Fills a scrolling element with rows. Only those in sight exist, so their number does not matter.
function showRows(scroller, count, makeRow, { width = 0, top = scroller.scrollTop, focus } = {}) {
  const rows = make("div", { class: "rows", style: `height: ${count * ROW}px; width: ${width}ch` });
  const left = scroller.scrollLeft;
  scroller.replaceChildren(rows);
  const height = scroller.clientHeight;
  const isInSight = focus === undefined || (focus * ROW >= top && (focus + 1) * ROW <= top + height);
  scroller.scrollTo(left, isInSight ? top : focus * ROW - height / 3);
  let shownFirst;
  scroller.onscroll = () => {
    const first = Math.floor(scroller.scrollTop / ROW);
    if (first === shownFirst) return;
    shownFirst = first;
    rows.replaceChildren(
      ...range(first, Math.min(count, first + Math.ceil(height / ROW) + 1)).map((number) => {
        const row = makeRow(number);
        row.style.top = `${number * ROW}px`;
        return row;
      }),
    );
  };
  scroller.onscroll();
}

// A table of the items from `first` on, of which a button shows more. A title that starts with `>` is that of numbers.
function pagedTable(titles, items, makeRows, first = 0) {
  const isNumber = titles.map((title) => title.startsWith(">"));
  const cell = (tag, content, column) => make(tag, { class: isNumber[column] ? "number" : "" }, content);
  const row = (attributes, cells) => make("tr", attributes, ...cells.map((own, column) => cell("td", own, column)));
  const head = make("tr", {}, ...titles.map((title, column) => cell("th", title.replace(/^>/, ""), column)));
  const table = make("table", {}, head);
  const more = make("button", { onclick: fill });
  const rest = [...items.slice(first), ...items.slice(0, first)];
  function fill() {
    const enough = table.childElementCount + PAGE_ROWS;
    while (rest.length && table.childElementCount < enough) table.append(...makeRows(rest.shift(), row));
    more.textContent = `Show more of the other ${rest.length}`;
    more.hidden = !rest.length;
  }
  fill();
  return [table, more];
}
