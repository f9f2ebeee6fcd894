// Nested calls, put under the calls that made them, and later turns, put under the first.

const isNested = (call) => call.depth > 0 || call.root !== call.request_id;

const height = (call) => (isNested(call) ? Math.max(1, call.depth) : 0);

/** The nearest call above it: one that went to its caller if there is one, and begun before it. */
function parentOf(call, kin) {
  const above = kin.filter((other) => height(other) < height(call));
  const fit = (other) =>
    4 * height(other) + 2 * other.attempts.some(({ peer }) => peer === call.caller) + (Date.parse(other.at) <= Date.parse(call.at));
  return above.reduce((best, other) => (fit(other) > fit(best) ? other : best), above[0]);
}

/** Calls, newest first, in the order of their trees. Each gains its `level` there, and `nested`. */
export function asTrees(calls) {
  const rows = [];
  const families = Map.groupBy(calls, (call) => call.root);
  const placed = new Set();
  for (const call of calls) {
    const kin = families.get(call.root);
    if (!kin.some(isNested)) rows.push({ ...call, level: 0 });
    else if (!placed.has(kin)) {
      placed.add(kin);
      const children = Map.groupBy(kin.toReversed(), (one) => parentOf(one, kin));
      const place = (one, level) => {
        rows.push({ ...one, level, nested: isNested(one) });
        for (const child of children.get(one) ?? []) place(child, level + 1);
      };
      for (const top of children.get(undefined).toReversed()) place(top, 0);
    }
  }
  return rows;
}

/** Rows from `asTrees`, with each conversation's turns together and in order. A turn keeps its tree. */
export function asThreads(rows) {
  const trees = [];
  for (const row of rows) {
    if (row.level) trees.at(-1).push(row);
    else trees.push([row]);
  }
  const threads = Map.groupBy(trees, ([top]) => (top.conversation ? `${top.caller} ${top.conversation}` : top));
  return [...threads.values()].flatMap((turns) =>
    turns.toSorted(([a], [b]) => a.turn - b.turn).flatMap((tree, place) =>
      tree.map((row) => ({ ...row, level: row.level + Math.min(place, 1), threaded: row.turn > 1 || (turns.length > 1 && !row.level) }))));
}
