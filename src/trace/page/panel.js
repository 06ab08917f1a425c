// The panel that leads from a selection to each of its other forms: code, loop, formula, tensor op and source.
const MOST_LINKS = 6;

function listed(items, makeItem) {
  const shown = items.slice(0, MOST_LINKS).flatMap((item, place) => [place ? ",  " : "", makeItem(item)]);
  return items.length > MOST_LINKS ? [...shown, faint(` and ${items.length - MOST_LINKS} more`)] : shown;
}

// The first related line of a stage, after the head of its loop.
function lineLinks(stage) {
  const lines = picked.stage === stage ? [picked.line] : relatedLines(stage);
  if (!lines.length) return [];
  const number = countUpTo(stage.sections, lines[0]) - 1;
  const loops = number < 0 ? [] : loopsAround(stage, sectionOf(stage, number), lines[0]);
  const loop = loops.find(([head]) => head !== lines[0]);
  const text = (line) => cut(linesOf(stage)[line].trim(), 110) || `line ${line + 1}`;
  const parts = [link(text(lines[0]), { stage, step: 0, view: "result" })];
  if (loop) parts.push(faint(`  in  ${text(loop[0]).replace(/ \{$/, "")}`));
  if (lines.length > 1) parts.push(faint(`  and ${plural(lines.length - 1, "more line")}`));
  return parts;
}

const runTitle = (run) => data.origins[originsOfFormulas(data.runs[run].formulas)[0]]?.label ?? `run ${run + 1}`;

// A kernel's code serves each layer that is like the first.
function kernelLinks() {
  const runs = [...picked.runs];
  const parts = listed(runs, (run) => link(kernelOf(run), { view: "kernels", pick: `run:${run}` }));
  const others = picked.stage?.name === "source" && runs.length ? runsOfKernel(data.runs[runs[0]].kernel) : [];
  const other = (run) => link(runTitle(run), { pick: `line:${picked.stage.number}:${picked.line}:${run}` });
  const rest = others.filter((run) => run !== runs[0]);
  return rest.length ? [...parts, faint("  which also runs for "), ...listed(rest, other)] : parts;
}

function tensorLinks() {
  const { nodes } = data.graphs[0];
  const ops = picked.graph === 0 ? [...picked.members] : range(0, nodes.length).filter((op) => isRelated(nodes[op], 0));
  const changes = (op) => ({ stage: data.stages[0], step: 0, view: "graph", pick: `box:0:0:${op}` });
  // Views do no work, and so come last.
  const isView = (op) => /\b(reshape|expand|permute|unfold|shrink|flip)\(/.test(nodes[op].title);
  return listed(
    ops.sort((a, b) => isView(a) - isView(b)),
    (op) => link(cut(nodes[op].title, 48), changes(op)),
  );
}

function sourceLinks() {
  return listed([...picked.origins], (number) => {
    const { label, place } = data.origins[number];
    const token = place ? ` ${tokenAt(place)}` : "";
    return link(label + token, { view: "program", pick: `origin:${number}` });
  });
}

function showPanel() {
  const formulaLink = (formula) =>
    link(cut(formulaTitle(formula), 70), { stage: stageNamed("simplify"), step: 0, view: "result" });
  const rows = !here.pick
    ? []
    : [
        ["source", sourceLinks()],
        ["tensor op", tensorLinks()],
        ["formula", listed([...picked.formulas], formulaLink)],
        ["loop", lineLinks(stageNamed("loops"))],
        ["code", lineLinks(stageNamed("source"))],
        ["kernel", kernelLinks()],
      ];
  const none = (title) => faint(title === "kernel" && picked.origins.size ? "none: no call computes this" : "none");
  const row = ([title, parts]) => [
    make("dt", {}, title),
    make("dd", { "data-row": title }, ...(parts.length ? parts : [none(title)])),
  ];
  $("panel").replaceChildren(...rows.flatMap(row));
  $("panel").hidden = !rows.length;
}
