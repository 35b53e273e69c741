for (const section of document.querySelectorAll(".transcripts")) {
  const entries = [...section.querySelectorAll("details")];
  const texts = entries.map((entry) => entry.textContent.toLowerCase());
  section.querySelector("input").addEventListener("input", (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    entries.forEach((entry, index) => (entry.hidden = !texts[index].includes(wanted)));
  });
}
