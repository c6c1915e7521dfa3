"use strict";

// A slider reads from the table of offers, so no text from the user's file enters this script.
for (const slider of document.querySelectorAll("input[type=range]")) {
  const byId = (id) => document.getElementById(slider.id.replace("slider", id));
  const showOffer = () => {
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
  };
  slider.addEventListener("input", showOffer);
  // After Back, the browser restores the thumb only once the page has loaded.
  addEventListener("pageshow", showOffer);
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
