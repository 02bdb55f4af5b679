
const MAX_LANES = 8;
const LEAST_LEGIBLE_SCALE = 0.82; // Pixels to a point: the rules are then 9 px high.

const byId = (id) => document.getElementById(id);
const { nSplits, splits, leaves, features, steps, frames, stride } = JSON.parse(
  byId("episode").textContent,
);
const length = steps.leaf.length;
const scrubber = byId("scrubber");
const updates = []; // Each is called with the step to show.
let timer = null;

const current = () => Number(scrubber.value);

function show(wanted) {
  scrubber.value = Math.max(0, Math.min(length - 1, wanted));
  for (const update of updates) update(current());
}

function buildCurve(parent, name, values, describe = formatNumber) {
  const row = addRow(parent, name, length);
  drawCurve(row.chart, values);
  const texts = values.map((value) => describe(value));
  // Room for the longest, so that no unit is cut off and no chart moves.
  const room = Number(parent.style.getPropertyValue("--longest"));
  parent.style.setProperty("--longest", texts.reduce((n, text) => Math.max(n, text.length), room));
  updates.push((step) => (row.value.textContent = texts[step]));
}

// The most used leaves get a lane each, and the others share the last.
function buildLanes() {
  const visits = new Map(Object.keys(leaves).map((leaf) => [Number(leaf), []]));
  steps.leaf.forEach((leaf, step) => visits.get(leaf).push(step));
  const byUse = [...visits.keys()].sort((a, b) => visits.get(b).length - visits.get(a).length);
  const others = byUse.splice(byUse.length > MAX_LANES ? MAX_LANES - 1 : MAX_LANES);
  const lanes = byUse.sort((a, b) => a - b).map((leaf) => [leaves[leaf].label, [leaf]]);
  if (others.length) lanes.push([`${others.length} other leaves`, others]);
  for (const [name, members] of lanes) {
    const row = addRow(byId("lanes"), name, length);
    const count = members.reduce((sum, leaf) => sum + visits.get(leaf).length, 0);
    row.chart.classList.add("lane", "drawn");
    row.value.textContent = `${((100 * count) / length).toFixed(1)}%`;
    for (const leaf of members) drawMarks(row.chart, visits.get(leaf), leaves[leaf].colour);
    updates.push((step) => row.label.classList.toggle("current", members.includes(steps.leaf[step])));
  }
}

function buildCharts() {
  let total = 0;
  buildLanes();
  buildCurve(byId("lanes"), "reward", steps.reward);
  buildCurve(byId("lanes"), "return so far", steps.reward.map((reward) => (total += reward)));
  for (const { name, unit, values, categories } of features) {
    const describe = (value) => categories[value] ?? `${formatNumber(value)} ${unit}`.trim();
    buildCurve(byId("features"), name, values, describe);
  }
  for (const chart of document.querySelectorAll(".chart")) {
    const cursor = addSvg(chart, "line", { class: "cursor", y2: 1 });
    updates.push((step) => cursor.setAttribute("transform", `translate(${step + 0.5})`));
    onDrag(chart, (share) => seek(Math.floor(share * length)));
  }
}

function chooseLayout() {
  const { width, height } = byId("picture").querySelector("svg").viewBox.baseVal;
  document.querySelector("main").classList.toggle("tall", height > 340 && height > 0.7 * width);
}

function measureReaches() {
  for (const [id, value] of steps.path.flat()) {
    const split = splits[id];
    split.reach = Math.max(split.reach ?? 0, Math.abs(value - split.threshold));
  }
}

function lightPath(step) {
  const ids = steps.path[step].flatMap(([id, , yes]) => [`node-${id}`, `edge-${id}-${yes ? "yes" : "no"}`]);
  const active = new Set([...ids, `node-${nSplits + steps.leaf[step]}`]);
  for (const element of document.querySelectorAll(".node, .edge")) {
    element.classList.toggle("active", active.has(element.id));
  }
}

// As many digits as it takes to tell the value from its threshold.
function compare(value, { threshold, yesIsAbove }, yes) {
  if (value === threshold) return `${formatNumber(value)} = ${formatNumber(threshold)}: a tie is no`;
  let digits = 4;
  while (digits < 17 && formatNumber(value, digits) === formatNumber(threshold, digits)) digits++;
  const relation = yesIsAbove === Boolean(yes) ? ">" : "<";
  return `${formatNumber(value, digits)} ${relation} ${formatNumber(threshold, digits)}`;
}

function explainPath(step) {
  byId("path").replaceChildren();
  for (const [id, value, yes] of steps.path[step]) {
    const split = splits[id];
    const item = add(byId("path"), "li", "");
    add(item, "span", yes ? "answer yes" : "answer", yes ? "yes" : "no");
    const question = add(item, "span", "question", split.question);
    if (split.note) add(question, "span", "note", split.note);
    if (split.isYesOrNo) continue;
    addGauge(item, value - split.threshold, split.reach, split.yesIsAbove);
    add(item, "span", "value", compare(value, split, yes));
  }
  const { equations, note } = leaves[steps.leaf[step]];
  for (const equation of equations) add(add(byId("path"), "li", ""), "span", "equation", equation);
  if (note) add(add(byId("path"), "li", ""), "span", "note", note);
  // Never shrink again, or what stands below would jump at every step.
  byId("path").style.minHeight = `${byId("path").offsetHeight}px`;
}

function showStep(step) {
  byId("step").textContent = step;
  byId("action").textContent = byId("brief-action").textContent = steps.action[step];
  byId("leaf").textContent = `leaf ${steps.leaf[step]}`;
  byId("swatch").style.background = leaves[steps.leaf[step]].colour;
  if (frames.length) byId("frame").src = frames[Math.floor(step / stride)];
}

function setPlaying(playing) {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = playing ? "Pause" : "Play";
  if (!playing) return;
  if (current() === length - 1) show(0);
  const [first, start, speed] = [current(), performance.now(), Number(byId("speed").value)];
  timer = setInterval(() => {
    const due = first + Math.floor(((performance.now() - start) * speed) / 1000);
    if (due !== current()) show(due);
    if (current() === length - 1) setPlaying(false);
  }, 16);
}

function seek(step) {
  setPlaying(false);
  show(step);
}

// A change is the first step of a new leaf. Where there is none that way, nothing moves.
function seekChangeOfLeaf(direction) {
  for (let step = current() + direction; step > 0 && step < length; step += direction) {
    if (steps.leaf[step] !== steps.leaf[step - 1]) return seek(step);
  }
}

function setZoomed(zoomed) {
  byId("picture").classList.toggle("zoomed", zoomed);
  byId("zoom").setAttribute("aria-pressed", zoomed);
  followLeaf();
}

const isZoomed = () => byId("picture").classList.contains("zoomed");

function zoomIfIllegible(picture) {
  const { width, height } = picture.querySelector("svg").viewBox.baseVal;
  const scale = Math.min(picture.clientWidth / width, picture.clientHeight / height);
  picture.style.setProperty("--zoomed-width", `${width * Math.max(1.1, 1.5 * scale)}px`);
  setZoomed(scale < LEAST_LEGIBLE_SCALE);
}

// Only the graph scrolls, never the page. A cut picture may end before the leaf.
function followLeaf() {
  if (!isZoomed()) return;
  const ids = [...steps.path[current()].map(([id]) => id), nSplits + steps.leaf[current()]];
  const node = ids.map((id) => byId(`node-${id}`)).findLast(Boolean).getBoundingClientRect();
  const picture = byId("picture");
  const { left, top } = picture.getBoundingClientRect();
  const shift = (start, size, room) =>
    start >= 0 && start + size <= room ? 0 : start - Math.max(0, (room - size) / 2);
  picture.scrollBy(
    shift(node.left - left, node.width, picture.clientWidth),
    shift(node.top - top, node.height, picture.clientHeight),
  );
}

// Whether the key belongs to the browser, or to the control that has the focus.
function isTaken({ key, target, ctrlKey, altKey, metaKey }) {
  // Many keyboards type a bracket with AltGr, which arrives as Alt, or as Ctrl and Alt.
  if (key === "[" || key === "]") return metaKey || (ctrlKey && !altKey);
  if (ctrlKey || altKey || metaKey) return true;
  if (key === " ") return target.matches("button, select");
  return key.startsWith("Arrow") && target === byId("picture") && isZoomed();
}

function onKey(event) {
  const jump = event.shiftKey ? 10 : 1;
  const action = {
    " ": () => setPlaying(timer === null),
    ArrowLeft: () => seek(current() - jump),
    ArrowRight: () => seek(current() + jump),
    Home: () => seek(0),
    End: () => seek(length - 1),
    "[": () => seekChangeOfLeaf(-1),
    "]": () => seekChangeOfLeaf(1),
    z: () => setZoomed(!isZoomed()),
  }[event.key.length > 1 ? event.key : event.key.toLowerCase()];
  if (!action || isTaken(event)) return;
  event.preventDefault();
  action();
}

chooseLayout();
measureReaches();
buildCharts();
updates.push(showStep, lightPath, explainPath, followLeaf);
scrubber.oninput = () => seek(current());
byId("play").onclick = () => setPlaying(timer === null);
byId("speed").onchange = () => setPlaying(timer !== null);
byId("back").onclick = () => seek(current() - 1);
byId("forward").onclick = () => seek(current() + 1);
byId("zoom").onclick = () => setZoomed(!isZoomed());
document.onkeydown = onKey;
show(0);
whenVisible(byId("picture"), zoomIfIllegible);
