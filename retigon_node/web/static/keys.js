// The keyboard on an eye's page. Words go to the comment wherever they are typed: they never choose or skip.
"use strict";

{
  const WORD_MS = 700; // Keys closer together than this may be one word.
  const SHORTCUT = /[rosefpn]/i; // Pressed from habit on a page that lacks it, one must not start a comment.
  const form = document.getElementById("decision");
  const comment = form?.querySelector("[data-key=c]");
  const hint = document.getElementById("hint");
  const controlFor = (key) => all("[data-key]").find((control) => control.dataset.key === key.toLowerCase() && !control.disabled);
  const isVerdict = (key) => controlFor(key)?.name === "verdict";
  const changed = () => form.dispatchEvent(new Event("input"));

  let word = ""; // The shortcuts just pressed, in case they turn out to start a comment.
  let lastKeyAt = -Infinity;
  let digits = ""; // The verdict keys pressed since the comment last had a word.
  let replaced = false; // They changed a verdict that had been chosen.
  let skipping;

  function startComment(start) {
    for (const key of word) if (controlFor(key)?.dataset.toggle) controlFor(key).click();
    word = "";
    comment.value += (comment.value && start ? " " : "") + start;
    comment.focus();
    comment.setSelectionRange(comment.value.length, comment.value.length);
    changed();
  }

  function choose(key) {
    replaced = Boolean(digits || form.elements.verdict.value);
    digits += key;
    word = "";
    controlFor(key).click();
    if (hint) hint.hidden = true;
    if (comment) startComment("");
  }

  // "1" and then a word is a verdict and its comment. But "12 o'clock" or "2 bleeds" may be a comment alone.
  function settleDigits(next) {
    if (replaced || !/\p{L}/u.test(next)) {
      for (const verdict of form.elements.verdict) verdict.checked = false;
      Object.assign(hint, { hidden: false, textContent: "Was that number a verdict? Choose one: click it, or press Esc and its number." });
      startComment(digits);
    }
    digits = "";
  }

  function inField(event) {
    if (event.key === "Escape") {
      digits = "";
      event.target.blur();
    } else if (event.target === comment && digits && event.key.length === 1) {
      if (!isVerdict(event.key)) return settleDigits(event.key);
      choose(event.key);
      event.preventDefault();
    }
  }

  function onPage(event) {
    const { key } = event;
    const control = controlFor(key);
    const interrupted = skipping !== undefined;
    clearTimeout(skipping);
    skipping = undefined;
    if (event.timeStamp - lastKeyAt > WORD_MS && !interrupted) word = "";
    lastKeyAt = event.timeStamp;

    if (key === "Enter") {
      if (event.target.closest("a, button, summary, form:not(#decision)")) return false;
      form?.querySelector(".primary")?.click();
    } else if (key.length > 1) {
      if (!(key in VIEW_KEYS) || event.target.type === "radio") return false;
      changeView(key);
    } else if (key === " " && event.target.closest("button, summary, input")) {
      return false;
    } else if (interrupted || !(control || key in VIEW_KEYS || SHORTCUT.test(key)) || (word && control?.dataset.key === "n")) {
      if (!comment) return Boolean((word += key));
      startComment(word);
      return false; // The browser types the key itself.
    } else if (key in VIEW_KEYS) {
      changeView(key);
    } else if (isVerdict(key)) {
      choose(key);
    } else if (control && control === comment) {
      startComment(word && word + key);
    } else if (control?.dataset.key === "n") {
      word += key;
      skipping = setTimeout(() => control.click(), comment ? WORD_MS / 2 : 0);
    } else {
      word += key;
      control?.click();
    }
    return true;
  }

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.key === "Shift") return;
    // A held key must not sign or skip the next case too.
    if (event.repeat && (event.key === "Enter" || (event.key.toLowerCase() === "n" && event.target.type !== "text"))) return event.preventDefault();
    if (event.target.type === "text") inField(event);
    else if (onPage(event)) event.preventDefault();
  });
  document.addEventListener("pointerdown", () => { digits = ""; });
  form?.addEventListener("change", (event) => { if (hint && event.target.name === "verdict") hint.hidden = true; });
}
