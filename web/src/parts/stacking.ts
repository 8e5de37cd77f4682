// On a phone, a table that is too wide has each row as a block, and each cell with its column's name.

const PHONE = "screen and (max-width: 600px)";

function nameCells(table: HTMLTableElement): void {
  const names = [...(table.tHead?.rows[0]?.cells ?? [])].map((cell) => cell.dataset.name ?? "");
  for (const row of table.querySelectorAll<HTMLTableRowElement>(":scope > :not(thead) > tr")) {
    let column = 0;
    for (const cell of row.cells) {
      cell.dataset.name = names[column] ?? "";
      cell.toggleAttribute("data-empty", !cell.textContent.trim() && !cell.querySelector("[role=img], svg, input"));
      column += cell.colSpan;
    }
  }
}

/** A sentence with room for only a word to a line. */
const isCramped = (cell: HTMLElement): boolean => cell.textContent.trim().length > 20 && cell.offsetWidth < 90;

/** Keeps `data-stacked` on the box of a table for as long as it should be shown so. Returns what stops that. */
export function stacking(box: HTMLElement): () => void {
  const table = box.querySelector("table");
  let width = box.clientWidth;

  function arrange(): void {
    if (!table || !matchMedia(PHONE).matches) return box.removeAttribute("data-stacked");
    nameCells(table);
    // Once stacked it stays so, or a refresh could move the page under the reader's finger.
    if (box.hasAttribute("data-stacked")) return;
    const cells = [...table.querySelectorAll("td")];
    box.toggleAttribute("data-stacked", box.scrollWidth > box.clientWidth || cells.some(isCramped));
  }

  let frame = 0;
  const sizes = new ResizeObserver(() => {
    if (box.clientWidth === width) return;
    width = box.clientWidth;
    frame = requestAnimationFrame(() => {
      box.removeAttribute("data-stacked");
      arrange();
    });
  });
  const rows = new MutationObserver(arrange);
  sizes.observe(box);
  rows.observe(box, { childList: true, characterData: true, subtree: true });
  arrange();
  return () => {
    sizes.disconnect();
    rows.disconnect();
    cancelAnimationFrame(frame);
  };
}
