// Works out what a selection comes from and what becomes of it: its origins, its formulas, its runs and its lines.
//
// A selection is a text in the address: `line:STAGE:LINE[:RUN]`, `box:GRAPH:FOLDING:BOX`, `origin:N`, `run:N[:ACTION]`
// or `class:STAGE:EGRAPH[:CLASS]`. All are numbered from 0.
const JUMP = /^\s*(@\S+\s+)?(j[a-z]+|br|bra(\.uni)?)\s/;
const LOOP_HEAD = /^\s*(for|while|loop|a task for|a group of \d+ for|exec)\b/;

const hasFormulas = (stage) => stage.name === "fuse" || stage.name === "simplify";
const runsOfKernel = (kernel) => range(0, data.runs.length).filter((run) => data.runs[run].kernel === kernel);
const meets = (list, set) => list.some((item) => set.has(item));

// The lines of a formula, a run or a kernel, and the formulas that they compute. A kernel does so in one of its runs.
function sectionOf(stage, number, wantedRun) {
  const start = stage.sections[number];
  const end = stage.sections[number + 1] ?? linesOf(stage).length;
  if (hasFormulas(stage)) return { start, end, formulas: [number] };
  const runs = stage.name === "source" ? runsOfKernel(number) : [number];
  const run = runs.includes(wantedRun) ? wantedRun : runs[0];
  const isLinked = stage.name === "source" || stage.sections.length === data.runs.length;
  return isLinked ? { start, end, run, formulas: data.runs[run].formulas } : { start, end, formulas: [] };
}

// Gives the origins of a mark as they are in this section, since later stages know only the first of like formulas.
function translator(stage, section) {
  if (stage.name === "tensor") return (origins) => origins;
  const own = new Map();
  for (const formula of section.formulas.map((number) => data.formulas[number])) {
    const pairs = stage.name === "fuse" ? formula.origins.map((origin) => [origin, origin]) : formula.pairs;
    for (const [first, origin] of pairs) own.set(first, [...(own.get(first) ?? []), origin]);
  }
  return (origins) => origins.flatMap((origin) => own.get(origin) ?? []);
}

// The first and last line of each loop around a line, the innermost first: by its jumps back, or else by indentation.
function loopsAround(stage, section, line) {
  const lines = linesOf(stage);
  const loops = [];
  const labels = new Map();
  for (let at = section.start; at <= line; at++) {
    if (/^\s*\S+:$/.test(lines[at])) labels.set(lines[at].trim().slice(0, -1), at);
  }
  for (let at = line; at < section.end && labels.size; at++) {
    const label = JUMP.test(lines[at]) && lines[at].split(/[\s,%;]+/).find((word) => labels.has(word));
    if (label) loops.push([labels.get(label), at]);
  }
  if (labels.size) return loops;
  const indent = (at) => lines[at].search(/\S|$/);
  let depth = indent(line) + (/[{}]$/.test(lines[line]) ? 1 : 0);
  for (let head = line; head >= section.start; head--) {
    if (indent(head) >= depth || !lines[head].endsWith("{")) continue;
    depth = indent(head);
    let last = head + 1;
    while (last < section.end - 1 && indent(last) > depth) last++;
    if (LOOP_HEAD.test(lines[head])) loops.push([head, last]);
  }
  return loops;
}

function selection(origins, formulas, more) {
  const own = new Set(formulas);
  const runs = range(0, data.runs.length).filter((run) => meets(data.runs[run].formulas, own));
  return { origins: new Set(origins), formulas: own, runs: new Set(runs), buffers: [], ...more };
}

const originsOfFormulas = (formulas) => formulas.flatMap((formula) => data.formulas[formula].origins);

function selectOrigins(origins, more) {
  const wanted = new Set(origins);
  const formulas = range(0, data.formulas.length).filter((formula) => meets(data.formulas[formula].origins, wanted));
  return selection(origins, formulas, more);
}

// A line with no arithmetic, such as one that computes an address, serves the ops of the nearest loop that has some.
function selectLine(stage, line, run) {
  const marksOf = ([first, last]) => range(first, last + 1).flatMap((at) => data.marks[stage.marks[at]][0]);
  if (stage.name === "tensor") return selectOrigins(marksOf([line, line]), { stage, line });
  const number = countUpTo(stage.sections, line) - 1;
  if (number < 0) return selection([], [], { stage, line });
  const section = sectionOf(stage, number, run);
  const translate = translator(stage, section);
  const loops = loopsAround(stage, section, line);
  const span = [[line, line], ...loops].find((lines) => translate(marksOf(lines)).length);
  const origins = span ? translate(marksOf(span)) : originsOfFormulas(section.formulas);
  const wanted = new Set(origins);
  const formulas = section.formulas.filter((formula) => !span || meets(data.formulas[formula].origins, wanted));
  const isArithmetic = span?.[0] === line && span[1] === line;
  const more = { stage, line, loop: loops[0], isWhole: !span, isArithmetic, buffers: data.marks[stage.marks[line]][1] };
  if (section.run !== undefined) more.runs = new Set([section.run]);
  return selection(origins, formulas, more);
}

function selectBox(graph, folding, box) {
  const members = data.graphs[graph]?.foldings[folding]?.boxes[box]?.members;
  if (!members) return undefined;
  const nodes = members.map((member) => data.graphs[graph].nodes[member]);
  const more = { graph, members: new Set(members), isWhole: graph > 0 };
  if (nodes.some((node) => node.run !== null)) more.runs = new Set(nodes.flatMap((node) => node.run ?? []));
  return selection(
    nodes.flatMap((node) => node.origins),
    nodes.flatMap((node) => node.formulas),
    more,
  );
}

// What a selection's text stands for; undefined if the trace has no such thing.
function select(pick) {
  const [kind, ...words] = pick.split(":");
  if (!words.every((word) => /^\d+$/.test(word))) return undefined;
  const [first, second, third] = words.map(Number);
  if (!pick) return selection([], []);
  if (kind === "line" && second < data.stages[first]?.marks.length)
    return selectLine(data.stages[first], second, third);
  if (kind === "box") return selectBox(first, second, third);
  if (kind === "origin" && first < data.origins.length) return selectOrigins([first]);
  if (kind === "run" && first < data.runs.length && (!second || second < actionsOf(first).length)) {
    const { formulas } = data.runs[first];
    return selection(originsOfFormulas(formulas), formulas, { runs: new Set([first]), action: second, isWhole: true });
  }
  const egraph = kind === "class" && data.stages[first]?.egraphs[second];
  if (!egraph || third >= egraph.classes.length) return undefined;
  const formulas = egraph.formula === null ? [] : [egraph.formula];
  return selection(originsOfFormulas(formulas), formulas, { egraph, eclass: third, isWhole: true });
}

function relatedSections(stage) {
  if (stage.name === "tensor") return [{ start: 0, end: linesOf(stage).length }];
  if (hasFormulas(stage)) return [...picked.formulas].map((formula) => sectionOf(stage, formula));
  const numberOf = (run) => (stage.name === "source" ? data.runs[run].kernel : run);
  const runs = [...picked.runs].filter((run) => stage.sections[numberOf(run)] !== undefined);
  return runs.map((run) => sectionOf(stage, numberOf(run), run));
}

// The lines of a stage that compute the selected ops. Those that also have a selected line's buffers are preferred,
// and a section in which no line does is stood for by its first.
function relatedLines(stage) {
  return relatedSections(stage)
    .flatMap((section) => {
      if (picked.isWhole && !picked.buffers.length && stage.name !== "tensor") return [section.start];
      const translate = translator(stage, section);
      const markOf = (line) => data.marks[stage.marks[line]];
      const computes = (line) => meets(translate(markOf(line)[0]), picked.origins);
      const touches = (line) => picked.buffers.length && picked.buffers.every((own) => markOf(line)[1].includes(own));
      const lines = range(section.start, section.end);
      const computing = lines.filter(computes);
      if (stage.name === "tensor") return computing;
      const touching = (picked.isArithmetic ? computing : lines).filter(touches);
      return [touching, computing, [section.start]].find((found) => found.length);
    })
    .sort((a, b) => a - b);
}
