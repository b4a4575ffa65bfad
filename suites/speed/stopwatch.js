// Runs in a page before its own scripts. Times end once the result is painted.

const stopwatch = {};
window.stopwatch = stopwatch;

async function painted() {
  await new Promise((resume) => setTimeout(resume));
  await Promise.all(Bokeh.index.roots.map((view) => view.ready));
  await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
  return performance.now();
}

new MutationObserver(() => {
  stopwatch.opened = painted();
}).observe(document, { subtree: true, attributeFilter: ["data-ready"] });

async function answer({ timeStamp }) {
  const before = location.hash;
  const now = await painted();
  if (location.hash === before) throw new Error("the click changed nothing");
  return now - timeStamp;
}

addEventListener(
  "pointerup",
  (event) => {
    stopwatch.answered = answer(event);
  },
  { capture: true },
);
