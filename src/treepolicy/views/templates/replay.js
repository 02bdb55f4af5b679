
const MAX_LANES = 8;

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
  updates.push((step) => (row.value.textContent = describe(values[step])));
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
    row.chart.classList.add("lane");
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
    chart.onpointerdown = chart.onpointermove = (event) => {
      const { left, width } = chart.getBoundingClientRect();
      if (event.buttons) seek(Math.floor(((event.clientX - left) / width) * length));
    };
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

// More digits where the usual ones would make the value look like its threshold.
function compare(value, { threshold, yesIsAbove }, yes) {
  const digits = formatNumber(value) === formatNumber(threshold) ? 7 : 4;
  const relation = yesIsAbove ? (yes ? ">" : "≤") : yes ? "<" : "≥";
  return `${formatNumber(value, digits)} ${relation} ${formatNumber(threshold, digits)}`;
}

function explainPath(step) {
  byId("path").replaceChildren();
  for (const [id, value, yes] of steps.path[step]) {
    const split = splits[id];
    const item = add(byId("path"), "li", "");
    add(item, "span", yes ? "answer yes" : "answer", yes ? "yes" : "no");
    add(item, "span", "question", split.question);
    if (split.isYesOrNo) continue;
    addGauge(item, value - split.threshold, split.reach, split.yesIsAbove);
    add(item, "span", "value", compare(value, split, yes));
  }
  for (const equation of leaves[steps.leaf[step]].equations) {
    add(add(byId("path"), "li", ""), "span", "equation", equation);
  }
  // Never shrink again, or what stands below would jump at every step.
  byId("path").style.minHeight = `${byId("path").offsetHeight}px`;
}

function showStep(step) {
  byId("step").textContent = step;
  byId("action").textContent = steps.action[step];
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

function nextChangeOfLeaf(direction) {
  let step = current();
  while (steps.leaf[step] === steps.leaf[current()]) step += direction;
  return step;
}

function toggleZoom() {
  byId("zoom").setAttribute("aria-pressed", byId("picture").classList.toggle("zoomed"));
  document.querySelector(".node.active").scrollIntoView({ block: "nearest", inline: "center" });
}

function onKey(event) {
  const jump = event.shiftKey ? 10 : 1;
  const action = {
    " ": () => setPlaying(timer === null),
    ArrowLeft: () => seek(current() - jump),
    ArrowRight: () => seek(current() + jump),
    Home: () => seek(0),
    End: () => seek(length - 1),
    "[": () => seek(nextChangeOfLeaf(-1)),
    "]": () => seek(nextChangeOfLeaf(1)),
    z: toggleZoom,
  }[event.key.length > 1 ? event.key : event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

chooseLayout();
measureReaches();
buildCharts();
updates.push(showStep, lightPath, explainPath);
scrubber.oninput = () => seek(current());
byId("play").onclick = () => setPlaying(timer === null);
byId("speed").onchange = () => setPlaying(timer !== null);
byId("zoom").onclick = toggleZoom;
document.onkeydown = onKey;
show(0);
