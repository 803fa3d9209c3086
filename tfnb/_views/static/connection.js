// Brings a JupyterLab notebook up to date with the outputs that it has missed, and fetches data for saved views.

const markOf = (output) => output.metadata.tfnb;
const outputsOf = (cell) => Array.from({ length: cell.outputs?.length ?? 0 }, (_, index) => cell.outputs.get(index));
const cellsOf = (model) => [...(model.widget_manager.context?.model?.cells ?? [])];

function report(model) {
  const cells = {};
  for (const mark of cellsOf(model).flatMap(outputsOf).map(markOf).filter(Boolean)) {
    (cells[mark.cell] ??= {})[mark.position] = mark.revision;
  }
  model.send({ action: "report", cells, session: kernelOf(model)?.clientId });
}

function apply(cell, { cell: id, outputs, execution_count, error }) {
  for (const output of outputs) {
    const { position, revision } = markOf(output);
    const marks = outputsOf(cell).map((it) => (markOf(it)?.cell === id ? markOf(it) : null));
    const index = marks.findIndex((mark) => mark?.position === position);
    if (index < 0 && !marks.some((mark) => mark?.position > position)) cell.outputs.add(output);
    else if (index >= 0 && marks[index].revision < revision) cell.outputs.set(index, output);
  }
  if (error && !outputsOf(cell).some((output) => output.type === "error")) cell.outputs.add(error);
  if (execution_count && !cell.executionCount) {
    Object.assign(cell, { executionCount: execution_count, executionState: "idle" });
  }
}

function initialize({ model }) {
  const waiting = new Map();
  const fetchData = ({ detail }) => {
    if (kernelOf(model)?.status === "dead") return;
    detail.asked += 1;
    waiting.set(detail.key, [...(waiting.get(detail.key) ?? []), detail]);
    model.send({ action: "fetch", key: detail.key });
  };
  const answer = (key, bytes) => {
    for (const detail of waiting.get(key) ?? []) detail.answer(bytes);
    waiting.delete(key);
  };
  const stop = () => {
    document.removeEventListener("tfnb-fetch", fetchData);
    kernel?.connectionStatusChanged.disconnect(onConnection);
    for (const key of waiting.keys()) answer(key);
  };
  const onConnection = (_, status) => status === "connected" && report(model);
  const kernel = kernelOf(model);

  model.on("msg:custom", (message, buffers) => {
    if (message.ask_again) report(model);
    if (message.key) answer(message.key, buffers?.[0]);
    if (!message.cell) return;
    for (const cell of cellsOf(model)) {
      if (outputsOf(cell).some((output) => markOf(output)?.cell === message.cell)) apply(cell, message);
    }
  });
  model.on("comm_live_update", stop); // the kernel restarts
  document.addEventListener("tfnb-fetch", fetchData);
  kernel?.connectionStatusChanged.connect(onConnection);
  kernel?.disposed.connect(stop);
  // Not awaited: anywidget holds back messages until this function has returned.
  wholeModel(model).then((whole) => whole.comm_live || stop());
  Promise.all([stayConnected(model), model.widget_manager.context?.ready]).then(() => report(model));
  return stop;
}

export default { initialize };
