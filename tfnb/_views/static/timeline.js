// Draws a window of a profile as SVG, in the layout of timeline.py.

const [AXIS_HEIGHT, CALLS_HEIGHT, WORK_HEIGHT, GAP, RIGHT_MARGIN, LETTER_WIDTH] = [22, 13, 24, 9, 8, 6.8];
const [MOST_COLUMNS, MOST_BOXES] = [5000, 1500];

const svgText = (x, y, words, attributes) => `<text x="${x.toFixed(1)}" y="${y}" ${attributes}>${escaped(words)}</text>`;

function durationText(seconds) {
  const [unit, scale] = [["µs", 1e6], ["ms", 1e3]].find(([, scale]) => seconds * scale < 999.5) ?? ["s", 1];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

function sizeText(bytes) {
  const power = [0, 1, 2].find((power) => bytes / 1000 ** power < 999.5) ?? 3;
  const size = bytes / 1000 ** power;
  return `${size.toFixed(power === 3 || (power && size < 9.95) ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

function tipOf({ about, start, end, bytes }) {
  const lines = [about.label];
  if (about.kind === "waiting" && about.op !== "_Recv") lines.push(about.op);
  if (about.name !== about.op) lines.push(about.name);
  if (bytes) lines.push(`${about.isEstimate ? "about " : ""}${sizeText(bytes)}${about.inCollective ? " sent" : ""}`);
  return [...lines, `${about.kind} on ${about.task}: ${durationText(end - start)}, from ${durationText(start)}`].join("\n");
}

function timelineSvg(spans, { left, colours, labelColours }, start, end, width) {
  const right = width - RIGHT_MARGIN;
  const scale = (right - left) / (end - start);
  const xOf = (time) => left + (time - start) * scale;

  function axis(bottom) {
    const power = 10 ** Math.floor(Math.log10(100 / scale));
    const step = power * [1, 2, 5, 10].find((factor) => power * factor >= 100 / scale);
    const [unit, perSecond] = end >= 1 ? ["s", 1] : ["ms", 1000];
    const decimals = Math.max(0, -Math.floor(Math.log10(step * perSecond) + 1e-9));
    let marks = "";
    for (let count = Math.ceil(start / step); count * step <= end; count++) {
      const [x, label] = [xOf(count * step), `${(count * step * perSecond).toFixed(decimals)} ${unit}`];
      marks += `<path d="M${x.toFixed(1)} 5V${bottom}" stroke="currentColor" stroke-opacity=".16"/>`;
      if (x + 4 + label.length * LETTER_WIDTH < width) marks += svgText(x + 4, 14, label, 'font-size="11" opacity=".8"');
    }
    return marks;
  }

  function box({ span, start: from, end: to }, top, height) {
    const [x, size, { kind, label, peer }] = [xOf(from), (to - from) * scale, span.about];
    const rect =
      `<rect x="${x.toFixed(1)}" y="${top}" width="${size.toFixed(1)}" height="${height}" fill="${colours[kind]}" ` +
      `stroke="#000" stroke-opacity=".3" stroke-width=".5" data-tip="${escaped(tipOf(span))}"/>`;
    const room = Math.floor((size - 6) / LETTER_WIDTH);
    if (label.length > room && (room < 5 || peer.length > room)) return rect;
    const words = label.length > room ? peer || `${label.slice(0, room - 1)}…` : label;
    return rect + svgText(x + 3, top + height / 2 + 3.6, words, `font-size="${kind === "call" ? 10 : 11}" fill="${labelColours[kind]}"`);
  }

  // Columns of each kind's share of the time, and over them a box for each span that is wide enough.
  function track(task, name, kinds, top, height) {
    const count = Math.min((right - left) >> 1, Math.max(60, Math.floor(MOST_COLUMNS / spans.tasks.length)));
    const edge = (column) => start + ((end - start) * column) / count;
    const paths = kinds.map(() => "");
    for (let column = 0; column < count; column++) {
      const shares = spans.shares(task, name, edge(column), edge(column + 1));
      let sum = 0;
      kinds.forEach((kind, index) => {
        sum += shares[kind];
        paths[index] += `V${Math.max(0, Math.min(height, Math.ceil(sum * height - 0.05)))}h1`;
      });
    }
    const areas = kinds.map((kind, index) => `<path d="M0 0${paths[index]}V0z" fill="${colours[kind]}"/>`).reverse();
    let html = `<g transform="translate(${left} ${top + height}) scale(${(right - left) / count} -1)">${areas.join("")}</g>`;
    const narrowest = Math.max(3, ((right - left) * spans.tasks.length) / MOST_BOXES) / scale;
    const known = [Math.max(start, spans.part?.start ?? 0), Math.min(end, spans.part?.end ?? end)];
    for (const segment of task[name].within(...known)) if (segment.end - segment.start > narrowest) html += box(segment, top, height);
    return html;
  }

  let [rows, top] = ["", AXIS_HEIGHT];
  for (const task of spans.tasks) {
    if (task.hasCalls) {
      rows += track(task, "calls", ["call"], top, CALLS_HEIGHT - 1);
      top += CALLS_HEIGHT;
    }
    const y = top + (task.flag ? 10 : WORK_HEIGHT / 2 + 4);
    rows += `<path d="M${left} ${top}H${right}v${WORK_HEIGHT}H${left}z" opacity=".07"/>${track(task, "work", KINDS, top, WORK_HEIGHT)}`;
    rows += `<rect x="2" y="${y - 9}" width="9" height="9" rx="2" fill="${task.colour}"/>${svgText(16, y, task.name, 'font-weight="bold"')}`;
    if (task.flag) rows += svgText(16, y + 13, task.flag, 'font-size="11" fill="#e0464b"');
    top += WORK_HEIGHT + GAP;
  }
  return (
    `<svg width="${width}" height="${top}" viewBox="0 0 ${width} ${top}" role="img" aria-label="Timeline of the profile" ` +
    `font-family="system-ui,sans-serif" font-size="12" fill="currentColor">${axis(top - GAP)}${rows}</svg>`
  );
}
