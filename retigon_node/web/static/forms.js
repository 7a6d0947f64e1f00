// On every page: nothing typed is lost, a form is sent once, and tables fit a telephone.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

{
  const user = document.body.dataset.user;
  const notice = document.getElementById("notice");
  const draftKey = (name) => `draft ${user} ${name}`;
  const fieldsOf = (form) => all("input:not([type=hidden]), select", form);
  const isTick = (field) => field.type === "radio" || field.type === "checkbox";
  const nameOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);
  const shownIn = (form) => all("[name^=seen]", form).map((field) => field.value).join();

  // A draft stays in this tab until the node says that it is saved, or its author has left.
  function keep(form, key) {
    const values = Object.fromEntries(fieldsOf(form).map((field) => [nameOf(field), isTick(field) ? field.checked : field.value]));
    sessionStorage.setItem(key, JSON.stringify({ values, shown: shownIn(form) }));
  }

  function restore(form, { values, shown }) {
    // A verdict is never ticked for anyone who has just come from another eye, or whose eye has changed.
    const mayChoose = shown === shownIn(form) && !notice?.matches(".done");
    for (const field of fieldsOf(form).filter((field) => nameOf(field) in values)) {
      const value = values[nameOf(field)];
      if (field.type === "radio") field.checked = value && mayChoose;
      else if (shown === shownIn(form) || value) field[isTick(field) ? "checked" : "value"] = value;
    }
    form.closest("details")?.setAttribute("open", "");
  }

  if (user) {
    for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith("draft "))) {
      if (!key.startsWith(draftKey("")) || key === draftKey(notice?.dataset.saved)) sessionStorage.removeItem(key);
    }
    document.getElementById("logout").addEventListener("submit", () => sessionStorage.clear());
  }

  for (const form of all("form[method=post]:not([data-download])")) {
    const draft = form.elements.draft?.value;
    if (draft) {
      const kept = sessionStorage.getItem(draftKey(draft));
      if (kept) restore(form, JSON.parse(kept));
      form.addEventListener("input", () => keep(form, draftKey(draft)));
    }
    let sentAt = -Infinity;
    form.addEventListener("submit", (event) => {
      if (performance.now() - sentAt < 3000) return event.preventDefault();
      sentAt = performance.now();
      if (form.matches(".step")) sessionStorage.setItem("scroll", JSON.stringify([location.href, scrollY]));
    });
  }

  for (const form of all(".step:has([name=step])")) {
    const offerDiagnosis = () => {
      form.elements.diagnosis.hidden = form.elements.diagnosis.disabled = form.elements.step.value !== "seen";
    };
    form.elements.step.addEventListener("input", offerDiagnosis);
    offerDiagnosis();
  }

  for (const table of all("table")) {
    const headings = all("thead th", table).map((cell) => cell.textContent);
    for (const cell of all("td", table)) cell.dataset.label = headings[cell.cellIndex] ?? "";
  }

  const [page, scrolled] = JSON.parse(sessionStorage.getItem("scroll") ?? "[]");
  sessionStorage.removeItem("scroll");
  if (page === location.href) scrollTo(0, scrolled);

  // A page that the browser has kept may be another user's by now, or out of date.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
