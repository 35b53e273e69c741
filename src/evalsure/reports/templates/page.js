const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const count = (number) => number.toLocaleString("en");

// Texts are read on the first search, so that a large page opens quickly.
function matcher(elements, textOf) {
  let texts;
  return (query) => {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length) texts ??= elements.map((element) => textOf(element).toLowerCase());
    return elements.filter((_, at) => words.every((word) => texts[at].includes(word)));
  };
}

const tools = (root) => ["input", "output", "button"].map((tag) => root.querySelector(tag));

for (const table of all(".long")) {
  const [input, output, button] = tools(table);
  const rows = all("tbody tr", table);
  const first = rows.filter((row) => !row.classList.contains("surplus")).length;
  const matching = matcher(rows, (row) => row.cells[0].textContent);
  const show = (most) => {
    const found = matching(input.value);
    const shown = new Set(found.slice(0, most));
    for (const row of rows) row.classList.toggle("surplus", !shown.has(row));
    output.value = `${count(shown.size)} of ${count(found.length)} rows`;
    button.hidden = shown.size === found.length;
  };
  input.addEventListener("input", () => show(first));
  button.addEventListener("click", () => show(Infinity));
  show(first);
}

for (const section of all(".transcripts")) {
  const [input, output, button] = tools(section);
  const entries = all("details", section);
  const matching = matcher(entries, (entry) => all("summary, dd", entry).map((part) => part.textContent).join("\n"));
  // `link` is the one that was followed here, and keeps only its own transcripts.
  const show = (link) => {
    const linked = (entry) => !link || entry.dataset.sets.split(" ").includes(link.dataset.set);
    const shown = new Set(matching(input.value).filter(linked));
    for (const entry of entries) entry.hidden = !shown.has(entry);
    output.value = `${count(shown.size)} of ${count(entries.length)}${link ? ", from the link" : ""}`;
    button.hidden = shown.size === entries.length;
    section.querySelector(".entries").scrollTop = 0;
    return shown;
  };
  const reset = (link) => {
    input.value = "";
    return show(link);
  };
  input.addEventListener("input", () => show());
  button.addEventListener("click", () => reset());
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-set]");
    const shown = link ? reset(link) : [];
    if (shown.size <= 4) for (const entry of shown) entry.open = true;
  });
  show();
}

let folded = [];
addEventListener("beforeprint", () => {
  folded = all(".folded:not([open])");
  for (const each of folded) each.open = true;
});
addEventListener("afterprint", () => {
  for (const each of folded) each.open = false;
});
