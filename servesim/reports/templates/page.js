const charts = [...document.querySelectorAll(".chart")];
for (const chart of charts) {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  chart.style.height = `${layout.height}px`; // On a resize, Plotly takes its size from here.
  const modeBarButtons = [["zoom2d", "resetScale2d", "toImage"]];
  Plotly.newPlot(chart, data, layout, { responsive: true, displaylogo: false, modeBarButtons });
}

/** Fades the marks whose rows the filter hides. Without a filter, `shown` is null. */
function highlight(shown) {
  for (const chart of charts) {
    const selectedpoints = chart.data.map(({ customdata = [] }) =>
      shown && customdata.flatMap((row, place) => (shown.has(row) ? [place] : [])));
    Plotly.restyle(chart, { selectedpoints });
  }
}

/** Keeps the rows that hold every word. */
function filter(listing, text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = [...listing.querySelector("tbody").rows];
  for (const row of rows) {
    const cells = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => cells.includes(word));
  }
  const shown = new Set(rows.filter((row) => !row.hidden).map((row) => Number(row.dataset.row)));
  listing.querySelector("output").value = words.length ? `${shown.size} of ${rows.length} rows` : "";
  if (listing.classList.contains("linked")) highlight(words.length ? shown : null);
}

/** Each click moves on: ascending, descending, and as at first. Empty cells stay last. */
function sort(heading) {
  const order = { null: "ascending", ascending: "descending" }[heading.ariaSort] ?? null;
  for (const other of heading.parentElement.cells) other.ariaSort = other === heading ? order : null;
  const body = heading.closest("table").tBodies[0];
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => parseFloat(text(row).replace(/[$,]/g, ""));
  const isEmpty = (row) => ["", "-"].includes(text(row));
  const sign = order === "descending" ? -1 : 1;
  const byValue = (a, b) => number(a) - number(b) || text(a).localeCompare(text(b));
  const byCell = (a, b) => isEmpty(a) - isEmpty(b) || sign * byValue(a, b);
  body.append(...[...body.rows].sort((a, b) => (order && byCell(a, b)) || a.dataset.row - b.dataset.row));
}

for (const listing of document.querySelectorAll(".listing")) {
  listing.querySelector("input").oninput = (event) => filter(listing, event.target.value);
  for (const heading of listing.querySelectorAll("th")) heading.onclick = () => sort(heading);
}
