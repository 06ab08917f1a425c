// The trace, as `data.rs` describes it, and the indices that the views need.
const data = JSON.parse(document.getElementById("data").textContent);
const stageNamed = (name) => data.stages.find((stage) => stage.name === name);
const range = (start, end) => Array.from({ length: Math.max(0, end - start) }, (_, offset) => start + offset);
const clamp = (number, least, most) => Math.max(least, Math.min(number, most));
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// How many items of a sorted list are at most `value`.
function countUpTo(list, value, key = (item) => item) {
  let low = 0;
  let high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(list[middle]) <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Where each node starts in `data.nodes`.
const nodeStarts = [];
for (let at = 0; at < data.nodes.length; at += 3 + data.nodes[at + 2]) nodeStarts.push(at);

const labelOf = (node) => data.strings[data.nodes[nodeStarts[node]]];
const typeOf = (node) => data.strings[data.nodes[nodeStarts[node] + 1]];

function operandsOf(node) {
  const start = nodeStarts[node] + 3;
  return data.nodes.slice(start, start + data.nodes[start - 1]).map((distance) => node - distance);
}

// The steps of all stages are also numbered as one list.
let stepTotal = 0;
data.stages.forEach((stage, number) => {
  stage.number = number;
  stage.firstStep = stepTotal;
  stage.count = stage.steps.length / 3;
  stepTotal += stage.count;
});

function stepOf(stage, number) {
  const [rule, before, after] = stage.steps.slice(3 * number, 3 * number + 3);
  const setting = stage.settings[countUpTo(stage.settings, number, (entry) => entry[0]) - 1][1];
  return { rule: data.rules[rule], before, after, ...setting };
}

function linesOf(stage) {
  stage.lines ??= stage.text.split("\n").slice(0, -1);
  return stage.lines;
}

const programLines = data.program.split("\n");
const kernelOf = (run) => data.kernels[data.runs[run].kernel] ?? `kernel ${run}`;

// A formula goes by the head of its text, as in `t0[i0 in 0..64]`.
function formulaTitle(formula, stage = stageNamed("simplify")) {
  return (linesOf(stage)[stage.sections[formula]] ?? `formula ${formula}`).trim().replace(/ (= )?\{$/, "");
}
