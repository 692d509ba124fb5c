// Keeps what was typed into the Submit form for as long as the tab is open, or until its user signs out.
"use strict";

const DRAFT = "kernelfarm draft";
const draftFields = (form) => [...form.elements].filter((each) => each.name && !each.matches("button, [type=file], [name=csrf], [name=key]"));
const isTicked = (field) => field.matches("[type=radio], [type=checkbox]");
const fieldKey = (field) => (isTicked(field) ? `${field.name}=${field.value}` : field.name);

function keepDraft(isQueued) {
  const form = document.getElementById("draft");
  if (!form) return;
  const values = Object.fromEntries(draftFields(form).map((each) => [fieldKey(each), isTicked(each) ? each.checked : each.value]));
  try {
    sessionStorage.setItem(DRAFT, JSON.stringify({ values, isQueued }));
  } catch {
    // It is over the browser's quota, and an older draft must not come back in its place.
    sessionStorage.removeItem(DRAFT);
  }
}

document.addEventListener("DOMContentLoaded", () => {
  const [form, draft] = [document.querySelector("#draft[data-blank]"), JSON.parse(sessionStorage.getItem(DRAFT))];
  // A draft that became a job returns with Back, and not with the link to a new one.
  if (!form || !draft || (draft.isQueued && performance.getEntriesByType("navigation")[0].type === "navigate")) return;
  for (const field of draftFields(form).filter((each) => fieldKey(each) in draft.values)) {
    field[isTicked(field) ? "checked" : "value"] = draft.values[fieldKey(field)];
  }
});
document.addEventListener("input", () => keepDraft(false));
document.addEventListener("htmx:afterSettle", () => keepDraft(false));
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => keepDraft(detail.xhr.getResponseHeader("HX-Redirect") !== null));

function selectLine(editor, number) {
  const lines = editor.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((length, line) => length + line.length + 1, 0);
  editor.focus();
  editor.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
  editor.scrollTop = (number - 4) * parseFloat(getComputedStyle(editor).lineHeight);
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.line) selectLine(document.getElementById(target.dataset.editor), Number(target.dataset.line));
  if (target.matches("[data-forgets-draft]")) sessionStorage.removeItem(DRAFT);
});
