// The list of all stages' firings, and its filter.

// The steps that pass the filter, numbered through all stages.
let listedSteps = [];

const stageOfStep = (number) => data.stages.find((stage) => number < stage.firstStep + stage.count);

// A rule's whole name, with or without its set, lists only that rule. Any other text is looked for in the names.
function applyFilter() {
  const text = $("filter").value.trim();
  const isExact = data.rules.map(({ name }) => name === text || name.endsWith(`::${text}`));
  const passes = isExact.includes(true) ? isExact : data.rules.map(({ name }) => name.includes(text));
  const counts = [];
  listedSteps = [];
  for (const stage of data.stages) {
    const before = listedSteps.length;
    for (let step = 0; step < stage.count; step++) {
      if (passes[stage.steps[3 * step]]) listedSteps.push(stage.firstStep + step);
    }
    if (listedSteps.length > before) counts.push(`${listedSteps.length - before} in ${stage.name}`);
  }
  $("listed").textContent =
    `${plural(listedSteps.length, "firing")}${text && counts.length ? `: ${counts.join(", ")}` : " in all stages"}`;
}

function goToStep(number, options) {
  const stage = stageOfStep(number);
  go({ stage, step: number - stage.firstStep, view: "rewrite" }, options);
}

function filterBy(text) {
  $("filter").value = text;
  applyFilter();
  if (listedSteps.length) goToStep(listedSteps[0]);
  else showSteps();
}

// The place in the list of the present step, or else of the next that is listed.
const placeInList = () => countUpTo(listedSteps, here.stage.firstStep + here.step - 1);

// It goes on through the stages, and from the last step to the first.
function moveThroughSteps(by) {
  if (!listedSteps.length) return;
  const place = placeInList();
  const isShown =
    here.view === "rewrite" && here.stage.count && listedSteps[place] === here.stage.firstStep + here.step;
  const next = wrapped(place + by - (!isShown && by > 0 ? 1 : 0), listedSteps.length);
  goToStep(listedSteps[next], { replaces: here.view === "rewrite" });
}

function showSteps() {
  const row = (place) => {
    const number = listedSteps[place];
    const stage = stageOfStep(number);
    const own = number - stage.firstStep;
    const step = stepOf(stage, own);
    const isCurrent = stage === here.stage && own === here.step && here.view === "rewrite";
    const term = spell(step.before, namesIn(stage, step.formula), 6).text;
    const attributes = {
      class: isCurrent ? "current" : "",
      title: `${step.rule.name}: ${term}`,
      onclick: () => goToStep(number),
    };
    return make("div", attributes, faint(`${stage.name} ${own + 1} `), step.rule.name, faint(`  ${term}`));
  };
  showRows($("steps"), listedSteps.length, row, { focus: Math.min(placeInList(), listedSteps.length - 1) });
}
