
// Text only ever enters the page through textContent, so a name cannot become markup.
function add(parent, tag, className, text = "") {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  return parent.appendChild(element);
}

// Whole digits are kept, since zeros in their place would be no shorter.
function formatNumber(value, digits = 4) {
  if (Math.abs(value) >= 10 ** digits) return String(Math.round(value));
  const rounded = Number(value.toPrecision(digits));
  return rounded && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : String(rounded);
}

// A name, a chart of `length` steps in which step i spans i to i + 1, and a value.
function addRow(parent, name, length) {
  const row = add(parent, "div", "row");
  const label = Object.assign(add(row, "span", "name", name), { title: name });
  const chart = addSvg(row, "svg", {
    class: "chart",
    viewBox: `0 0 ${length} 1`,
    preserveAspectRatio: "none",
  });
  return { row, label, chart, value: add(row, "span", "value") };
}

// A choice `isHeld` until the next step. A lost reading is null, and leaves a gap.
function drawCurve(chart, values, isHeld) {
  const known = values.filter((value) => value !== null);
  if (!known.length) return;
  const low = known.reduce((a, b) => Math.min(a, b));
  const high = known.reduce((a, b) => Math.max(a, b));
  const y = (value) => (high > low ? 0.92 - (0.84 * (value - low)) / (high - low) : 0.5);
  if (low < 0 && high > 0) {
    addSvg(chart, "line", { class: "zero", x2: values.length, y1: y(0), y2: y(0) });
  }
  const stroke = (value, step) => {
    const pen = step && values[step - 1] !== null ? "L" : "M";
    return isHeld ? `${pen}${step} ${y(value)}h1` : `${pen}${step + 0.5} ${y(value)}`;
  };
  const d = values.map((value, step) => (value === null ? "" : stroke(value, step))).join("");
  addSvg(chart, "path", { class: "curve", d });
  addSvg(chart, "title").textContent = `from ${formatNumber(low)} to ${formatNumber(high)}`;
}

const LEAST_DRAG = 10; // In pixels.

// The chart keeps the pointer until it is released, wherever it wanders. A finger may have come to
// scroll the page, so it moves nothing until it lifts or has gone sideways.
function onDrag(chart, moveTo) {
  let start = null;
  let isDragging = false;
  const follow = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    moveTo((event.clientX - left) / width);
  };
  const travel = (event) => [event.screenX - start.screenX, event.screenY - start.screenY].map(Math.abs);
  chart.onpointerdown = (event) => {
    if (event.button) return;
    chart.setPointerCapture(event.pointerId);
    [start, isDragging] = [event, event.pointerType === "mouse"];
    if (isDragging) follow(event);
  };
  chart.onpointermove = (event) => {
    if (!start) return;
    const [across, down] = travel(event);
    isDragging ||= across > Math.max(down, LEAST_DRAG);
    if (isDragging) follow(event);
  };
  chart.onpointerup = (event) => start && Math.max(...travel(event)) <= LEAST_DRAG && follow(event);
  chart.onlostpointercapture = () => (start = null);
}

function drawMarks(chart, steps, colour) {
  addSvg(chart, "path", { d: steps.map((step) => `M${step} 0h1v1h-1z`).join(""), fill: colour });
}

// The threshold is in the middle, and the ends are `reach` away from it.
function addGauge(parent, offset, reach, yesIsAbove) {
  const gauge = addSvg(parent, "svg", { class: "gauge" });
  for (const [x, isYes] of [["0%", !yesIsAbove], ["50%", yesIsAbove]]) {
    addSvg(gauge, "rect", { class: isYes ? "side yes" : "side", x, y: 5, width: "50%", height: 6 });
  }
  addSvg(gauge, "line", { x1: "50%", x2: "50%", y2: 16 });
  addSvg(gauge, "circle", { cx: `${50 + (50 * offset) / (reach || 1)}%`, cy: 8, r: 5 });
}
