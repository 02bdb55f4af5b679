
// A wide picture scrolls rather than shrinks, and opens on its root.
function keepLegible(picture) {
  const svg = picture.querySelector("svg");
  svg.style.setProperty("--least-width", `${0.85 * svg.viewBox.baseVal.width}px`);
  const root = picture.querySelector("#node-0").getBoundingClientRect();
  const { left, width } = picture.getBoundingClientRect();
  picture.scrollLeft = root.left + root.width / 2 - (left + width / 2);
}

function announceScrolling(box) {
  const hint = Object.assign(document.createElement("p"), { className: "hint muted on-screen" });
  hint.textContent = "← Scroll sideways for the rest →";
  box.after(hint);
  const observer = new ResizeObserver(() => (hint.hidden = box.scrollWidth <= box.clientWidth));
  for (const element of [box, box.firstElementChild]) observer.observe(element);
}

whenVisible(document.querySelector(".picture"), keepLegible);
document.querySelectorAll(".scrolls").forEach(announceScrolling);
