// Every report carries this script. The first to run serves them all, from listeners on the document.
(() => {
  if (window.tfnbPlacement) return;
  window.tfnbPlacement = true;
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const linksTo = (from, to) => from.dataset.links.split(" ").includes(to.dataset.id);

  function pick(root, picked) {
    const chosen = picked?.classList.contains("tfnb-picked") ? null : picked;
    root.classList.toggle("tfnb-picking", Boolean(chosen));
    for (const part of all(root, "[data-id]")) {
      part.classList.toggle("tfnb-picked", part === chosen);
      part.classList.toggle("tfnb-lit", Boolean(chosen) && (part === chosen || linksTo(chosen, part) || linksTo(part, chosen)));
    }
  }

  function sort(heading) {
    const table = heading.closest("table");
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of all(table, "[data-sort]")) other.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent.replaceAll(",", "");
    for (const body of table.tBodies) {
      const rows = all(body, "[data-id]");
      const end = rows.at(-1).nextSibling;
      rows.sort((a, b) => direction * text(a).localeCompare(text(b), "en", { numeric: true }));
      for (const row of rows) body.insertBefore(row, end);
    }
  }

  function filter(box) {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    box.parentNode.classList.toggle("tfnb-filtered", words.length > 0);
    for (const body of all(box.parentNode, "tbody")) {
      const rows = all(body, "[data-id]");
      for (const row of rows) {
        const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
        row.hidden = !words.every((word) => text.includes(word));
      }
      body.hidden = rows.every((row) => row.hidden);
    }
  }

  function act({ target }) {
    const root = target.closest?.(".tfnb-placement");
    if (!root || target.closest("summary, input")) return;
    if (target.matches("[data-sort]")) sort(target);
    else if (target.closest(".tfnb-scope")) target.closest("tbody").classList.toggle("tfnb-folded");
    else pick(root, target.closest("[data-id]"));
  }

  document.addEventListener("click", act);
  document.addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && act(event));
  document.addEventListener("input", ({ target }) => target.matches?.(".tfnb-ops input") && filter(target));
})();
