"use strict";

// A slider reads from the table of offers, so no text from the user's file enters this script.
for (const slider of document.querySelectorAll("input[type=range]")) {
  const byId = (id) => document.getElementById(slider.id.replace("slider", id));
  const showOffer = () => {
    const row = byId("offers").querySelector("tbody").rows[slider.valueAsNumber];
    const [coverage, tolerance, command] = Array.from(row.cells, (cell) => cell.textContent);
    byId("coverage").textContent = coverage;
    byId("tolerance").textContent = tolerance;
    const own = !row.querySelector("code");
    byId("command").textContent = own ? "" : command;
    byId("switch").hidden = own;
    byId("current").hidden = !own;
    slider.setAttribute("aria-valuetext", `${coverage} of rows, within ${tolerance}`);
    const marker = byId("marker");
    if (marker) {
      marker.style.left = `${row.dataset.left}%`;
      marker.style.bottom = `${row.dataset.bottom}%`;
      marker.hidden = false;
    }
  };
  slider.addEventListener("input", showOffer);
  // After Back, the browser restores the thumb only once the page has loaded.
  addEventListener("pageshow", showOffer);
  byId("chooser").hidden = false;
  byId("offers").open = false;
  showOffer();
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = Array.from(table.tHead.rows[0].cells);
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const name = (row) => (row.cells[column].querySelector("bdi") ?? row.cells[column]).textContent;
      const value = (row) => parseFloat(row.cells[column].dataset.value);
      const { compare } = new Intl.Collator(undefined, { numeric: true });
      const byName = (a, b) => sign * compare(name(a), name(b));
      // A row with no figure goes last either way.
      const byValue = (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0;
      const rows = Array.from(table.tBodies[0].rows);
      table.tBodies[0].append(...rows.sort("value" in rows[0].cells[column].dataset ? byValue : byName));
    });
  });
}

// Paper cannot be unfolded.
let folded = [];
addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
