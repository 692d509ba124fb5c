// Keeps the part of a page that is called `live` up to date, and in step with its filters and its address.
// Only what has changed is replaced, so a selection, the keyboard's place and a half-made click all survive.
"use strict";

const identity = (node) => [node.nodeName, ...["id", "action", "name", "data-figure"].map((name) => node.getAttribute?.(name))].join("\n");

function patch(old, fresh) {
  if (identity(old) !== identity(fresh)) return replace(old, fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".chart, [data-kept]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  olds.forEach((child, at) => (at < news.length ? patch(child, news[at]) : replace(child)));
  old.append(...news.slice(olds.length));
  if (old.matches("select")) old.selectedIndex = Math.max([...old.options].findIndex((option) => option.defaultSelected), 0);
}

function replace(old, ...fresh) {
  all(".js-plotly-plot").filter((chart) => old.contains(chart)).forEach((chart) => Plotly.purge(chart));
  old.replaceWith(...fresh);
}

let latest = null;

async function update() {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  let fresh = null;
  try {
    const answer = await fetch(location.href, { signal });
    // The session has ended, or the server has a page that says what else is wrong.
    if (answer.redirected || (answer.status >= 400 && answer.status < 429)) return location.reload();
    fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("live");
  } catch {
    if (signal.aborted) return;
  }
  document.getElementById("stale").hidden = Boolean(fresh);
  if (!fresh) return;
  patch(document.getElementById("live"), fresh);
  all(".chart:not(.js-plotly-plot)").forEach(draw);
  htmx.process(document.getElementById("live"));
}

function keepFresh() {
  const seconds = document.getElementById("live")?.dataset.refreshSeconds;
  if (seconds) setTimeout(() => (document.hidden ? keepFresh() : update().finally(keepFresh)), 1000 * seconds);
}
document.addEventListener("DOMContentLoaded", keepFresh);

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const address = `${form.getAttribute("action")}?${query}`;
  if (address !== location.pathname + location.search) history.pushState(null, "", address);
  update();
}
document.addEventListener("change", ({ target }) => target.form?.matches("[data-filters]") && applyFilters(target.form));
let lastPost = null;
document.addEventListener("submit", (event) => {
  if (event.target.matches("[method=post]:not([hx-post])")) {
    // The second half of a double click.
    if (lastPost?.target === event.target && event.timeStamp - lastPost.timeStamp < 600) return event.preventDefault();
    lastPost = { target: event.target, timeStamp: event.timeStamp };
  }
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (event.target.matches("[data-filters]") && !event.submitter?.hasAttribute("formaction")) {
    event.preventDefault();
    applyFilters(event.target);
  }
});
addEventListener("popstate", async () => {
  if (!document.querySelector("[data-filters]")) return;
  await update();
  all("[data-filters]").forEach((form) => form.reset());
});

// A browser may keep a whole page in memory for Back, whatever its headers say. Its reader may have signed out since.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  document.body.replaceChildren();
  location.reload();
});

document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("stale").hidden = detail.xhr.status > 0;
});
