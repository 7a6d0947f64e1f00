"use strict";

const images = document.getElementById("images");
const all = (selector) => [...document.querySelectorAll(selector)];
const MAX_ZOOM = 24;
let pointedAt = null;

// Views keep their setting from one case to the next.
for (const button of all("[data-toggle]")) {
  const name = button.dataset.toggle;
  const set = (on) => {
    images.classList.toggle(name, on);
    button.setAttribute("aria-pressed", on);
    sessionStorage.setItem(name, on);
  };
  set(sessionStorage.getItem(name) === "true");
  button.addEventListener("click", () => set(!images.classList.contains(name)));
}

const tabs = all("[data-show]");
function show(index) {
  for (const part of all("[data-photograph]")) part.hidden = Number(part.dataset.photograph) !== index;
  tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", at === index));
}
tabs.forEach((tab, index) => tab.addEventListener("click", () => show(index)));
document.getElementById("cycle")?.addEventListener("click", () => {
  show((tabs.findIndex((tab) => tab.getAttribute("aria-pressed") === "true") + 1) % tabs.length);
});

function zoom(viewer, factor, about) {
  const box = viewer.viewBox.baseVal;
  const whole = Number(viewer.querySelector(".photograph").getAttribute("width"));
  const scale = Math.min(Math.max(box.width / factor, whole / MAX_ZOOM), whole) / box.width;
  const { x, y } = about ?? { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  Object.assign(box, { x: x - (x - box.x) * scale, y: y - (y - box.y) * scale, width: box.width * scale, height: box.height * scale });
}

function pan(viewer, screenX, screenY) {
  const box = viewer.viewBox.baseVal;
  const magnification = viewer.getScreenCTM().a;
  box.x += screenX / magnification;
  box.y += screenY / magnification;
}

for (const viewer of all(".viewer")) {
  viewer.dataset.home = viewer.getAttribute("viewBox");
  viewer.addEventListener("wheel", (event) => {
    event.preventDefault();
    const about = new DOMPoint(event.clientX, event.clientY).matrixTransform(viewer.getScreenCTM().inverse());
    zoom(viewer, event.deltaY < 0 ? 1.2 : 1 / 1.2, about);
  }, { passive: false });
  viewer.addEventListener("pointerdown", (event) => viewer.setPointerCapture(event.pointerId));
  viewer.addEventListener("pointermove", (event) => {
    if (viewer.hasPointerCapture(event.pointerId)) pan(viewer, -event.movementX, -event.movementY);
  });
  viewer.addEventListener("pointerenter", () => { pointedAt = viewer; });
  viewer.addEventListener("pointerleave", () => { pointedAt = null; });
}

const VIEW_KEYS = {
  "+": (viewer) => zoom(viewer, 1.4),
  "=": (viewer) => zoom(viewer, 1.4),
  "-": (viewer) => zoom(viewer, 1 / 1.4),
  "0": () => all(".viewer").forEach((viewer) => viewer.setAttribute("viewBox", viewer.dataset.home)),
  ArrowLeft: (viewer) => pan(viewer, -60, 0),
  ArrowRight: (viewer) => pan(viewer, 60, 0),
  ArrowUp: (viewer) => pan(viewer, 0, -60),
  ArrowDown: (viewer) => pan(viewer, 0, 60),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // A held key must not sign the next case too.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.target.name === "comment") {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const control = all("[data-key]").find((element) => element.dataset.key === event.key.toLowerCase());
  const viewer = pointedAt ?? document.querySelector(".stage:not([hidden]) .viewer");
  if (control) {
    control.click();
    if (control.tagName === "INPUT") control.focus();
  } else if (viewer && event.key in VIEW_KEYS) {
    VIEW_KEYS[event.key](viewer);
  } else if (event.key === "Enter" && !event.target.closest("a, button")) {
    document.getElementById("decision")?.requestSubmit();
  } else {
    return;
  }
  event.preventDefault();
});
