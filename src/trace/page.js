// Steps through a trace. The address keeps the place, as `#stage/step/view`.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const ROW = 22, MOST_NODES = 40, CLASS_PAGE = 500, VIEWS = ["rewrite", "result", "e-classes", "program", "statistics"];
const $ = (id) => document.getElementById(id);
let stage, step, view, listed;

// Text only ever enters the page as text nodes.
function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "g", "line", "rect", "text", "title"].includes(tag);
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value; else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function text(id, depth) {
  const [label, , operands] = data.nodes[id];
  if (!operands.length) return label;
  if (!depth) return "..";
  const isInfix = /^[^\w[]+$/.test(label);
  const nested = (operand) => isInfix && depth > 1 && /^[^\w[]+$/.test(data.nodes[operand][0]);
  const parts = operands.slice(0, 8).map((operand) => nested(operand) ? `(${text(operand, depth - 1)})` : text(operand, depth - 1));
  if (operands.length > 8) parts.push("..");
  if (isInfix) return parts.length === 1 ? label + parts[0] : parts.join(` ${label} `);
  return label === "list" ? `[${parts.join(", ")}]` : `${label}(${parts.join(", ")})`;
}

// The nodes nearest to `root`, breadth first.
function near(root, most) {
  const found = new Set([root]);
  for (const id of found) for (const operand of data.nodes[id][2]) if (found.size < most) found.add(operand);
  return found;
}

function draw(root, other, mark) {
  const shown = near(root, MOST_NODES), kept = near(other, 5000), depth = new Map(), rows = [], places = new Map();
  // An operand has a lower number than its user.
  for (const id of [...shown].sort((a, b) => b - a)) {
    for (const operand of data.nodes[id][2]) depth.set(operand, Math.max(depth.get(operand) ?? 0, (depth.get(id) ?? 0) + 1));
  }
  for (const id of shown) (rows[depth.get(id) ?? 0] ??= []).push(id);
  const width = (id) => data.nodes[id][0].length * 7.6 + 16;
  const span = (row) => row.reduce((total, id) => total + width(id) + 10, 0);
  const widest = Math.max(...rows.filter(Boolean).map(span));
  rows.forEach((row, level) => {
    let x = (widest - span(row)) / 2 + 5;
    for (const id of row) { places.set(id, [x + width(id) / 2, level * 48 + 14]); x += width(id) + 10; }
  });
  const svg = make("svg", { width: widest, height: rows.length * 48 - 18 });
  for (const [id, [x1, y1]] of places) {
    for (const [x2, y2] of data.nodes[id][2].map((operand) => places.get(operand)).filter(Boolean)) svg.append(make("line", { x1, y1, x2, y2 }));
  }
  for (const [id, [x, y]] of places) {
    svg.append(make("g", { class: kept.has(id) ? "kept" : mark }, make("title", {}, data.nodes[id][1]),
      make("rect", { x: x - width(id) / 2, y: y - 11, width: width(id), height: 22 }), make("text", { x, y: y + 4 }, data.nodes[id][0])));
  }
  return svg;
}

function rewriteView() {
  if (!stage.steps.length) return [make("p", {}, "No rule fired in this stage.")];
  const [rule, before, after] = stage.steps[step], [name, source, place] = data.rules[rule];
  const side = (title, root, other, mark) => make("section", {}, make("h2", {}, title), make("code", {}, text(root, 5)), draw(root, other, mark));
  return [
    make("h2", { id: "place" }, `Step ${step + 1} of ${stage.steps.length}: ${name}, ${place}`),
    make("pre", { id: "rule" }, source),
    make("div", { id: "sides" }, side("Before (dashed red: removed)", before, after, "gone"), side("After (green: added)", after, before, "new")),
  ];
}

function classView() {
  if (!stage.classes.length) return [make("p", {}, "This stage has no e-graph; `simplify` has.")];
  const table = make("table", {}, make("tr", {}, ...["class", "node", "cost", ""].map((title) => make("th", {}, title))));
  const more = make("button", { onclick: () => fill() }, "Show more");
  let count = 0;
  function fill() {
    for (const [name, chosen, members] of stage.classes.slice(count, count += CLASS_PAGE)) {
      members.forEach(([node, cost], at) => table.append(make("tr", { class: `${at ? "" : "first"} ${at === chosen ? "chosen" : ""}` },
        ...[at ? "" : name, node, cost, at === chosen ? "extracted" : ""].map((cell) => make("td", {}, cell)))));
    }
    more.hidden = count >= stage.classes.length;
  }
  fill();
  return [make("p", {}, "A node's cost is that of its cheapest tree, weighted by the depth of its loops."), table, more];
}

// Only the rows in sight exist, so the length of the list does not matter.
function showRows() {
  const first = Math.floor($("steps").scrollTop / ROW), count = Math.ceil($("steps").clientHeight / ROW) + 1;
  $("rows").replaceChildren(...listed.slice(first, first + count).map((number, at) => {
    const [rule, before] = stage.steps[number];
    const row = make("div", { class: number === step ? "current" : "", onclick: () => go(stage, number, "rewrite") },
      `${String(number + 1).padStart(5)} ${data.rules[rule][0]}  ${text(before, 2)}`);
    row.style.top = `${(first + at) * ROW}px`;
    return row;
  }));
}

function go(newStage, newStep, newView) {
  [stage, step, view] = [newStage, Math.max(0, Math.min(newStep, newStage.steps.length - 1)), newView];
  history.replaceState(null, "", `#${stage.name}/${step + 1}/${view}`);
  const button = (title, isOn, onclick) => make("button", { "aria-pressed": isOn, onclick }, title);
  $("stages").replaceChildren(...data.stages.map((other) => button(other.steps.length ? `${other.name} (${other.steps.length})` : other.name,
    other === stage, () => go(other, 0, other.steps.length ? view : "result"))));
  $("views").replaceChildren(...VIEWS.map((other) => button(other, other === view, () => go(stage, step, other))));
  const texts = { result: stage.text, program: data.program, statistics: data.statistics };
  $("view").replaceChildren(...(view in texts ? [make("pre", {}, texts[view])] : view === "rewrite" ? rewriteView() : classView()));
  listed = [...stage.steps.keys()].filter((number) => data.rules[stage.steps[number][0]][0].includes($("filter").value));
  $("rows").style.height = `${listed.length * ROW}px`;
  const top = Math.max(0, listed.indexOf(step)) * ROW, list = $("steps");
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW - list.clientHeight));
  showRows();
}

function follow() {
  const [name, number, wanted] = location.hash.slice(1).split("/");
  const named = data.stages.find((other) => other.name === name) ?? data.stages.find((other) => other.steps.length) ?? data.stages[0];
  go(named, (parseInt(number) || 1) - 1, VIEWS.includes(wanted) ? wanted : named.steps.length ? "rewrite" : "result");
}

document.title = `upat trace: ${$("name").textContent = data.name}`;
$("steps").onscroll = onresize = showRows;
$("filter").oninput = () => go(stage, step, view);
onhashchange = follow;
onkeydown = (event) => {
  const by = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20 }[event.key];
  const other = data.stages[data.stages.indexOf(stage) + ({ ArrowRight: 1, ArrowLeft: -1 }[event.key] ?? NaN)];
  if (by && listed.length && view === "rewrite") {
    event.preventDefault();
    go(stage, listed[Math.max(0, Math.min(listed.indexOf(step) + by, listed.length - 1))], view);
  } else if (other && event.target !== $("filter")) {
    go(other, 0, view);
  }
};
follow();
