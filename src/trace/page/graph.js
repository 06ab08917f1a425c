// The whole program as a graph. `layout.rs` has placed its boxes; only those in sight are drawn.
const SMALL_GRAPH = 150;
const LEAST_SCALE = 0.08;
const READABLE_SCALE = 0.4;
const graphState = { foldingName: undefined, cameras: new Map() };

// Whether a node of a graph has a part in the selection.
function isRelated(node, graph) {
  if (node.run !== null) return picked.runs.has(node.run);
  return graph === 0 ? meets(node.origins, picked.origins) : meets(node.formulas, picked.formulas);
}

// The number of the folding to show: that of a selected box, else the one last shown, else one that is small.
function foldingNumber() {
  const { nodes, foldings } = data.graphs[here.stage.graph];
  if (picked.graph === here.stage.graph && graphState.pick !== here.pick) {
    graphState.foldingName = foldings[here.pick.split(":")[2]].name;
  }
  graphState.pick = here.pick;
  const name = graphState.foldingName ?? (nodes.length > SMALL_GRAPH ? "by kernel" : "unfolded");
  return Math.max(
    0,
    foldings.findIndex((folding) => folding.name === name),
  );
}

// An edge ends at its operand's place along the top of a box.
function withPaths(folding) {
  const counts = folding.boxes.map(() => 0);
  const seen = [...counts];
  for (const [, to] of folding.edges) counts[to] += 1;
  return folding.edges.map(([from, to, bends]) => {
    const source = folding.boxes[from];
    const target = folding.boxes[to];
    const offset = (++seen[to] / (counts[to] + 1) - 0.5) * target.size[0];
    const start = [source.centre[0], source.centre[1] + source.size[1] / 2];
    const end = [target.centre[0] + offset, target.centre[1] - target.size[1] / 2];
    const points = [start, ...bends, end];
    const curves = points.slice(1).map(([x, y], at) => {
      const [lastX, lastY] = points[at];
      const pull = clamp(Math.abs(y - lastY) / 2, 6, 60);
      return `C${lastX} ${lastY + pull} ${x} ${y - pull} ${x} ${y}`;
    });
    const head = `m-3 -5l3 5l3 -5`;
    const heights = points.map((point) => point[1]);
    return {
      from,
      to,
      top: Math.min(...heights),
      bottom: Math.max(...heights),
      path: `M${start.join(" ")}${curves.join("")}${head}`,
    };
  });
}

function boxElement(box, pick, classes, isReadable) {
  const [x, y] = box.centre;
  const [width, height] = box.size;
  const line = (text, at) => make("text", { x, y: y - height / 2 + 18 + 16 * at, class: at ? "faint" : "" }, text);
  // A second click on a selected box that is folded opens it.
  const opens = box.members.length > 1 && here.pick === pick;
  const onclick = () => go({ pick: opens ? `box:${here.stage.graph}:0:${box.members.at(-1)}` : pick });
  const rect = make("rect", { x: x - width / 2, y: y - height / 2, width, height });
  return make("g", { class: `box ${classes}`, onclick }, rect, ...(isReadable ? box.lines.map(line) : []));
}

// Dragging and the wheel pan. With Ctrl, the wheel zooms.
function makeMovable(canvas, camera, draw) {
  const pan = (dx, dy) => {
    camera.x += dx / camera.scale;
    camera.y += dy / camera.scale;
    draw();
  };
  let last;
  canvas.onpointerdown = (event) => {
    last = event;
  };
  canvas.onpointermove = (event) => {
    if (!last || !event.buttons) return;
    const dx = last.clientX - event.clientX;
    const dy = last.clientY - event.clientY;
    if (last.type === "pointerdown" && Math.hypot(dx, dy) < 4) return;
    last = event;
    pan(dx, dy);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    if (event.ctrlKey) camera.scale = clamp(camera.scale * 0.998 ** event.deltaY, LEAST_SCALE, 2);
    pan(...(event.ctrlKey ? [0, 0] : [event.deltaX, event.deltaY]));
  };
}

function showGraph(view) {
  const graph = here.stage.graph;
  const { nodes, foldings } = data.graphs[graph];
  const number = foldingNumber();
  const folding = foldings[number];
  if (!nodes.length) return view.append(make("p", {}, "This program computes nothing."));
  folding.paths ??= withPaths(folding);
  const isCurrent = folding.boxes.map((box) => picked.graph === graph && meets(box.members, picked.members));
  const isLit = folding.boxes.map((box) => box.members.some((member) => isRelated(nodes[member], graph)));

  const canvas = make("svg", { id: "canvas" });
  const zoom = (factor) => () => {
    camera.scale = clamp(camera.scale * factor, LEAST_SCALE, 2);
    draw();
  };
  const fold = (other) =>
    button(other.name, other === folding, () => {
      graphState.foldingName = other.name;
      go({});
    });
  const zooms = [
    ["−", "Zoom out", 0.7],
    ["+", "Zoom in", 1 / 0.7],
  ].map(([sign, title, factor]) => make("button", { title, onclick: zoom(factor) }, sign));
  const help = `${folding.boxes.length} boxes for ${plural(nodes.length, "node")}. Drag to pan; click a folded box twice to open it.`;
  view.append(make("div", { class: "bar", id: "folds" }, ...foldings.map(fold), ...zooms, faint(help)), canvas);

  // The camera has the point in the middle. It moves to a new selection that is out of sight.
  const { width, height } = canvas.getBoundingClientRect();
  if (!graphState.cameras.has(folding)) {
    const tops = folding.boxes.filter((box) => box.centre[1] < height).map((box) => box.centre[0]);
    graphState.cameras.set(folding, { x: (Math.min(...tops) + Math.max(...tops)) / 2, y: height / 2 - 12, scale: 1 });
  }
  const camera = graphState.cameras.get(folding);
  const isInSight = ({ centre, size }, margin) =>
    Math.abs(centre[0] - camera.x) < (width / camera.scale + margin * size[0]) / 2 &&
    Math.abs(centre[1] - camera.y) < (height / camera.scale + margin * size[1]) / 2;
  const focus = folding.boxes[isCurrent.indexOf(true)] ?? folding.boxes[isLit.lastIndexOf(true)];
  if (focus && camera.pick !== here.pick && !isInSight(focus, -1)) [camera.x, camera.y] = focus.centre;
  camera.pick = here.pick;

  function draw() {
    const reach = height / camera.scale / 2;
    const paths = folding.paths.filter((edge) => edge.bottom > camera.y - reach && edge.top < camera.y + reach);
    const path = (edge) =>
      make("path", { d: edge.path, class: isCurrent[edge.from] || isCurrent[edge.to] ? "related" : "" });
    const box = (own, at) => {
      if (!isInSight(own, 1)) return [];
      const classes = `${own.members.length > 1 ? "folded" : ""} ${isCurrent[at] ? "current" : isLit[at] ? "related" : ""}`;
      return boxElement(own, `box:${graph}:${number}:${at}`, classes, camera.scale >= READABLE_SCALE);
    };
    const transform = `translate(${width / 2} ${height / 2}) scale(${camera.scale}) translate(${-camera.x} ${-camera.y})`;
    canvas.replaceChildren(make("g", { transform }, ...paths.map(path), ...folding.boxes.flatMap(box)));
  }
  makeMovable(canvas, camera, draw);
  draw();
}

function boxPicks(isWanted) {
  const graph = here.stage.graph;
  const number = foldingNumber();
  const { boxes } = data.graphs[graph].foldings[number];
  return boxes.flatMap((box, at) => (isWanted(box, data.graphs[graph].nodes) ? `box:${graph}:${number}:${at}` : []));
}

const graphView = {
  name: "graph",
  moves: "box",
  show: showGraph,
  picks: () => boxPicks(() => true),
  find(matches) {
    const describes = (node) => [
      node.title,
      node.shape,
      ...node.origins.map((origin) => originText(data.origins[origin])),
    ];
    return boxPicks(
      (box, nodes) => box.lines.some(matches) || box.members.some((member) => describes(nodes[member]).some(matches)),
    );
  },
};
