"use strict";
const byId = (id) => document.getElementById(id);
const slider = byId("slider");

// The slider reads from the table of offers, so no text from the user's file enters this script.
function showOffer() {
  const row = byId("offers").querySelector("tbody").rows[slider.valueAsNumber];
  const [coverage, tolerance, command] = Array.from(row.cells, (cell) => cell.textContent);
  byId("coverage").textContent = coverage;
  byId("tolerance").textContent = tolerance;
  byId("command").textContent = command;
  slider.setAttribute("aria-valuetext", `${coverage} of rows, within ${tolerance}`);
  const marker = byId("marker");
  if (marker) {
    marker.style.left = `${row.dataset.left}%`;
    marker.style.bottom = `${row.dataset.bottom}%`;
    marker.hidden = false;
  }
}

if (slider) {
  slider.addEventListener("input", showOffer);
  byId("chooser").hidden = false;
  byId("offers").open = false;
  showOffer();
}

// Paper cannot be unfolded.
let folded = [];
addEventListener("beforeprint", () => {
  folded = document.querySelectorAll("details:not([open])");
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
