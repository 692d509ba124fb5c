// Draws the charts that the server has described. A report has this script too.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function draw(element) {
  const theme = getComputedStyle(document.documentElement);
  const colour = (name) => theme.getPropertyValue(`--${name}`).trim();
  const inTheme = (_, value) => (typeof value === "string" ? value.replace(/^theme:(good|bad|muted)$/, (_, name) => colour(name)) : value);
  const { data, layout } = JSON.parse(element.dataset.figure, inTheme);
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

const drawAll = () => all(".chart").forEach(draw);
document.addEventListener("DOMContentLoaded", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
