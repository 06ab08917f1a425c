// The e-classes that a saturation ended with: each value's forms, the rule that added each, and what each would cost.
const COSTS = {
  tensor: "An addition of two elements costs 1, and a symbolic size counts as 1,024. A tie goes to fewer ops.",
  simplify: "An op costs 4 times as much for each loop that it lies in.",
};
// Made once: `toLocaleString` would make one for each number.
const FIGURES = new Intl.NumberFormat("en");
const NO_EGRAPH = {
  tensor:
    "Nothing was saturated: the program has no tensor, or it was compiled greedily or by a schedule of version 1.",
  simplify:
    "Nothing was saturated. A formula is only if it divides or compares indices, or for a user's `explore` rules.",
};

// The selected e-graph, else that of the selected formula, else the first.
function presentEGraph() {
  const { egraphs } = here.stage;
  return egraphs.find((egraph) => egraph === picked.egraph || picked.formulas.has(egraph.formula)) ?? egraphs[0];
}

// Prints a form. An operand that has one short form stands as that, and any other as its class.
function formPrinter(egraph) {
  const nameOf = namesIn(here.stage, egraph.formula);
  const classOf = new Map(egraph.classes.map(({ forms }, number) => [forms[0][0], number]));
  const inlined = new Map();
  const asClass = (node, mayInline) => {
    const number = classOf.get(node);
    if (number === undefined) return undefined;
    if (egraph.classes[number].forms.length > 1) return `#${number}`;
    if (!operandsOf(node).length) return undefined;
    if (!mayInline) return `#${number}`;
    if (!inlined.has(node))
      inlined.set(
        node,
        shortText(node, nameOf, (part, depth) => (depth ? asClass(part, false) : undefined)),
      );
    return inlined.get(node) ?? `#${number}`;
  };
  const standIn = (node, depth) => (depth ? asClass(node, true) : undefined);
  return (node) => spell(node, nameOf, 60, standIn).text;
}

// The roots, then the values of the result that had a choice, then the others. A lone name or number is left out.
function classOrder(egraph) {
  const rank = ({ isRoot, extracted, forms }) =>
    isRoot ? 0 : (extracted === null ? 3 : 1) + (forms.length > 1 ? 0 : 1);
  const isWorthARow = ({ isRoot, forms }) => isRoot || forms.length > 1 || operandsOf(forms[0][0]).length > 0;
  const numbers = range(0, egraph.classes.length)
    .reverse()
    .filter((number) => isWorthARow(egraph.classes[number]));
  return numbers.sort((a, b) => rank(egraph.classes[a]) - rank(egraph.classes[b]));
}

const classPick = (egraph, number) => `class:${here.stage.number}:${here.stage.egraphs.indexOf(egraph)}:${number}`;

// A form's text, with a link at each class.
function linked(egraph, text) {
  const part = (own, at) => {
    const isClass = at % 2 && own.slice(1) < egraph.classes.length;
    return isClass ? link(own, { pick: classPick(egraph, own.slice(1)) }) : own;
  };
  return make("div", { class: "form wraps" }, ...text.split(/(#\d+)/).map(part));
}

function classRows(egraph, print, number, row) {
  const { stage } = here;
  const { isRoot, extracted, forms } = egraph.classes[number];
  const best = forms[extracted]?.[3];
  const figure = (value) => FIGURES.format(value);
  return forms.map(([node, step, cost, total], at) => {
    const isCurrent = !at && picked.egraph === egraph && picked.eclass === number;
    const adder = step === null ? faint("as written") : link(stepOf(stage, step).rule.name, { step, view: "rewrite" });
    const change = total === best ? "a tie" : `${total < best ? "" : "+"}${figure(total - best)}`;
    const more = total === null || at === extracted ? "" : change;
    const outcome =
      at === extracted
        ? "extracted"
        : extracted === null
          ? faint("unused")
          : total === null && best !== null
            ? "a cycle"
            : "lost";
    const classes = `${at ? "" : "first"} ${at === extracted ? "chosen" : ""} ${isCurrent ? "current" : ""} ${isRoot ? "root" : ""}`;
    const head = at
      ? ["", ""]
      : [`#${number}${isRoot ? " root" : ""}`, make("div", { class: "type wraps faint" }, typeOf(node))];
    const totals = total === null ? "" : figure(total);
    return row({ class: classes }, [...head, outcome, figure(cost), totals, more, adder, linked(egraph, print(node))]);
  });
}

function showClasses(view) {
  const { stage } = here;
  const egraph = presentEGraph();
  if (!egraph) {
    const stages = ["tensor", "simplify"].map((name) => link(name, { stage: stageNamed(name), step: 0 }));
    const elsewhere = ["This stage has no e-graph. Only ", stages[0], " and ", stages[1], " can."];
    return view.append(make("p", {}, ...(stage.name in NO_EGRAPH ? [NO_EGRAPH[stage.name]] : elsewhere)));
  }
  const title = (own) => (own.formula === null ? "the whole program" : cut(formulaTitle(own.formula), 70));
  const options = stage.egraphs.map((own) => make("option", own === egraph ? { selected: "" } : {}, title(own)));
  const onchange = (event) => go({ pick: `class:${stage.number}:${event.target.selectedIndex}` });
  const summary = `${plural(egraph.classes.length, "value")}. It stopped because ${egraph.stop}.`;
  view.append(
    make("div", { class: "bar" }, make("select", { onchange, "aria-label": "E-graph" }, ...options), summary),
  );
  if (!egraph.isTaken) view.append(make("p", {}, "What was extracted was no gain, so the formula stayed as written."));
  view.append(
    note(
      `"Own" is the cost of a form's op alone. "Total" is that of the whole result with this form and the ` +
        `other extracted ones, each value counted once. ${COSTS[stage.name] ?? ""}`,
    ),
  );

  const order = classOrder(egraph);
  const print = formPrinter(egraph);
  const titles = ["class", "type", "", ">own", ">total", ">more", "added by", "form"];
  const place = picked.egraph === egraph ? order.indexOf(picked.eclass) : 0;
  const table = pagedTable(
    titles,
    order,
    (number, row) => classRows(egraph, print, number, row),
    Math.max(0, place - 2),
  );
  view.append(make("div", { class: "scrolls" }, ...table));
  view.querySelector(".current")?.scrollIntoView({ block: "nearest" });
}

const classesView = {
  name: "e-classes",
  moves: "class",
  show: showClasses,
  picks() {
    const egraph = presentEGraph();
    return egraph ? classOrder(egraph).map((number) => classPick(egraph, number)) : [];
  },
  find: (matches) =>
    here.stage.egraphs.flatMap((egraph) => {
      const print = formPrinter(egraph);
      const isWanted = ([node, step]) =>
        matches(print(node)) || (step !== null && matches(stepOf(here.stage, step).rule.name));
      return classOrder(egraph).flatMap((number) =>
        egraph.classes[number].forms.some(isWanted) ? classPick(egraph, number) : [],
      );
    }),
};
