// One firing of a rule: the term before it and the term after it, as text and as trees.
const MOST_SPELLED = 300;
const MOST_BOXES = 48;
const MOST_DEFINITIONS = 12;
const LEVEL_HEIGHT = 44;

// What both sides share is written once, and has a name in them unless it is short.
function sharedParts(sides, nameOf) {
  const names = new Map();
  const standIn = (node) => {
    if (sides[node] !== BEFORE + AFTER || !operandsOf(node).length) return undefined;
    const short = shortText(node, nameOf);
    if (!short && !names.has(node)) names.set(node, nameOf(node) ?? `$${names.size + 1}`);
    return short ?? names.get(node);
  };
  return { names, standIn };
}

// The boxes of a term as a tree, breadth first. One that stands for operands which are left out is `isCut`.
function treeOf(root, nameOf, standIn) {
  const boxes = [{ node: root, level: 0 }];
  for (const box of boxes) {
    const operands = operandsOf(box.node);
    const whole = standIn(box.node) ?? (labelOf(box.node) === "list" ? shortText(box.node, nameOf) : undefined);
    box.isCut = whole === undefined && operands.length > 0 && boxes.length + operands.length > MOST_BOXES;
    const label = operands.length ? labelOf(box.node) + (box.isCut ? " …" : "") : spell(box.node, nameOf, 1).text;
    box.text = whole?.text ?? whole ?? label;
    box.children = whole !== undefined || box.isCut ? [] : operands.map((node) => ({ node, level: box.level + 1 }));
    boxes.push(...box.children);
  }
  return boxes;
}

// Each operand lies to the left of the next.
function drawTree(boxes, classOf) {
  const widthOf = (box) => box.text.length * 7.6 + 14;
  const spanOfChildren = (box) => box.children.reduce((total, child) => total + child.span, 0);
  for (const box of boxes.toReversed()) box.span = Math.max(widthOf(box) + 8, spanOfChildren(box));
  boxes[0].x = boxes[0].span / 2;
  const yOf = (box) => box.level * LEVEL_HEIGHT + 14;
  const svg = make("svg", { width: boxes[0].span, height: yOf(boxes.at(-1)) + 14 });
  for (const box of boxes) {
    let left = box.x - spanOfChildren(box) / 2;
    for (const child of box.children) {
      child.x = left + child.span / 2;
      left += child.span;
      svg.append(make("path", { d: `M${box.x} ${yOf(box) + 11}L${child.x} ${yOf(child) - 11}` }));
    }
    const rect = make("rect", { x: box.x - widthOf(box) / 2, y: yOf(box) - 11, width: widthOf(box), height: 22 });
    const text = make("text", { x: box.x, y: yOf(box) + 4 }, box.text);
    svg.append(make("g", { class: classOf(box.node) }, make("title", {}, typeOf(box.node)), rect, text));
  }
  const cuts = boxes.filter((box) => box.isCut).length;
  const sign = cuts ? [note(`The tree is cut at ${plural(cuts, "place")}, marked with …`)] : [];
  return [make("div", { class: "tree" }, svg), ...sign];
}

function settingNotes(step) {
  const { stage } = here;
  const notes = [];
  if (step.formula !== null) notes.push(note("In ", make("code", {}, formulaTitle(step.formula, stage))));
  if (step.isTrial) notes.push(note("The simplifier tried this on a copy, which it keeps only if that pays."));
  if (step.egraph !== null) {
    const added = stage.egraphs[step.egraph].classes.findLastIndex(({ forms }) =>
      forms.some((form) => form[1] === here.step),
    );
    const pick = `class:${stage.number}:${step.egraph}${added < 0 ? "" : `:${added}`}`;
    const text =
      "Saturation made these equal, and removed nothing. The rule may have matched another form of the first. ";
    notes.push(note(text, link("See which form was taken.", { view: "e-classes", pick })));
  }
  return notes;
}

function showRewrite(view) {
  const { stage } = here;
  if (!stage.count) {
    const why =
      stage.name === "source" ? "This stage only spells, and rewrites nothing." : "No rule fired in this stage.";
    return view.append(make("p", {}, `${why} `, link("See its result.", { view: "result" })));
  }
  const step = stepOf(stage, here.step);
  const nameOf = namesIn(stage, step.formula);
  const sides = sidesOf(step.before, step.after);
  const { names, standIn } = sharedParts(sides, nameOf);
  const texts = [step.before, step.after].map((root) => spell(root, nameOf, MOST_SPELLED, standIn));
  const side = (title, root, spelled, mark) => {
    const tree = drawTree(treeOf(root, nameOf, standIn), (node) => (sides[node] === BEFORE + AFTER ? "kept" : mark));
    return make(
      "section",
      {},
      make("h2", {}, title),
      make("code", {}, spelled.text),
      faint(` : ${typeOf(root)}`),
      ...tree,
    );
  };
  const before = side("Before (dashed red: only here)", step.before, texts[0], "gone");
  const after = side("After (green: only here)", step.after, texts[1], "new");

  const below = [];
  if (texts[0].text === texts[1].text || texts.some((text) => text.isCut)) {
    const parts = firstDifference(step.before, step.after).map(
      (node) => `${spell(node, nameOf, 24).text} : ${typeOf(node)}`,
    );
    below.push(
      make("h2", {}, "Their first difference"),
      make("pre", { id: "difference", class: "wraps" }, parts.join("\nbecomes\n")),
    );
  }
  if (names.size) {
    const lines = [...names]
      .slice(0, MOST_DEFINITIONS)
      .map(([node, name]) => `${name} = ${spell(node, nameOf, 24).text} : ${typeOf(node)}`);
    if (names.size > MOST_DEFINITIONS) lines.push(`and ${names.size - MOST_DEFINITIONS} more`);
    below.push(make("h2", {}, "In both"), make("pre", { class: "wraps" }, lines.join("\n")));
  }
  if (texts.some(({ text }) => text.includes("′")))
    below.push(note("A name with a prime is not in the stage's result."));
  view.append(
    make(
      "div",
      { class: "scrolls" },
      make("h2", { id: "place" }, `Step ${here.step + 1} of ${stage.count}: ${step.rule.name}, ${step.rule.place}`),
      make("pre", { id: "rule" }, step.rule.text),
      ...settingNotes(step),
      make("div", { id: "sides" }, before, after),
      ...below,
    ),
  );
  // A tree's root is in its middle.
  for (const tree of view.querySelectorAll(".tree")) tree.scrollLeft = (tree.scrollWidth - tree.clientWidth) / 2;
}

const rewriteView = { name: "rewrite", show: showRewrite };
