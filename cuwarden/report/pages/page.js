"use strict";

// Sorts, filters and pages a table. Rows beyond the page stay hidden, which spares the browser their layout.
function manage(grid) {
  const PAGE = 25;
  const body = grid.querySelector("tbody");
  const filter = grid.querySelector(".controls input");
  if (!filter) return;
  const more = grid.querySelector(".controls button");
  const original = [...body.rows].map((row) => {
    const titles = [...row.querySelectorAll("[title]")].map((each) => each.title);
    return { row, text: [...[...row.cells].map((cell) => cell.textContent), ...titles].join(" ").toLowerCase() };
  });
  let rows = original;
  let limit = PAGE;

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const { row, text } of rows) {
      row.hidden = !(words.every((word) => text.includes(word)) && ++matches <= limit);
    }
    const counts = [Math.min(matches, limit), matches].map((count) => count.toLocaleString("en"));
    grid.querySelector("output").textContent = counts.join(" of ");
    more.hidden = matches <= limit;
  }

  function sort(header) {
    const numeric = header.classList.contains("n");
    const order = header.getAttribute("aria-sort");
    const descending = order ? order === "ascending" : numeric;
    grid.querySelectorAll("th").forEach((each) => each.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const compare = numeric ? (one, other) => one - other : new Intl.Collator("en", { numeric: true }).compare;
    const keyed = original.map((entry) => {
      const cell = entry.row.cells[header.cellIndex];
      return { entry, key: cell.dataset.key ?? cell.textContent };
    });
    keyed.sort((one, other) => compare(one.key, other.key) * (descending ? -1 : 1));
    rows = keyed.map(({ entry }) => entry);
    body.replaceChildren();
    rows.forEach(({ row }) => body.append(row));
    show();
  }

  filter.addEventListener("input", () => {
    limit = PAGE;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  grid.querySelectorAll("th").forEach((header) => header.addEventListener("click", () => sort(header)));
  show();
}

function chooseBlock(node) {
  const section = node.closest(".function");
  const listing = section.querySelector(".listing");
  const rows = listing.querySelectorAll(`tr[data-${node.closest("figure").dataset.side}="${node.dataset.block}"]`);
  section.querySelectorAll(".chosen").forEach((each) => each.classList.remove("chosen"));
  [node, ...rows].forEach((each) => each.classList.add("chosen"));
  if (rows.length) listing.scrollTop = rows[0].offsetTop - 40;
}

// Scrolls each listing and graph to what matters most in it.
function showFindings(kernel) {
  kernel.querySelectorAll(".listing").forEach((listing) => {
    const row = listing.querySelector("tr.flagged");
    if (row) listing.scrollTop = row.offsetTop - listing.clientHeight / 3;
  });
  kernel.querySelectorAll("figure .scroll").forEach((view) => {
    const node = [".flagged", ":is(.added, .removed, .changed)", ""].map((kind) => view.querySelector(`.node${kind}`));
    const [at, frame] = [node.find(Boolean), view].map((each) => each.getBoundingClientRect());
    view.scrollBy(at.left + at.width / 2 - frame.left - frame.width / 2, at.top - frame.top - frame.height / 3);
  });
}

function openKernel(hash) {
  const kernel = document.getElementById(hash.slice(1));
  if (kernel) kernel.open = true;
}

document.querySelectorAll(".grid").forEach(manage);
document.addEventListener("click", ({ target }) => {
  if (target.closest(".node")) chooseBlock(target.closest(".node"));
  if (target.closest("a")) openKernel(target.closest("a").hash);
});
document.querySelectorAll(".kernel").forEach((kernel) => {
  kernel.addEventListener("toggle", () => showFindings(kernel), { once: true });
  if (kernel.open) showFindings(kernel);
});
openKernel(location.hash);
