// Sorts and filters the tables. Only the rows on show are in the document, so a long table stays quick.
for (const section of document.querySelectorAll(".sortable")) {
  const body = section.querySelector("tbody"), headers = [...section.querySelectorAll("th")];
  const controls = section.querySelector(".controls"), [filter, count, more] = controls.children;
  const columns = JSON.parse(section.querySelector("script").textContent);
  const original = [...columns[0].keys()], firstClass = body.rows[0].className;
  let rows = original, shown = body.rows.length;

  const show = () => {
    const words = filter.value.trim().toLowerCase();
    const matches = words ? rows.filter((row) => columns.some((cells) => cells[row].toLowerCase().includes(words))) : rows;
    body.replaceChildren();
    for (const row of matches.slice(0, shown)) {
      const line = body.appendChild(document.createElement("tr"));
      if (row === 0) line.className = firstClass;
      columns.forEach((cells, column) => {
        Object.assign(line.insertCell(), { className: headers[column].className, textContent: cells[row] });
      });
    }
    count.value = `${body.rows.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")} rows`;
    more.hidden = matches.length <= shown;
  };

  // Empty cells come last in either direction, and equal ones keep the ranking's order.
  const sort = (header, cells) => {
    const direction = { ascending: "descending", descending: "ascending" }[header.ariaSort] ?? header.dataset.first;
    const sign = direction === "ascending" ? 1 : -1, numeric = header.className === "number";
    const keys = numeric ? cells.map((text) => Number(text.replace(/[,%]/g, ""))) : cells;
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    rows = [...original].sort((a, b) => !cells[a] - !cells[b] || sign * compare(keys[a], keys[b]));
    for (const other of headers) other.ariaSort = other === header ? direction : null;
    show();
  };

  headers.forEach((header, column) => header.addEventListener("click", () => sort(header, columns[column])));
  filter.addEventListener("input", show);
  more.addEventListener("click", () => { shown *= 8; show(); });
  controls.hidden = original.length <= shown;
  show();
}
