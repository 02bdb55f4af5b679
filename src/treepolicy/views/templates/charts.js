
// Text only ever enters the page through textContent, so a name cannot become markup.
function add(parent, tag, className, text = "") {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  return parent.appendChild(element);
}

const formatNumber = (value, digits = 4) => String(Number(value.toPrecision(digits)));

// A name, a chart of `length` steps in which step i spans i to i + 1, and a value.
function addRow(parent, name, length) {
  const label = Object.assign(add(parent, "span", "name", name), { title: name });
  const chart = addSvg(parent, "svg", {
    class: "chart",
    viewBox: `0 0 ${length} 1`,
    preserveAspectRatio: "none",
  });
  return { label, chart, value: add(parent, "span", "value") };
}

function drawCurve(chart, values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const y = (value) => (high > low ? 0.92 - (0.84 * (value - low)) / (high - low) : 0.5);
  if (low < 0 && high > 0) {
    addSvg(chart, "line", { class: "zero", x2: values.length, y1: y(0), y2: y(0) });
  }
  const points = values.map((value, step) => `${step + 0.5},${y(value)}`).join(" ");
  addSvg(chart, "polyline", { class: "curve", points });
  addSvg(chart, "title").textContent = `from ${formatNumber(low)} to ${formatNumber(high)}`;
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
