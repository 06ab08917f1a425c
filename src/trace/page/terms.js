// Prints terms, with the names that a stage's result has.
const LEVELS = [["|"], ["^"], ["&"], ["<<", ">>"], ["+", "-"], ["*", "/", "%"]];
const COMPARISONS = ["<", "<=", "==", "!="];
const ATOM = 99;
const DEEPEST_TEXT = 60;
const SHORT_TEXT = 44;

// What a node is called in a stage, and there in one formula; undefined if it has no name.
function namesIn(stage, formula) {
  const own = stage.formulaNames[formula] ?? {};
  return (node) => own[node] ?? stage.names[node];
}

function levelOf(label) {
  if (COMPARISONS.includes(label)) return 0;
  return LEVELS.findIndex((symbols) => symbols.includes(label)) + 1 || undefined;
}

// An op on its operands, each of which is a text and the level at which that binds.
function composed(label, parts) {
  const texts = parts.map((part) => part.text);
  const wrapped = (part, least) => (part.level < least ? `(${part.text})` : part.text);
  const level = levelOf(label);
  if (parts.length === 2 && level !== undefined) {
    return { text: `${wrapped(parts[0], level || 1)} ${label} ${wrapped(parts[1], level + 1)}`, level };
  }
  let text = `${label}(${texts.join(", ")})`;
  if (parts.length === 1 && /^\W$/.test(label)) text = label + wrapped(parts[0], ATOM);
  else if (label === "list") text = `[${texts.join(", ")}]`;
  else if (label === "at" && texts[2] === "true" && texts[1].startsWith("[")) text = wrapped(parts[0], ATOM) + texts[1];
  else if (label === "load" && texts[2] === "true") text = `${texts[0]}[${texts[1]}]`;
  return { text, level: ATOM };
}

// The text of at most `most` nodes of a term, and whether that leaves some out. `standIn` may give one for a part.
function spell(root, nameOf, most, standIn = () => undefined) {
  let left = most;
  let isCut = false;
  function part(node, depth) {
    const operands = operandsOf(node);
    const given = standIn(node, depth);
    if (given !== undefined) return given.text ? given : { text: given, level: ATOM };
    left -= 1;
    if (!operands.length)
      return { text: labelOf(node) === "list" ? "[]" : (nameOf(node) ?? labelOf(node)), level: ATOM };
    const parts = [];
    for (const operand of operands) {
      const isSpent = (left <= 0 && (operands.length > 4 || operandsOf(operand).length > 0)) || depth >= DEEPEST_TEXT;
      parts.push(isSpent ? { text: "…", level: ATOM } : part(operand, depth + 1));
      isCut ||= isSpent;
      if (isSpent && operands.length > 4) break;
    }
    return composed(labelOf(node), parts);
  }
  return { ...part(root, 0), isCut };
}

// A term's whole text, if that is short.
function shortText(node, nameOf, standIn) {
  const spelled = spell(node, nameOf, 16, standIn);
  return !spelled.isCut && spelled.text.length <= SHORT_TEXT ? spelled : undefined;
}

const BEFORE = 1;
const AFTER = 2;

// For each node, a bit for each of two terms that it is a part of. An operand has a lower number than its user.
function sidesOf(before, after) {
  const sides = new Uint8Array(Math.max(before, after) + 1);
  sides[before] |= BEFORE;
  sides[after] |= AFTER;
  for (let node = sides.length - 1; node >= 0; node--) {
    if (!sides[node]) continue;
    const start = nodeStarts[node] + 3;
    for (let at = start; at < start + data.nodes[start - 1]; at++) sides[node - data.nodes[at]] |= sides[node];
  }
  return sides;
}

// The first parts of two terms that differ in more than their operands.
function firstDifference(before, after) {
  for (;;) {
    const [left, right] = [before, after].map(operandsOf);
    const place = left.findIndex((operand, at) => operand !== right[at]);
    if (labelOf(before) !== labelOf(after) || left.length !== right.length || place < 0) return [before, after];
    before = left[place];
    after = right[place];
  }
}
