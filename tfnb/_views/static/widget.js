// Shows the model's HTML. It patches the page in place, so that scrolling, selection and focus survive.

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
  const sameElement = current.nodeType === Node.ELEMENT_NODE && current.cloneNode().isEqualNode(wanted.cloneNode());
  if (sameElement) patchChildren(current, wanted);
  // An image that is given a new source shows the old one until that is ready, and so does not flicker.
  else if (current.nodeName === "IMG" && wanted.nodeName === "IMG") {
    for (const { name, value } of wanted.attributes) current.setAttribute(name, value);
  } else current.replaceWith(wanted);
}

function follow(model, trait, root) {
  const part = root.appendChild(document.createElement("div"));
  const draw = () => {
    const template = document.createElement("template");
    template.innerHTML = model.get(trait);
    patchChildren(part, template.content);
  };
  model.on(`change:${trait}`, draw);
  draw();
  return () => model.off(`change:${trait}`, draw);
}

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "tfnb";
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-action]");
    if (button) model.send({ action: button.dataset.action, task: button.closest("[data-task]")?.dataset.task });
  });
  // ipywidgets sends this when the kernel restarts or dies.
  model.on("comm_live_update", () => root.classList.add("tfnb-gone"));
  model.on("change:html", () => root.classList.remove("tfnb-gone"));
  const stops = ["html", "picture"].map((trait) => follow(model, trait, root));
  return () => stops.forEach((stop) => stop());
}

export default { render };
