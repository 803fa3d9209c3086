// What the scripts of tfnb's widgets share.

// ipywidgets' own model, of which anywidget shows only a part.
const wholeModel = (model) => model.widget_manager.get_model(model.get("own_id"));
// JupyterLab's connection to the kernel. Other front ends don't show theirs.
const kernelOf = (model) => model.widget_manager?.kernel;

// anywidget drops every message, for good, if the page took over 2 s to start a model. An empty message shows whether
// it has. Messages then go straight to ipywidgets' own handler, and the kernel repeats what was dropped.
async function stayConnected(model) {
  const whole = await wholeModel(model);
  if (!whole.comm) return;
  try {
    await whole._handle_comm_msg({ content: { data: {} } });
  } catch {
    const { _handle_comm_msg } = Object.getPrototypeOf(Object.getPrototypeOf(whole));
    whole.comm.on_msg(_handle_comm_msg.bind(whole));
    model.send({ action: "catch-up" });
  }
}

