// Highlights the parts of a report that belong together, and opens its tables.

function draw(root, data) {
  const tables = new Map();
  let picked = null;
  const linksOf = (part) => part.dataset.links.split(" ");

  function highlight() {
    root.classList.toggle("tfnb-picking", Boolean(picked));
    for (const part of all(root, "[data-links]")) {
      const { id } = part.dataset;
      part.classList.toggle("tfnb-lit", Boolean(picked) && (id === picked.id || picked.links.includes(id) || linksOf(part).includes(picked.id)));
    }
  }

  function tableIn(details) {
    if (!tables.has(details)) tables.set(details, new Table(details, data[details.dataset.table], highlight));
    return tables.get(details);
  }

  function open({ opens, only }) {
    const details = root.querySelector(`[data-table="${opens}"]`);
    const table = tableIn(details);
    details.open = true;
    table.box.value = "";
    table.restrict(only);
    details.firstChild.focus({ preventScroll: true });
    details.scrollIntoView({ block: "nearest" });
  }

  root.addEventListener("click", (event) => {
    const { target } = event;
    const details = target.closest("[data-table]");
    if (target.matches(".tfnb-more button") && !details) showMore(target);
    else if (target.closest("[data-opens]")) open(target.closest("[data-opens]").dataset);
    else if (!(details && tableIn(details).act(target)) && !target.closest("summary, .tfnb-filter")) {
      const part = target.closest("[data-id]");
      picked = part && part.dataset.id !== picked?.id ? { id: part.dataset.id, links: linksOf(part) } : null;
      highlight();
    }
    event.stopPropagation(); // a report saved by tfnb's first release listens on the document
  });
  for (const details of all(root, "[data-table]")) details.ontoggle = () => tableIn(details);

  root.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && key === "Enter")) return;
    // JupyterLab must not take what is typed for commands, and gets every other key.
    if (target.matches("input")) event.stopPropagation();
    else if (key === "Enter" || key === " ") {
      event.stopPropagation();
      if (target.matches("button, summary")) return;
      event.preventDefault();
      target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    }
  });
}
