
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
  return { label, chart, value: add(row, "span", "value") };
}

// A choice `isHeld` until the next step.
function drawCurve(chart, values, isHeld) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const y = (value) => (high > low ? 0.92 - (0.84 * (value - low)) / (high - low) : 0.5);
  if (low < 0 && high > 0) {
    addSvg(chart, "line", { class: "zero", x2: values.length, y1: y(0), y2: y(0) });
  }
  const offsets = isHeld ? [0, 1] : [0.5];
  const points = values.flatMap((value, step) => offsets.map((at) => `${step + at},${y(value)}`)).join(" ");
  addSvg(chart, "polyline", { class: "curve", points });
  addSvg(chart, "title").textContent = `from ${formatNumber(low)} to ${formatNumber(high)}`;
}

// The chart keeps the pointer until it is released, wherever it wanders.
function onDrag(chart, moveTo) {
  const follow = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    moveTo((event.clientX - left) / width);
  };
  chart.onpointerdown = (event) => {
    if (event.button) return;
    getSelection().removeAllRanges(); // Or the browser would drag the selection instead.
    chart.setPointerCapture(event.pointerId);
    follow(event);
  };
  chart.onpointermove = (event) => chart.hasPointerCapture(event.pointerId) && follow(event);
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
