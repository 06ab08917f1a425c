// The present place, and the ways to change it. The address keeps it, as `#stage/step/view` or with `/selection`.
//
// A view has a `name` and can `show` itself. It may `find` selections by their text. The arrow keys go through its
// `picks`, or `move` as it says, or else through the steps.
const VIEWS = [graphView, resultView, rewriteView, classesView, kernelsView, programView, statisticsView];
const PAGE_STEPS = 20;

let here;
// What `here.pick` stands for.
let picked;

const viewNamed = (name) => VIEWS.find((view) => view.name === name);
const addressOf = ({ stage, step, view, pick }) => `#${stage.name}/${step + 1}/${view}${pick ? `/${pick}` : ""}`;

// One step past an end of a list leads to its other end. A longer one stops there.
const wrapped = (place, count) =>
  place === -1 || place === count ? (place + count) % count : clamp(place, 0, count - 1);

function show(notice = "") {
  picked = select(here.pick);
  const view = viewNamed(here.view);
  const stageButton = (stage) =>
    button(stage.count ? `${stage.name} (${stage.count})` : stage.name, stage === here.stage, () => goToStage(stage));
  $("stages").replaceChildren(...data.stages.map(stageButton));
  $("views").replaceChildren(...VIEWS.map(({ name }) => button(name, name === here.view, () => go({ view: name }))));
  $("moves").textContent = view.moves ?? "step";
  $("find").hidden = !view.find;
  $("found").textContent = "";
  $("notice").textContent = notice;
  $("notice").hidden = !notice;
  showPanel();
  $("view").replaceChildren();
  view.show($("view"));
  showSteps();
}

// Back returns from each move, but for one that `replaces` the last, as those of the arrow keys do.
function go(changes, { replaces = false } = {}) {
  here = { ...here, ...changes };
  const address = addressOf(here);
  if (address !== location.hash) history[replaces ? "replaceState" : "pushState"](null, "", address);
  show();
}

function goToStage(stage) {
  go({ stage, step: 0, view: here.view === "rewrite" && !stage.count ? "result" : here.view });
}

// Shows the place that the address names, or says which part of it is not there.
function follow() {
  const [name, number = "1", view, pick = ""] = location.hash.slice(1).split("/");
  const stage = stageNamed(name) ?? data.stages[0];
  const step = /^\d+$/.test(number) ? number - 1 : -1;
  const hasStep = step === 0 || (step > 0 && step < stage.count);
  const missing = [];
  if (name && stage.name !== name) missing.push(`There is no stage "${name}".`);
  else if (!hasStep) missing.push(`There is no step ${number} in ${stage.name}, which has ${stage.count}.`);
  if (view && !viewNamed(view)) missing.push(`There is no view "${view}".`);
  if (!select(pick)) missing.push(`There is nothing to select as "${pick}".`);
  const usual = name && stage.count ? "rewrite" : name ? "result" : "graph";
  const shown = viewNamed(view) ? view : usual;
  here = {
    stage,
    step: hasStep ? step : 0,
    view: shown === "rewrite" && !hasStep ? "result" : shown,
    pick: select(pick) ? pick : "",
  };
  show(missing.join(" "));
}

function move(by) {
  const view = viewNamed(here.view);
  const picks = view.picks?.() ?? [];
  if (view.move && here.stage.marks.length) return view.move(by);
  if (!picks.length) return moveThroughSteps(by);
  const place = picks.indexOf(view.present?.() ?? here.pick);
  go({ pick: picks[place < 0 ? 0 : wrapped(place + by, picks.length)] }, { replaces: true });
}

function findNext(by) {
  const text = $("find").value.toLowerCase();
  const found = text ? viewNamed(here.view).find((own) => own.toLowerCase().includes(text)) : [];
  const last = found.indexOf(here.pick);
  const place = last < 0 ? 0 : wrapped(last + by, found.length);
  if (found.length) go({ pick: found[place] }, { replaces: last >= 0 });
  $("found").textContent = found.length ? `${place + 1} of ${found.length}` : text && "not found";
}

function press(event) {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target.tagName === "SELECT") return;
  const isTyping = target.tagName === "INPUT";
  const by = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE_STEPS, PageUp: -PAGE_STEPS }[key];
  const across = { ArrowRight: 1, ArrowLeft: -1 }[key];
  if (target === $("find") && key === "Enter") findNext(event.shiftKey ? -1 : 1);
  else if (target === $("filter") && (by || key === "Enter")) moveThroughSteps(by ?? 1);
  else if (by) move(by);
  else if (key === "Escape" && isTyping) target.blur();
  else if (isTyping) return;
  else if (across) goToStage(data.stages[wrapped(here.stage.number + across, data.stages.length)]);
  else if (VIEWS[key - 1]) go({ view: VIEWS[key - 1].name });
  else if (key === "/") $("filter").select();
  else if (key === "Escape") go({ pick: "" });
  else return;
  event.preventDefault();
}

document.title = `upat trace: ${data.name}`;
$("name").append(data.name, faint(` for ${data.target}`));
$("filter").oninput = () => {
  applyFilter();
  showSteps();
};
addEventListener("keydown", press);
addEventListener("popstate", follow);
addEventListener("resize", () => show());
applyFilter();
follow();
