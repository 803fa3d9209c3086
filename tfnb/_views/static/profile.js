// Turns gestures on a timeline into windows of time. The kernel draws each window.

const SHORTEST_DRAG = 4;
const ANSWER_TIMEOUT = 2000;

function child(parent, className) {
  return parent.appendChild(Object.assign(document.createElement("div"), { className }));
}

function download(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function render({ model, el }) {
  const root = child(el, "tfnb tfnb-zoomable");
  const [content, brush, tooltip] = ["", "tfnb-brush", "tfnb-tooltip"].map((name) => child(root, name));
  brush.hidden = tooltip.hidden = true;
  const frame = () => model.get("frame");
  const chart = () => content.querySelector(".tfnb-chart");

  // One request is under way at a time, so a slow kernel skips windows and never lags behind.
  let wanted = frame();
  let unsent = false;
  let waiting = null;
  let exporting = false;
  const send = () => {
    clearTimeout(waiting);
    waiting = null;
    if (!unsent) return;
    unsent = false;
    waiting = setTimeout(send, ANSWER_TIMEOUT);
    model.send({ start: wanted.start, end: wanted.end, width: chart().clientWidth || frame().width });
  };
  const ask = (start, end) => {
    const length = Math.min(end - start, frame().total);
    start = Math.max(0, Math.min(start, frame().total - length));
    wanted = { start, end: start + length };
    unsent = true;
    if (!waiting) send();
  };
  const zoom = (factor, pivot = 0.5) => {
    const length = wanted.end - wanted.start;
    const start = wanted.start + length * pivot * (1 - factor);
    ask(start, start + length * factor);
  };
  const showAll = () => ask(0, frame().total);
  // How far along the time axis a point is, from 0 to 1.
  const along = (clientX) => {
    const box = chart().firstChild.getBoundingClientRect();
    const { left, right, width } = frame();
    return Math.max(0, Math.min(1, (((clientX - box.left) * width) / box.width - left) / (right - left)));
  };

  const draw = () => {
    const focused = content.querySelector("button:focus")?.dataset.action;
    const scrolled = chart()?.scrollTop ?? 0;
    content.innerHTML = frame().html;
    chart().scrollTop = scrolled;
    if (focused) content.querySelector(`[data-action="${focused}"]`).focus();
  };
  const hear = (message, buffers) => {
    if (message.drawn) {
      if (!unsent) wanted = frame();
      send();
    } else if (exporting) {
      exporting = false;
      download(message.file, buffers[0]);
    }
  };

  const actions = {
    in: () => zoom(0.5),
    out: () => zoom(2),
    reset: showAll,
    export: () => {
      exporting = true;
      model.send({ action: "export" });
    },
  };
  root.addEventListener("click", (event) => actions[event.target.closest("button")?.dataset.action]?.());
  root.addEventListener("dblclick", (event) => event.target.closest(".tfnb-chart") && showAll());
  root.addEventListener(
    "wheel",
    (event) => {
      if (!(event.ctrlKey || event.metaKey) || !event.target.closest(".tfnb-chart")) return;
      event.preventDefault();
      zoom(Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 100))), along(event.clientX));
    },
    { passive: false },
  );

  let drag = null;
  root.addEventListener("pointerdown", (event) => {
    if (event.button || !event.target.closest("svg")) return;
    event.preventDefault(); // else JupyterLab takes Shift and a click for selecting cells
    drag = { x: event.clientX, pans: event.shiftKey, start: frame().start, length: frame().end - frame().start };
  });
  root.addEventListener("pointermove", (event) => {
    const origin = root.getBoundingClientRect();
    if (!event.buttons) drag = null;
    const tip = !drag && event.target.dataset?.tip;
    tooltip.hidden = !tip;
    if (tip) {
      tooltip.textContent = tip;
      const left = Math.min(event.clientX - origin.left + 12, origin.width - tooltip.offsetWidth);
      Object.assign(tooltip.style, { left: `${left}px`, top: `${event.clientY - origin.top + 16}px` });
    }
    if (!drag || (!drag.moved && Math.abs(event.clientX - drag.x) < SHORTEST_DRAG)) return;
    drag.moved = true;
    root.setPointerCapture(event.pointerId);
    if (drag.pans) {
      const start = drag.start + (along(drag.x) - along(event.clientX)) * drag.length;
      ask(start, start + drag.length);
      return;
    }
    const box = chart().getBoundingClientRect();
    brush.hidden = false;
    Object.assign(brush.style, {
      left: `${Math.min(drag.x, event.clientX) - origin.left}px`,
      width: `${Math.abs(event.clientX - drag.x)}px`,
      top: `${box.top - origin.top}px`,
      height: `${box.height}px`,
    });
  });
  root.addEventListener("pointerup", (event) => {
    if (drag?.moved && !drag.pans) {
      const [from, to] = [along(drag.x), along(event.clientX)].sort((a, b) => a - b);
      if (from < to) ask(drag.start + from * drag.length, drag.start + to * drag.length);
    }
    drag = null;
    brush.hidden = true;
  });
  root.addEventListener("pointerleave", () => (tooltip.hidden = true));

  const resizes = new ResizeObserver(() => {
    const width = chart().clientWidth;
    if (width && width !== frame().width) ask(wanted.start, wanted.end);
  });
  model.on("change:frame", draw);
  model.on("msg:custom", hear);
  draw();
  resizes.observe(root);
  return () => {
    resizes.disconnect();
    model.off("change:frame", draw);
    model.off("msg:custom", hear);
  };
}

export default { render };
