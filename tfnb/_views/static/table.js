// A table of placement/tables.py. Filtering and sorting work on its data, and only a page of the rows is drawn.

const PAGE = 200;
const collator = new Intl.Collator("en", { numeric: true });
const counted = (number) => number.toLocaleString("en");

class Table {
  constructor(details, { columns, cells, rows, labels, sortedBy }, onDraw) {
    Object.assign(this, { details, columns, labels, sortedBy, onDraw, name: details.dataset.table });
    this.rows = rows.map(([numbers, links, scope, task, isMisplaced], index) => {
      const own = numbers.map((number) => cells[number]);
      const text = own.flatMap(([, key]) => (typeof key === "string" ? key : [])).join(" ").toLowerCase();
      return { id: this.name + index, cells: own, text, links, scope, task, isMisplaced };
    });
    this.scopes = new Map();
    for (const row of this.rows) this.scopes.set(row.scope, (this.scopes.get(row.scope) ?? 0) + 1);
    this.sort = null;
    this.only = "";
    this.toggled = new Set();
    this.limits = new Map();
    const head = columns.map(([heading, style]) => `<th class="${style}" tabindex="0" data-sort>${heading}</th>`);
    details.insertAdjacentHTML(
      "beforeend",
      `<div class="tfnb-filter"><input type="search" placeholder="Filter the ${this.name}" aria-label="Filter the ${this.name}">` +
        `<span class="tfnb-note" role="status"></span><button type="button" data-all hidden>Show all</button></div>` +
        `<div><table><thead><tr>${head.join("")}</tr></thead></table></div>`,
    );
    [this.box, this.status, this.reset] = details.querySelector(".tfnb-filter").children;
    this.table = details.querySelector("table");
    this.box.oninput = (event) => {
      event.stopPropagation();
      this.restrict(this.only);
    };
    this.draw();
  }

  restrict(only) {
    this.only = only;
    this.toggled.clear();
    this.limits.clear();
    this.table.parentNode.scrollTop = 0;
    this.draw();
  }

  // Returns whether the target was one of the table's controls.
  act(target) {
    const scope = target.closest("[data-scope]")?.dataset.scope;
    if (target === this.reset) {
      this.box.value = "";
      this.box.focus();
      this.restrict("");
    } else if (target.matches("[data-sort]")) {
      this.sortBy(target.cellIndex);
    } else if (target.closest(".tfnb-scope")) {
      if (!this.toggled.delete(scope)) this.toggled.add(scope);
      this.draw();
      this.bodyOf(scope).rows[0].focus({ preventScroll: true });
    } else if (target.matches("[data-next]")) {
      const shown = this.limits.get(scope) ?? PAGE;
      this.limits.set(scope, shown + 5 * PAGE);
      this.draw();
      all(this.bodyOf(scope), "[data-id]")[shown].focus({ preventScroll: true });
    } else return false;
    return true;
  }

  bodyOf(scope) {
    return [...this.table.tBodies].find((body) => body.dataset.scope === scope);
  }

  // Figures begin with the largest. A third click brings back the first order, and the scopes.
  sortBy(column) {
    const first = this.columns[column][1] === "tfnb-number" && column !== this.sortedBy ? -1 : 1;
    if (this.sort?.column !== column) this.sort = { column, direction: first };
    else this.sort = this.sort.direction === first && column !== this.sortedBy ? { column, direction: -first } : null;
    this.restrict(this.only);
  }

  draw() {
    const words = this.box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isFiltered = Boolean(words.length || this.only);
    const rows = this.rows.filter((row) => words.every((word) => row.text.includes(word)) && (!this.only || row.links.includes(this.only)));
    const { column, direction } = this.sort ?? { column: this.sortedBy, direction: -1 };
    if (this.sort) {
      const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
      rows.sort((a, b) => direction * compare(a.cells[column][1], b.cells[column][1]));
    }
    all(this.table, "[data-sort]").forEach((heading, index) => {
      if (index === column) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      else heading.removeAttribute("aria-sort");
    });
    const groups = new Map();
    for (const row of rows) {
      const scope = this.sort || this.scopes.size === 1 ? "" : row.scope;
      if (!groups.has(scope)) groups.set(scope, []);
      groups.get(scope).push(row);
    }
    for (const body of [...this.table.tBodies]) body.remove();
    this.table.insertAdjacentHTML("beforeend", [...groups].map(([scope, its]) => this.body(scope, its, isFiltered)).join(""));
    const found = rows.length ? `${counted(rows.length)} of ${counted(this.rows.length)}` : "No match among the";
    this.status.textContent = isFiltered ? `${found} ${this.name}` : "";
    this.reset.hidden = !isFiltered;
    this.onDraw();
  }

  body(scope, rows, isFiltered) {
    const isOpen = !scope || isFiltered !== this.toggled.has(scope);
    const shown = isOpen ? rows.slice(0, this.limits.get(scope) ?? PAGE) : [];
    const html = shown.map(({ id, links, cells }) => {
      const parts = cells.map(([cell], index) => `<td class="${this.columns[index][1]}">${cell}</td>`);
      return `<tr tabindex="0" data-id="${id}" data-links="${links.join(" ")}">${parts.join("")}</tr>`;
    });
    if (isOpen && shown.length < rows.length) {
      const button = `<button type="button" data-next>and ${counted(rows.length - shown.length)} more</button>`;
      html.push(`<tr class="tfnb-more"><td colspan="${this.columns.length}">${button}</td></tr>`);
    }
    const heading = scope && this.scopeRow(scope, rows, isOpen, isFiltered);
    return `<tbody data-scope="${escaped(scope)}">${heading}${html.join("")}</tbody>`;
  }

  scopeRow(scope, rows, isOpen, isFiltered) {
    const total = this.scopes.get(scope);
    const moved = rows.filter((row) => row.isMisplaced).length;
    const tally = `${isFiltered ? `${counted(rows.length)} of ` : ""}${counted(total)} op${total === 1 ? "" : "s"}`;
    const tasks = Object.keys(this.labels).filter((task) => rows.some((row) => row.task === task));
    const links = isOpen ? [] : [...new Set(rows.flatMap((row) => row.links))];
    return (
      `<tr class="tfnb-scope" tabindex="0" aria-expanded="${isOpen}" data-links="${links.join(" ")}"><td colspan="4">${escaped(scope)} ` +
      `<span class="tfnb-note">${tally}${moved ? `, ${counted(moved)} not where asked` : ""}</span></td>` +
      `<td colspan="2">${tasks.map((task) => this.labels[task]).join(" ")}</td></tr>`
    );
  }
}
