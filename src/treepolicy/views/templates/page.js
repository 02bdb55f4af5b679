"use strict";

function addSvg(parent, tag, attributes = {}) {
  const element = document.createElementNS(document.querySelector("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// Plots and timelines call a leaf by its number, so the picture shows those numbers.
function numberLeaves(picture) {
  for (const node of picture.querySelectorAll(".node[class*='leaf-']")) {
    const leaf = Number(node.getAttribute("class").match(/leaf-(\d+)/)[1]);
    const { x, y } = node.getBBox();
    const badge = addSvg(node, "g", { class: "leaf-number" });
    addSvg(badge, "circle", { cx: x + 2, cy: y + 1, r: leaf < 100 ? 6.5 : 9 });
    addSvg(badge, "text", { x: x + 2, y: y + 3.8 }).textContent = leaf;
  }
}

// A notebook may load the page while it is hidden, when nothing has a size yet.
function whenVisible(element, action) {
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    observer.disconnect();
    action(element);
  });
  observer.observe(element);
}

for (const picture of document.querySelectorAll(".picture")) {
  picture.querySelector("svg").classList.add("drawn");
  whenVisible(picture, numberLeaves);
}
