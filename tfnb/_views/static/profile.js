// Turns gestures on a timeline into windows of time, and shows each in the chart and the table.

const SHORTEST_DRAG = 4;
const SHORTEST_WINDOW = 1e-5;
const NARROWEST_CHART = 320;
const ANSWER_TIMEOUT = 5000;

function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Asks the kernel of every open notebook, through connection.js. Gives nothing if none has the data.
function fetchFromKernel(key) {
  return new Promise((resolve) => {
    const detail = { key, asked: 0, answer: (bytes) => (bytes || !--detail.asked) && resolve(bytes) };
    document.dispatchEvent(new CustomEvent("tfnb-fetch", { detail }));
    if (!detail.asked) resolve();
  });
}

function showTotals(row, spans, task, start, end) {
  const shares = spans.shares(task, "work", start, end);
  const [waits, ops] = spans.knows(start, end) ? spans.totals(task, start, end) : [[], []];
  KINDS.forEach((kind, index) => {
    row.cells[1].firstChild.children[index].style.width = `${100 * shares[kind]}%`;
    row.cells[2 + index].textContent = `${Math.round(100 * shares[kind])}%`;
  });
  row.cells[5].textContent = shares.waiting >= 0.005 ? (waits[0]?.name ?? "") : "";
  const html = ({ name, seconds, count }) =>
    `<span class="tfnb-op">${escaped(name)} <span class="tfnb-note">${durationText(seconds)} (${count.toLocaleString("en")}×)</span></span>`;
  row.cells[6].innerHTML = ops.slice(0, 3).map(html).join(" ");
}

function draw(root, data) {
  const [chart, brush, tooltip, notice, length, table] = ["chart", "brush", "tooltip", "part", "length", "sums tbody"].map((name) =>
    root.querySelector(`.tfnb-${name}`),
  );
  const total = data.seconds;
  const wholeTable = table.innerHTML;
  let spans = new Spans(data, data.columns, data.part);
  let [start, end, width, isDue] = [0, total, 0, false];

  function paint() {
    isDue = false;
    width = Math.max(chart.clientWidth, NARROWEST_CHART, data.left + 100);
    chart.innerHTML = timelineSvg(spans, data, start, end, width);
    const isWhole = end - start >= total;
    length.textContent = (isWhole ? "" : `${durationText(end - start)} of `) + durationText(total);
    if (isWhole) table.innerHTML = wholeTable;
    else spans.tasks.forEach((task, index) => showTotals(table.rows[index], spans, task, start, end));
  }

  function show(from, to) {
    const seconds = Math.min(Math.max(to - from, SHORTEST_WINDOW), total);
    start = Math.max(0, Math.min(from, total - seconds));
    end = start + seconds;
    if (!isDue) requestAnimationFrame(paint);
    isDue = true;
  }

  // A long profile's spans come from the kernel when they are first needed.
  let fetching = null;
  async function fetchAll() {
    const { key, count, start: from, end: to } = data.part;
    const kept = `This notebook has single spans only from ${durationText(from)} to ${durationText(to)}.`;
    notice.textContent = `Fetching all ${count.toLocaleString("en")} spans from the kernel…`;
    const late = setTimeout(() => (notice.textContent = `${kept} The rest wait for the kernel, which is busy or out of reach.`), ANSWER_TIMEOUT);
    const bytes = await fetchFromKernel(key);
    clearTimeout(late);
    notice.textContent = bytes ? "" : `${kept} No connected kernel has the rest, so Export saves only those.`;
    if (bytes) spans = new Spans(data, await unpack(bytes), null);
    else fetching = null;
    show(start, end);
  }
  const completed = () => spans.part && (fetching ??= fetchAll());

  const zoom = (factor, pivot = 0.5) => {
    const seconds = Math.max((end - start) * factor, SHORTEST_WINDOW);
    const from = start + (end - start - seconds) * pivot;
    show(from, from + seconds);
  };
  // How far along the time axis a point is, from 0 to 1.
  const along = (clientX) => {
    const box = chart.firstChild.getBoundingClientRect();
    return Math.max(0, Math.min(1, (((clientX - box.left) * width) / box.width - data.left) / (width - RIGHT_MARGIN - data.left)));
  };
  const actions = {
    in: () => zoom(0.5),
    out: () => zoom(2),
    reset: () => show(0, total),
    async export() {
      await completed();
      download(spans.part ? "tfprofile-part.json" : "tfprofile.json", spans.perfettoJson());
    },
  };
  for (const button of all(root, "button")) {
    button.onclick = () => {
      completed();
      actions[button.dataset.action]();
    };
  }
  chart.ondblclick = actions.reset;
  chart.onpointerenter = completed;
  chart.onpointerleave = () => (tooltip.hidden = true);
  chart.onwheel = (event) => {
    if (!(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(-0.4, Math.min(0.4, event.deltaY / 100))), along(event.clientX));
  };

  let drag = null;
  chart.onpointerdown = (event) => {
    if (event.button || !event.target.closest("svg")) return;
    event.preventDefault(); // else JupyterLab takes Shift and a click for selecting cells
    drag = { x: event.clientX, pans: event.shiftKey, start, seconds: end - start };
  };
  chart.onpointermove = (event) => {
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
    chart.setPointerCapture(event.pointerId);
    if (drag.pans) {
      const from = drag.start + (along(drag.x) - along(event.clientX)) * drag.seconds;
      show(from, from + drag.seconds);
      return;
    }
    const box = chart.getBoundingClientRect();
    brush.hidden = false;
    Object.assign(brush.style, {
      left: `${Math.min(drag.x, event.clientX) - origin.left}px`,
      width: `${Math.abs(event.clientX - drag.x)}px`,
      top: `${box.top - origin.top}px`,
      height: `${box.height}px`,
    });
  };
  chart.onpointerup = (event) => {
    if (drag?.moved && !drag.pans) {
      const [from, to] = [along(drag.x), along(event.clientX)].sort((a, b) => a - b);
      if (from < to) show(drag.start + from * drag.seconds, drag.start + to * drag.seconds);
    }
    drag = null;
    brush.hidden = true;
  };

  paint();
  new ResizeObserver(() => chart.clientWidth && chart.clientWidth !== width && show(start, end)).observe(chart);
}
