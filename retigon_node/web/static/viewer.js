// Shows, zooms and compares photographs. It changes nothing on the node.
"use strict";

const images = document.getElementById("images");
const MAX_ZOOM = 12;
let pointedAt = null;

const stage = () => images.querySelector(".stage:not([hidden])");
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";

function loadVisible() {
  const wanted = images.matches(".heat") ? "[data-href]:not([href])" : ".photograph[data-href]:not([href])";
  for (const image of all(wanted, stage())) image.setAttribute("href", image.dataset.href);
  for (const viewer of all(".whole:not([data-checked])", stage())) check(viewer);
}

// An SVG image tells neither its size nor, if that was before this script ran, its failure.
function check(viewer) {
  const url = viewer.querySelector(".photograph").getAttribute("href");
  const shown = all(`image[href="${url}"]`, stage());
  viewer.dataset.checked = "";
  fetchPicture(url, (picture) => {
    const [, , width, height] = viewer.dataset.home.split(" ").map(Number);
    if ((width - height) * (picture.width - picture.height) < 0) { // The header has rows and columns swapped.
      viewer.setAttribute("viewBox", (viewer.dataset.home = `0 0 ${height} ${width}`));
      for (const image of shown) setAttributes(image, { width: height, height: width });
    }
    const [sharp, quick] = url.split("?");
    if (quick) setTimeout(() => fetchPicture(sharp, () => shown.forEach((image) => image.setAttribute("href", sharp))), 50);
  });
}

function fetchPicture(url, then) {
  const picture = new Image();
  picture.onload = () => then(picture);
  picture.onerror = () => {
    Object.assign(document.getElementById("unloaded"), { hidden: false, textContent: "The photograph could not be loaded. Reload the page: what you typed is kept." });
    for (const verdict of all("[name=verdict], #decision:has([name=verdict]) .primary")) verdict.disabled = true;
  };
  picture.src = url;
}

function setAttributes(element, values) {
  for (const [name, value] of Object.entries(values)) element.setAttribute(name, value);
}

// A click leaves the keyboard where it was, so that Enter still signs.
for (const button of all("button", images)) button.addEventListener("mousedown", (event) => event.preventDefault());

const comparisons = all("[data-compare]");
function compare(chosen) {
  for (const button of comparisons) button.setAttribute("aria-pressed", button === chosen);
  images.classList.toggle("comparing", Boolean(chosen));
  if (!chosen) return;
  const { compare: href, transform, width, height, label, mirror } = chosen.dataset;
  for (const layer of all(".compared")) {
    const mirrored = mirror !== undefined && layer.matches(".flickering");
    layer.setAttribute("transform", `scale(${mirrored ? -1 : 1} 1) ${transform}`);
    setAttributes(layer.firstElementChild, { href, width, height });
    layer.firstElementChild.onerror = () => caption(`${label}: it could not be loaded`, "");
  }
  caption(label, mirror === undefined ? "" : ", mirrored");
  chosen.scrollIntoView({ block: "nearest", inline: "nearest" });
}
function caption(label, inFlicker) {
  for (const place of all("[data-caption]")) place.textContent = label + (place.matches(".flickering") ? inFlicker : "");
}
for (const button of comparisons) button.addEventListener("click", () => compare(isPressed(button) ? null : button));
document.getElementById("compare")?.addEventListener("click", () => compare(comparisons[comparisons.findIndex(isPressed) + 1]));

const tabs = all("[data-show]");
function show(chosen) {
  for (const part of all("[data-photograph]")) part.hidden = part.dataset.photograph !== chosen.dataset.show;
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab === chosen);
  loadVisible();
}
for (const tab of tabs) tab.addEventListener("click", () => show(tab));
document.getElementById("cycle")?.addEventListener("click", () => show(tabs[(tabs.findIndex(isPressed) + 1) % tabs.length]));

// Discs that are compared move together.
function setView(viewer, { x, y, width, height }) {
  for (const linked of viewer.matches(".enlarged") ? all(".enlarged") : [viewer]) linked.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
}

function zoom(viewer, factor, about) {
  const box = viewer.viewBox.baseVal;
  const home = Number(viewer.dataset.home.split(" ")[2]);
  const widest = viewer.matches(".enlarged") ? 4 * home : home;
  const scale = Math.min(Math.max(box.width / factor, home / MAX_ZOOM), widest) / box.width;
  const { x, y } = about ?? { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  setView(viewer, { x: x - (x - box.x) * scale, y: y - (y - box.y) * scale, width: box.width * scale, height: box.height * scale });
}

function pan(viewer, screenX, screenY) {
  const { x, y, width, height } = viewer.viewBox.baseVal;
  const magnification = viewer.getScreenCTM().a;
  setView(viewer, { x: x + screenX / magnification, y: y + screenY / magnification, width, height });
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
    pointedAt = viewer;
    if (viewer.hasPointerCapture(event.pointerId)) pan(viewer, -event.movementX, -event.movementY);
  });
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

// On the view under the pointer or, without one, on the disc.
function changeView(key) {
  const viewer = [pointedAt, ...all(".enlarged", stage()), ...all(".viewer", stage())].find((viewer) => viewer?.getClientRects().length);
  if (viewer) VIEW_KEYS[key](viewer);
}
for (const button of all("[data-view]")) button.addEventListener("click", () => changeView(button.dataset.view));

for (const button of all("[data-toggle]")) {
  const name = button.dataset.toggle;
  const set = (on) => {
    images.classList.toggle(name, on);
    button.setAttribute("aria-pressed", on);
    if (name !== "flicker") sessionStorage.setItem(name, on); // The others last from one case to the next.
    else if (on && !comparisons.some(isPressed)) compare(comparisons[0]);
    loadVisible();
  };
  set(sessionStorage.getItem(name) === "true");
  button.addEventListener("click", () => set(!isPressed(button)));
}
