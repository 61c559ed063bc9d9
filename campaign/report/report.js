// Tables sort and filter, and one that is too wide wraps or stacks. Without scripts they scroll.
const FIRST_ROWS = 25;
const FEWEST_TO_FILTER = 8;

function make(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function fit(table) {
  for (const layout of ["", "wrapped", "stacked"]) {
    table.className = layout;
    if (table.offsetWidth <= table.parentElement.clientWidth) break;
  }
}

function enliven(table) {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  const filter = make("input", { type: "search", className: "filter", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const more = make("button", { type: "button", className: "more" });
  let limit = body.rows.length > FIRST_ROWS + 15 ? FIRST_ROWS : Infinity;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word)) || ++matches > limit;
    }
    more.hidden = matches <= limit;
    more.textContent = `Show all ${matches} rows`;
    fit(table);
  }

  function sort(heading, column) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const numeric = heading.classList.contains("number");
    const keyed = [...body.rows].map((row) => {
      const text = row.cells[column].textContent;
      const key = numeric ? parseFloat(text.replaceAll(",", "")) : text;
      return { row, key, blank: numeric ? Number.isNaN(key) : text === "" };
    });
    const order = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    keyed.sort((a, b) => (a.blank || b.blank ? a.blank - b.blank : sign * order(a.key, b.key)));
    body.append(...keyed.map((each) => each.row));
    show();
  }

  headings.forEach((heading, column) => {
    for (const row of body.rows) row.cells[column].dataset.label = heading.textContent;
    heading.replaceChildren(make("button", { type: "button", textContent: heading.textContent, title: "Sort" }));
    heading.addEventListener("click", () => sort(heading, column));
  });
  filter.addEventListener("input", show);
  more.addEventListener("click", () => {
    limit = Infinity;
    show();
  });
  addEventListener("beforeprint", () => more.click());
  if (body.rows.length >= FEWEST_TO_FILTER) table.parentElement.before(filter);
  table.parentElement.after(more);
  table.closest("details")?.addEventListener("toggle", () => fit(table));
  show();
}

const tables = [...document.querySelectorAll("table")];
tables.forEach(enliven);
// The scroll bar may appear only once the pictures have loaded.
for (const event of ["load", "resize"]) addEventListener(event, () => tables.forEach(fit));
