// A profile's spans, from the columns of profile.py. The sums and the file follow _profile/spans.py and result.py.

const KINDS = ["compute", "transfer", "waiting"];

function spansOf({ descriptions, description, delay, length, bytes }) {
  const shared = descriptions.map(([task, kind, op, name, peer, isEstimate, label, inCollective]) => {
    return { task, kind, op, name, peer, isEstimate, label, inCollective, rank: KINDS.indexOf(kind) };
  });
  let start = 0;
  return description.map((number, index) => {
    start += delay[index];
    return { about: shared[number], start: start / 1e9, end: (start + length[index]) / 1e9, bytes: bytes[index] };
  });
}

// The index of the first segment that ends after the time.
function firstAfter(segments, time) {
  let [low, high] = [0, segments.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (segments[middle].end > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

// A row of segments that don't overlap: where several spans ran at once, the most productive kind shows, then the latest.
class Track {
  constructor(spans) {
    this.segments = [];
    let [running, now] = [[], 0];
    for (const arrival of [...spans, null]) {
      const until = arrival?.start ?? Infinity;
      while (now < until && (running = running.filter((span) => span.end > now)).length) {
        const span = running.reduce((best, it) => (it.about.rank <= best.about.rank ? it : best));
        const [last, end] = [this.segments.at(-1), Math.min(span.end, until)];
        if (last?.span === span) last.end = end;
        else this.segments.push({ span, start: now, end });
        now = end;
      }
      if (arrival) running.push(arrival);
      now = until;
    }
  }

  *within(start, end) {
    for (let index = firstAfter(this.segments, start); this.segments[index]?.start < end; index++) {
      const segment = this.segments[index];
      yield { span: segment.span, start: Math.max(start, segment.start), end: Math.min(end, segment.end) };
    }
  }
}

class Spans {
  // With a `part`, single spans are known only from its start to its end.
  constructor({ seconds, tasks }, columns, part) {
    Object.assign(this, { seconds, part, all: spansOf(columns) });
    this.tasks = tasks.map((task, index) => {
      const own = this.all.filter((span) => span.about.task === task.name);
      const [calls, work] = [true, false].map((isCall) => own.filter((span) => (span.about.kind === "call") === isCall));
      return { ...task, spans: work, calls: new Track(calls), work: new Track(work), bins: part?.shares[index] };
    });
  }

  knows(start, end) {
    return !this.part || (this.part.start <= start && end <= this.part.end);
  }

  // By kind, the share of the time between start and end.
  shares(task, track, start, end) {
    const sums = { call: 0, compute: 0, transfer: 0, waiting: 0 };
    if (this.knows(start, end)) {
      for (const it of task[track].within(start, end)) sums[it.span.about.kind] += (it.end - it.start) / (end - start);
      return sums;
    }
    for (const [kind, bins] of Object.entries(task.bins)) {
      const [from, to] = [start, end].map((time) => (time / this.seconds) * bins.length);
      for (let bin = Math.floor(from); bin < Math.min(to, bins.length); bin++) {
        sums[kind] += ((bins[bin] / 1000) * (Math.min(to, bin + 1) - Math.max(from, bin))) / (to - from);
      }
    }
    return sums;
  }

  // What the task waits for, and its ops: each with its seconds and its count, the longest first.
  totals(task, start, end) {
    const [waits, ops] = [new Map(), new Map()];
    const add = (sums, name, seconds) => {
      const sum = sums.get(name) ?? sums.set(name, { name, seconds: 0, count: 0 }).get(name);
      sum.seconds += seconds;
      sum.count += 1;
    };
    for (const it of task.work.within(start, end)) if (it.span.about.kind === "waiting") add(waits, it.span.about.peer, it.end - it.start);
    for (const span of task.spans) {
      if (span.about.kind === "compute" && span.start < end && span.end > start) add(ops, span.about.op, Math.min(span.end, end) - Math.max(span.start, start));
    }
    return [waits, ops].map((sums) => [...sums.values()].sort((a, b) => b.seconds - a.seconds));
  }

  perfettoJson() {
    const pids = new Map(this.tasks.map((task, index) => [task.name, index + 1]));
    const traceEvents = [...pids].map(([name, pid]) => ({ ph: "M", name: "process_name", pid, args: { name } }));
    const tracks = new Map();
    const microseconds = (seconds) => Math.round(seconds * 1e9) / 1000;
    for (const { about, start, end, bytes } of this.all) {
      const pid = pids.get(about.task);
      const first = (pid * 4 + about.rank + 1) * 100_000;
      const ends = tracks.get(first) ?? tracks.set(first, []).get(first);
      let track = ends.findIndex((free) => free <= start);
      if (track < 0) {
        track = ends.length;
        traceEvents.push({ ph: "M", name: "thread_name", pid, tid: first + track, args: { name: about.kind } });
      }
      ends[track] = end;
      const args = { op: about.op, name: about.name, bytes: bytes ?? undefined };
      traceEvents.push({ ph: "X", name: about.label, cat: about.kind, pid, tid: first + track, ts: microseconds(start), dur: microseconds(end - start), args });
    }
    return JSON.stringify({ traceEvents });
  }
}
