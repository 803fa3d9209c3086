// Shows the model's HTML, and says when it is not live. The page is patched in place, so that scrolling, selection
// and focus survive.

const ANSWER_TIMEOUT = 1000;
const NOTICES = {
  gone: "Not live: the kernel has restarted or stopped, and these tasks ended with it. Run the cell again.",
  offline: "Not live: this page has no connection to the kernel. The view carries on when it has.",
  busy: "The kernel is busy. That button will act as soon as the kernel is free.",
};

function patchChildren(current, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = current.childNodes[index];
    if (!old) current.append(node);
    else patch(old, node);
  });
  while (current.childNodes.length > nodes.length) current.lastChild.remove();
}

function patch(current, wanted) {
  if (current.isEqualNode(wanted)) return;
  if (current.nodeType !== Node.ELEMENT_NODE || current.nodeName !== wanted.nodeName) {
    current.replaceWith(wanted);
    return;
  }
  for (const name of current.getAttributeNames()) if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  // An image that is given a new source shows the old one until that is ready, and so does not flicker.
  for (const { name, value } of wanted.attributes) if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  patchChildren(current, wanted);
}

function follow(model, trait, root) {
  const part = root.appendChild(document.createElement("div"));
  const draw = () => {
    const template = document.createElement("template");
    template.innerHTML = model.get(trait);
    // The kernel's time zone may be another.
    for (const time of template.content.querySelectorAll("time")) time.textContent = new Date(time.dateTime).toLocaleTimeString();
    const hadFocus = part.contains(document.activeElement);
    patchChildren(part, template.content);
    if (hadFocus && !part.contains(document.activeElement)) {
      (part.querySelector("[data-action=stack]") ?? root).focus({ preventScroll: true });
    }
  };
  model.on(`change:${trait}`, draw);
  draw();
  return () => model.off(`change:${trait}`, draw);
}

// Watches the kernel for as long as the model lives, since a view may be drawn long after the kernel has gone.
function watchKernel(model, state) {
  const kernel = kernelOf(model);
  const look = (isGone) => {
    if (isGone === true || state.trouble === "gone" || /dead|restarting/.test(kernel?.status)) state.trouble = "gone";
    else state.trouble = kernel && kernel.connectionStatus !== "connected" ? "offline" : "";
    state.dispatchEvent(new Event("change"));
  };
  const gone = () => look(true);
  model.on("comm_live_update", gone);
  wholeModel(model).then((whole) => whole.comm_live || gone()); // it comes from widget state in the notebook's file
  const signals = kernel ? [[kernel.statusChanged, look], [kernel.connectionStatusChanged, look], [kernel.disposed, gone]] : [];
  for (const [signal, slot] of signals) signal.connect(slot);
  look();
  return () => signals.forEach(([signal, slot]) => signal.disconnect(slot));
}

function render(model, el, state) {
  const root = Object.assign(el.appendChild(document.createElement("div")), { className: "tfnb tfnb-widget", tabIndex: -1 });
  const notice = Object.assign(root.appendChild(document.createElement("p")), { className: "tfnb-notice", role: "status" });
  let unanswered = null;
  let isLate = false;
  const showState = () => {
    const text = NOTICES[state.trouble || (isLate && "busy")] ?? "";
    if (notice.textContent !== text) notice.textContent = text;
    root.classList.toggle("tfnb-gone", Boolean(state.trouble));
  };
  const answered = () => {
    clearTimeout(unanswered);
    isLate = false;
    showState();
  };
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-action]");
    if (!button || button.ariaDisabled === "true" || state.trouble) return;
    model.send({ action: button.dataset.action, task: button.closest("[data-task]")?.dataset.task });
    clearTimeout(unanswered);
    unanswered = setTimeout(() => {
      isLate = true;
      showState();
    }, ANSWER_TIMEOUT);
  });
  // If the focus went with the view, JupyterLab's shortcuts would be dead.
  let cell = null;
  root.addEventListener("focusin", () => (cell = root.closest(".jp-Cell")));
  root.addEventListener("focusout", (event) => event.relatedTarget && (cell = null));
  model.on("msg:custom", answered);
  state.addEventListener("change", showState);
  showState();
  const stops = ["html", "picture"].map((trait) => follow(model, trait, root));
  return () => {
    state.removeEventListener("change", showState);
    model.off("msg:custom", answered);
    stops.forEach((stop) => stop());
    setTimeout(() => document.activeElement === document.body && cell?.focus({ preventScroll: true }));
  };
}

export default () => {
  const state = new EventTarget();
  return {
    initialize({ model }) {
      stayConnected(model);
      return watchKernel(model, state);
    },
    render: ({ model, el }) => render(model, el, state),
  };
};
