// Draws the charts that the server has described, and keeps the keyboard's place while a page refreshes itself.
"use strict";

const FOCUSABLE = "a[href], button, summary, [tabindex]";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function draw(element) {
  const theme = getComputedStyle(document.documentElement);
  const colour = (name) => theme.getPropertyValue(`--${name}`).trim();
  const { data, layout } = JSON.parse(element.dataset.figure);
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, exponentformat: "none", separatethousands: true };
  const ticks = (given) => (given.type === "log" ? { minorloglabels: "complete" } : {});
  const themed = {
    height: 320,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    colorway: colour("series").split(" "),
    font: { color: colour("muted"), family: "system-ui, sans-serif" },
    legend: { orientation: "h", yanchor: "bottom", y: 1.02 },
    ...layout,
    xaxis: { ...axis, ...ticks(layout.xaxis), ...layout.xaxis },
    yaxis: { ...axis, ...ticks(layout.yaxis), ...layout.yaxis },
  };
  element.style.height = `${themed.height}px`;
  Plotly.newPlot(element, data, themed, { responsive: true, displayModeBar: false });
  // A report has no pages to open.
  if (window.htmx) {
    element.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  }
}

function selectLine(editor, number) {
  const lines = editor.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((length, line) => length + line.length + 1, 0);
  editor.focus();
  editor.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
  editor.scrollTop = (number - 4) * parseFloat(getComputedStyle(editor).lineHeight);
}

const drawAll = (root) => all(".chart", root).forEach(draw);
document.addEventListener("DOMContentLoaded", () => drawAll(document));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(document));

// A browser may keep a whole page in memory for Back, whatever its headers say. Its reader may have signed out since.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted || !window.htmx) return;
  document.body.replaceChildren();
  location.reload();
});

document.addEventListener("click", ({ target }) => {
  if (target.dataset.line) selectLine(document.getElementById("config"), Number(target.dataset.line));
});
document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

let place = null;
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target.id !== "live" || !detail.shouldSwap) return;
  // Someone is about to copy this text.
  if (String(getSelection())) return void (detail.shouldSwap = false);
  place = {
    focus: all(FOCUSABLE, detail.target).indexOf(document.activeElement),
    scrolled: all(".scroll", detail.target).map((each) => each.scrollLeft),
  };
  all(".chart", detail.target).forEach((chart) => Plotly.purge(chart));
});
document.addEventListener("htmx:afterSwap", () => {
  if (!place) return;
  const live = document.getElementById("live");
  drawAll(live);
  all(FOCUSABLE, live)[place.focus]?.focus({ preventScroll: true });
  all(".scroll", live).forEach((each, at) => (each.scrollLeft = place.scrolled[at] ?? 0));
  place = null;
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("stale").hidden = Boolean(detail.successful);
});
