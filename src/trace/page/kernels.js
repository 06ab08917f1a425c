// The kernels that a call runs, with their times, and the actions that made each one's loops.
const isTimed = data.peak !== null;
const runOrder = range(0, data.runs.length);
if (isTimed) runOrder.sort((a, b) => data.runs[b].cost.time - data.runs[a].cost.time);
const totalTime = data.runs.reduce((total, run) => total + (run.cost?.time ?? 0), 0);

const actionsOf = (run) => data.actions[data.runs[run].nest] ?? [];
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

// The lengths of the axes of its formulas, with the reduced ones after a semicolon.
const shapeOf = (run) =>
  [...new Set(data.runs[run].schedule.flatMap((line) => line.match(/\[[^\]]*\](?=:)/) ?? []))].join(" ");
const runOrigins = (run) => [
  ...new Set(originsOfFormulas(data.runs[run].formulas).map((origin) => data.origins[origin].label)),
];

function costCells({ time, flops, bytes, arithmetic, memory }) {
  if (!time) return ["not run", "", "", "", "", ""];
  const rates = [flops, bytes].map((amount) => (amount / time).toFixed(1));
  const bound = faint(arithmetic >= memory ? "arithmetic" : "memory");
  return [
    (time / 1000).toFixed(1),
    percent(time / totalTime),
    ...rates,
    percent(Math.max(arithmetic, memory) / time),
    bound,
  ];
}

function actionParts(run) {
  const actions = actionsOf(run);
  const number = picked.action ?? 0;
  const nameOf = namesIn(stageNamed("loops"));
  const schedule = make("pre", { class: "wraps faint" }, data.runs[run].schedule.join("\n"));
  if (!actions.length) return [make("h2", {}, `${kernelOf(run)}: no action changed its loops`), schedule];
  const actionButton = ({ node }, at) => button(labelOf(node), at === number, () => go({ pick: `run:${run}:${at}` }));
  const line = (text) => make("div", { class: { "+": "added", "-": "removed" }[text[0]] ?? "" }, text);
  return [
    make("h2", {}, `${kernelOf(run)}: action ${number + 1} of ${actions.length}`),
    schedule,
    make("nav", {}, ...actions.map(actionButton)),
    make("pre", { id: "action", class: "wraps" }, spell(actions[number].node, nameOf, 30).text),
    /^[-+]/m.test(actions[number].change) ? "" : note("The loops print as they did before it."),
    make("pre", { id: "change" }, ...actions[number].change.split("\n").map(line)),
  ];
}

function showKernels(view) {
  if (!data.runs.length) return view.append(make("p", {}, "This program has no kernel."));
  const current = [...picked.runs][0] ?? runOrder[0];
  const costs = isTimed ? [">µs", ">of all", ">GFLOP/s", ">GB/s", ">of limit", ""] : [];
  const makeRow = (run, row) => {
    const classes = `picks ${run === current ? "current" : picked.runs.has(run) ? "related" : ""}`;
    const cells = [
      kernelOf(run),
      ...(isTimed ? costCells(data.runs[run].cost) : []),
      cut(shapeOf(run), 60),
      cut(runOrigins(run).join(", "), 120),
    ];
    return [row({ class: classes, onclick: () => go({ pick: `run:${run}` }) }, cells)];
  };
  const place = runOrder.indexOf(current);
  const table = pagedTable(
    ["kernel", ...costs, "shape", "origin"],
    runOrder,
    makeRow,
    place < PAGE_ROWS ? 0 : place - 2,
  );
  const order = isTimed
    ? `the slowest first, which take ${(totalTime / 1000).toFixed(1)} µs together. A kernel's limit is the time of its arithmetic at ` +
      `${data.peak.toFixed(0)} GFLOP/s, or of one read of its buffers if that is longer; both were measured on this device.`
    : "in this order. `upat trace --time` adds the time of each.";
  const list = make("div", { class: "scrolls", id: "kernels", style: "flex: 0 1 auto; max-height: 38%" }, ...table);
  view.append(note(`The program has ${plural(data.runs.length, "kernel")}, ${order}`), list);
  view.append(make("div", { class: "scrolls", id: "actions" }, ...actionParts(current)));
  list.scrollTop = scrollTops.get("kernels") ?? 0;
  list.querySelector(".current").scrollIntoView({ block: "nearest" });
  list.onscroll = () => scrollTops.set("kernels", list.scrollTop);
}

const kernelsView = {
  name: "kernels",
  moves: "action",
  show: showKernels,
  picks: () => runOrder.flatMap((run) => range(0, actionsOf(run).length || 1).map((action) => `run:${run}:${action}`)),
  present: () => `run:${[...picked.runs][0] ?? runOrder[0]}:${picked.action ?? 0}`,
  find: (matches) =>
    runOrder.flatMap((run) => ([kernelOf(run), shapeOf(run), ...runOrigins(run)].some(matches) ? `run:${run}` : [])),
};
