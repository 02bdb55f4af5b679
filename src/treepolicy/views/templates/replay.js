
const MAX_LANES = 8;
const MAX_ACTUATORS = 12;
const LEAST_LEGIBLE_SCALE = 0.82; // Pixels to a point: the rules are then 9 px high.
const SCROLLBAR = 18; // Pixels.

const byId = (id) => document.getElementById(id);
// There is a route for each graph, with its path and its leaf at each step.
const { routes, splits, leaves, lit, faults, features, actuators, actions, rewards, frames, stride } =
  JSON.parse(byId("episode").textContent);
const length = rewards.length;
const masked = actuators.find((actuator) => actuator.allowed);
const scrubber = byId("scrubber");
const updates = []; // Each is called with the step to show.
let timer = null;
let chosenZoom = null;
let followed = ""; // What the graph last scrolled to.

const current = () => Number(scrubber.value);

function show(wanted) {
  scrubber.value = Math.max(0, Math.min(length - 1, wanted));
  for (const update of updates) update(current());
}

function buildCurve(parent, name, values, describe = formatNumber, isHeld = false) {
  const row = addRow(parent, name, length);
  drawCurve(row.chart, values, isHeld);
  const texts = values.map((value) => describe(value));
  // Room for the longest, so that no unit is cut off and no chart moves.
  const room = Number(parent.style.getPropertyValue("--longest"));
  parent.style.setProperty("--longest", texts.reduce((n, text) => Math.max(n, text.length), room));
  updates.push((step) => (row.value.textContent = texts[step]));
  return row;
}

function buildQuantity(parent, { name, unit, values, choices, definition }) {
  const describe = (value) =>
    value === null ? "lost" : (choices[value] ?? `${formatNumber(value)} ${unit}`.trim());
  const { row } = buildCurve(parent, name, values, describe, choices.length > 0);
  if (definition) add(row, "small", "definition", `= ${definition}`);
}

// `marks` pairs some steps with their colour.
function buildLane(name, marks, isCurrent) {
  const row = addRow(byId("lanes"), name, length);
  const count = marks.reduce((sum, [steps]) => sum + steps.length, 0);
  row.chart.classList.add("lane", "drawn");
  row.value.textContent = `${((100 * count) / length).toFixed(1)}%`;
  for (const [steps, colour] of marks) drawMarks(row.chart, steps, colour);
  updates.push((step) => row.label.classList.toggle("current", isCurrent(step)));
}

// The most used leaves get a lane each, and the others share the last.
function buildLeafLanes(route) {
  const most = Math.max(3, Math.ceil(MAX_LANES / routes.length));
  const visits = new Map(route.leaf.map((leaf) => [leaf, []]));
  route.leaf.forEach((leaf, step) => visits.get(leaf).push(step));
  const byUse = [...visits.keys()].sort((a, b) => visits.get(b).length - visits.get(a).length);
  const others = byUse.splice(byUse.length > most ? most - 1 : most);
  const lanes = byUse.sort((a, b) => a - b).map((leaf) => [leaves[leaf].label, [leaf]]);
  if (others.length) lanes.push([`${others.length} other leaves`, others]);
  for (const [name, members] of lanes) {
    const marks = members.map((leaf) => [visits.get(leaf), leaves[leaf].colour]);
    buildLane(name, marks, (step) => members.includes(route.leaf[step]));
  }
}

// A lane for each action that was ever forbidden, if there is room for them all.
function buildMaskLanes({ choices, allowed }) {
  const lanes = choices
    .map((name, choice) => [name, choice, [...allowed.keys()].filter((step) => allowed[step].includes(choice))])
    .filter(([, , steps]) => steps.length < length);
  if (lanes.length > MAX_ACTUATORS) return;
  for (const [name, choice, steps] of lanes) {
    buildLane(`allowed: ${name}`, [[steps, "var(--muted)"]], (step) => allowed[step].includes(choice));
  }
}

function buildCharts() {
  let total = 0;
  routes.slice(0, MAX_ACTUATORS).forEach(buildLeafLanes);
  if (masked) buildMaskLanes(masked);
  for (const actuator of actuators.slice(0, MAX_ACTUATORS)) buildQuantity(byId("lanes"), actuator);
  buildCurve(byId("lanes"), "reward", rewards);
  buildCurve(byId("lanes"), "return so far", rewards.map((reward) => (total += reward)));
  for (const feature of features) buildQuantity(byId("features"), feature);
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
  for (const [id, value] of routes.flatMap((route) => route.path.flat())) {
    const split = splits[id];
    split.reach = Math.max(split.reach ?? 0, Math.abs(value - split.threshold));
  }
}

function lightPath(step) {
  for (const element of document.querySelectorAll(".node, .edge")) {
    element.classList.toggle("active", lit[step].includes(element.id));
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

const addLine = () => add(byId("path"), "li", "");

function addNote(parent, { note, isGuard }) {
  add(parent, "span", isGuard ? "note guard" : "note", isGuard ? `Guard: ${note}` : note);
}

function explainRoute({ title, path, leaf }, step) {
  const reached = leaves[leaf[step]];
  if (title) {
    const heading = add(addLine(), "span", "head");
    add(heading, "span", "swatch drawn").style.background = reached.colour;
    add(heading, "b", "", title);
    add(heading, "span", "muted", `leaf ${leaf[step]}`);
  }
  for (const [id, value, yes] of path[step]) {
    const split = splits[id];
    const item = addLine();
    add(item, "span", yes ? "answer yes" : "answer", yes ? "yes" : "no");
    const question = add(item, "span", "question", split.question);
    if (split.note) addNote(question, split);
    if (split.isYesOrNo) continue;
    addGauge(item, value - split.threshold, split.reach, split.yesIsAbove);
    add(item, "span", "value", compare(value, split, yes));
  }
  for (const equation of reached.equations) add(addLine(), "span", "equation", equation);
  if (masked) explainMask(reached.preferences, step);
  if (reached.note) addNote(addLine(), reached);
}

// What the mask forbids is struck out, and what was taken is bold.
function explainMask(preferences, step) {
  const allowed = masked.allowed[step].map((choice) => masked.choices[choice]);
  const line = add(addLine(), "span", "equation preferences", "prefers ");
  preferences.forEach((name, place) => {
    if (place) line.append(", else ");
    add(line, name === actions[step] ? "b" : allowed.includes(name) ? "span" : "s", "", name);
  });
  if (!preferences.includes(actions[step])) {
    line.append(", else the first allowed: ");
    add(line, "b", "", actions[step]);
  }
  add(addLine(), "span", "equation allowed", `allowed: ${allowed.join(", ")}`);
}

function explainStep(step) {
  byId("path").replaceChildren();
  if (faults[step]) add(addLine(), "span", "note guard", `${faults[step]} is faulty, so no rule decides.`);
  else for (const route of routes) explainRoute(route, step);
  // Never shrink again, or what stands below would jump at every step.
  byId("path").style.minHeight = `${byId("path").offsetHeight}px`;
}

function showStep(step) {
  const [{ title, leaf }] = routes;
  byId("step").textContent = step;
  byId("action").textContent = byId("brief-action").textContent = actions[step];
  byId("leaf").textContent = faults[step] ? "fallback" : `leaf ${leaf[step]}`;
  byId("swatch").style.background = leaves[leaf[step]].colour;
  byId("leaf").hidden = byId("swatch").hidden = Boolean(title);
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
    if (routes.some(({ leaf }) => leaf[step] !== leaf[step - 1])) return seek(step);
  }
}

const isZoomed = () => byId("picture").classList.contains("zoomed");

// What must stay in view: the leaf, or with several graphs each one's path. A cut picture may end
// before the leaf.
function idsToFollow(step) {
  return lit[step].filter((id) => id.startsWith("node") && byId(id)).slice(routes.length > 1 ? 0 : -1);
}

function boxAround(ids) {
  const boxes = ids.map((id) => byId(id).getBoundingClientRect());
  const [left, top] = ["left", "top"].map((side) => Math.min(...boxes.map((box) => box[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...boxes.map((box) => box[side])));
  return { left, top, width: right - left, height: bottom - top };
}

// A graph that is too big to read is shown closer, as far as leaves room for all that it follows.
// The reader's own choice stands.
function zoom() {
  const picture = byId("picture");
  if (!picture.clientWidth) return; // A notebook may load the page while it is hidden.
  const svg = picture.querySelector("svg");
  const fit = ({ width, height }) =>
    Math.min((picture.offsetWidth - SCROLLBAR) / width, (picture.offsetHeight - SCROLLBAR) / height);
  const whole = fit(svg.viewBox.baseVal);
  let scale = Math.max(1.1, 1.5 * whole);
  if (chosenZoom === null) {
    const views = [...new Set(rewards.map((_, step) => idsToFollow(step).join()))].filter(Boolean);
    const fits = views.map((ids) => fit(boxAround(ids.split(","))) * svg.getScreenCTM().a);
    scale = fits.reduce((a, b) => Math.min(a, b), scale);
  }
  const zoomed = chosenZoom ?? (whole < LEAST_LEGIBLE_SCALE && scale > 1.1 * whole);
  picture.style.setProperty("--zoomed-width", `${svg.viewBox.baseVal.width * scale}px`);
  picture.classList.toggle("zoomed", zoomed);
  byId("zoom").setAttribute("aria-pressed", zoomed);
  followed = "";
  followLeaf(current());
}

function toggleZoom() {
  chosenZoom = !isZoomed();
  zoom();
}

// Only the graph scrolls, never the page, and only when the path has changed.
function followLeaf(step) {
  const ids = idsToFollow(step);
  if (!isZoomed() || !ids.length || ids.join() === followed) return;
  followed = ids.join();
  const [box, picture] = [boxAround(ids), byId("picture")];
  const { left, top } = picture.getBoundingClientRect();
  const shift = (start, size, room) =>
    start >= 0 && start + size <= room ? 0 : start - Math.max(0, (room - size) / 2);
  picture.scrollBy(
    shift(box.left - left, box.width, picture.clientWidth),
    shift(box.top - top, box.height, picture.clientHeight),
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
    z: toggleZoom,
  }[event.key.length > 1 ? event.key : event.key.toLowerCase()];
  if (!action || isTaken(event)) return;
  event.preventDefault();
  action();
}

chooseLayout();
measureReaches();
buildCharts();
updates.push(showStep, lightPath, explainStep, followLeaf);
scrubber.oninput = () => seek(current());
byId("play").onclick = () => setPlaying(timer === null);
byId("speed").onchange = ({ target }) => {
  setPlaying(timer !== null);
  if (target.matches(":hover")) target.blur();
};
byId("back").onclick = () => seek(current() - 1);
byId("forward").onclick = () => seek(current() + 1);
byId("zoom").onclick = toggleZoom;
document.onkeydown = onKey;
// After Ctrl+A, the browser would drag the selection instead of the slider or a chart.
document.querySelector(".timeline").onpointerdown = () => getSelection().removeAllRanges();
// A button that was clicked gives up the focus, or Space would press it again.
document.onclick = ({ target, detail }) => detail && target.matches("button") && target.blur();
if (byId("fault")) byId("fault").onclick = ({ target }) => seek(Number(target.value));
show(0);
new ResizeObserver(zoom).observe(byId("picture"), { box: "border-box" });
