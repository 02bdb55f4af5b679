
const MOST_LINES = 40;
const LINES_OF_A_FOLDED_BOX = 25;

// A long box says that it goes on. Without this script, and in print, it is whole.
function foldRules() {
  const lines = [...document.querySelectorAll("#rules .line")];
  const button = document.getElementById("all-rules");
  if (lines.length <= MOST_LINES) return;
  const fold = (isFolded) => {
    for (const line of lines.slice(LINES_OF_A_FOLDED_BOX)) line.classList.toggle("folded", isFolded);
    const more = lines.length - LINES_OF_A_FOLDED_BOX;
    button.textContent = isFolded ? `The rules go on: show ${more} more lines` : "Show fewer lines";
    button.previousElementSibling.classList.toggle("goes-on", isFolded);
    button.onclick = () => fold(!isFolded);
  };
  button.hidden = false;
  fold(true);
}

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

foldRules();
whenVisible(document.querySelector(".picture"), keepLegible);
document.querySelectorAll(".scrolls").forEach(announceScrolling);
