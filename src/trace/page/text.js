// The views that are text: a stage's result, the program as it was given, and the statistics.
const MOST_TOKENS = 200;
const scrollTops = new Map();
const isModel = data.origins.some((origin) => !origin.place);

const originText = (origin) => `${origin.label}  ${origin.layer}`;
const tokenAt = ([line, column]) => programLines[line - 1].slice(column, column + 80).match(/^(\w+|[<>=!&|]+|.?)/)[0];

// Shows lines with their numbers, and keeps the place from one visit to the next.
function showLines(view, key, lines, makeLine, focus) {
  const scroller = make("div", { class: "scrolls" });
  view.append(scroller);
  const digits = String(lines.length).length;
  const width = lines.reduce((most, line) => Math.max(most, line.length), 0) + digits + 4;
  const row = (number) => {
    const { attributes, children } = makeLine(number);
    return make("div", attributes, faint(`${String(number + 1).padStart(digits)}  `), ...children);
  };
  showRows(scroller, lines.length, row, { width, top: scrollTops.get(key) ?? 0, focus });
  const remember = () => scrollTops.set(key, scroller.scrollTop);
  scroller.addEventListener("scroll", remember);
  remember();
}

// A line of a kernel's code stays with the selected run of that kernel.
function linePick(line) {
  const run = here.stage.name === "source" && picked.runs.size === 1 ? `:${[...picked.runs][0]}` : "";
  return `line:${here.stage.number}:${line}${run}`;
}

const resultView = {
  name: "result",
  moves: "line",
  show(view) {
    const lines = linesOf(here.stage);
    const current = picked.stage === here.stage ? picked.line : undefined;
    const related = new Set(relatedLines(here.stage));
    const [head, last] = current === undefined ? [] : (picked.loop ?? []);
    const classOf = (line) => {
      if (line === current) return "current";
      return related.has(line) ? "related" : head <= line && line <= last ? "in-loop" : "";
    };
    const onclick = (line) => () => getSelection().isCollapsed && go({ pick: linePick(line) });
    const makeLine = (line) => ({
      attributes: { class: classOf(line), onclick: onclick(line) },
      children: [lines[line]],
    });
    showLines(view, here.stage, lines, makeLine, current ?? [...related][0]);
  },
  move(by) {
    const from = picked.stage === here.stage ? picked.line + by : (relatedLines(here.stage)[0] ?? 0);
    go({ pick: linePick(wrapped(from, linesOf(here.stage).length)) }, { replaces: true });
  },
  find: (matches) =>
    linesOf(here.stage).flatMap((text, line) => (matches(text) ? `line:${here.stage.number}:${line}` : [])),
};

// For each line of the program's text, its origins from left to right. A function that is called again has several at
// one place.
const originsOfLines = new Map();
data.origins.forEach(({ place }, number) => {
  if (!place) return;
  if (!originsOfLines.has(place[0] - 1)) originsOfLines.set(place[0] - 1, []);
  originsOfLines.get(place[0] - 1).push(number);
});
for (const origins of originsOfLines.values())
  origins.sort((a, b) => data.origins[a].place[1] - data.origins[b].place[1]);

// A line of the program, with a link at each op. A click goes to the next call of its function.
function sourceLine(line) {
  const text = programLines[line];
  const atColumns = Map.groupBy(originsOfLines.get(line) ?? [], (origin) => data.origins[origin].place[1]);
  const children = [];
  let done = 0;
  for (const [column, origins] of atColumns) {
    const chosen = origins.findIndex((origin) => picked.origins.has(origin));
    if (column < done || (chosen < 0 && children.length > 2 * MOST_TOKENS)) continue;
    const token = link(tokenAt([line + 1, column]), { pick: `origin:${origins[(chosen + 1) % origins.length]}` });
    if (chosen >= 0) token.className = "current";
    children.push(text.slice(done, column), token);
    done = column + token.textContent.length;
  }
  const isLit = meets(originsOfLines.get(line) ?? [], picked.origins);
  return { attributes: { class: isLit ? "related" : "" }, children: [...children, text.slice(done)] };
}

// A model's nodes stand before its text in the notation.
function showModel(view) {
  const lines = [...data.origins.map(originText), "", ...programLines];
  const makeLine = (line) => {
    const origin = data.origins[line];
    if (!origin) return { attributes: {}, children: [lines[line]] };
    const attributes = {
      class: picked.origins.has(line) ? "related" : "",
      onclick: () => go({ pick: `origin:${line}` }),
    };
    return { attributes, children: [`${origin.label}  `, faint(origin.layer)] };
  };
  showLines(view, "program", lines, makeLine, [...picked.origins][0]);
}

const programView = {
  name: "program",
  moves: isModel ? "node" : "op",
  show(view) {
    if (isModel) return showModel(view);
    const first = data.origins[[...picked.origins][0]];
    showLines(view, "program", programLines, sourceLine, first && first.place[0] - 1);
  },
  picks: () => data.origins.map((_, number) => `origin:${number}`),
  find(matches) {
    const isWanted = (origin) => matches(originText(origin)) || (origin.place && matches(tokenAt(origin.place)));
    return data.origins.flatMap((origin, number) => (isWanted(origin) ? `origin:${number}` : []));
  },
};

const statisticsView = {
  name: "statistics",
  show(view) {
    const row = (line) => {
      const rule = line.match(/^\S+::\S+/)?.[0];
      if (!rule) return [`${line}\n`];
      const name = link(rule, {});
      name.onclick = (event) => {
        event.preventDefault();
        filterBy(rule);
      };
      return [name, `${line.slice(rule.length)}\n`];
    };
    const table = make("pre", { class: "scrolls" }, ...data.statistics.split("\n").flatMap(row));
    view.append(note("These are of all stages. Click a rule to list its firings."), table);
  },
};
